"""Subjects with one known fault each, and their sound twins. Each is a target for `tokstress check`."""
