"""Plans for a logits processor under a serving engine's scheduler."""
