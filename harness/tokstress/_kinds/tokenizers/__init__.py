"""Tokenizers, wrappers around them, and the multimodal processors that hold one."""
