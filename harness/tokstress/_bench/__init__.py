"""Timing subjects: `bench`, `compare` and `gate`."""
