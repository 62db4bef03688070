"""Subjects with a known fault each, and their sound twins. Each function is a target for `tokstress check`."""
