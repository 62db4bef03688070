"""What only logits processors are asked."""
