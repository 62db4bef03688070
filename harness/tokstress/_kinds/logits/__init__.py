"""Logits processors that a decoding loop calls directly, as `generate` does."""
