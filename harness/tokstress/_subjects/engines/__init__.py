"""Logits processors as serving engines call them: a scheduler for each engine."""
