"""Logits processors that are written for vLLM, SGLang or TensorRT-LLM."""
