"""What a wrapper owes to its callers."""
