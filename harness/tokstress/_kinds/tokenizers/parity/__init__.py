"""Compares a tokenizer with the reference that `--against` names."""
