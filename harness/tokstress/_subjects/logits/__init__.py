"""Logits processors: the decoding loop, and the devices that it runs on."""
