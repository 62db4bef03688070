"""This package repeats, overlaps and cancels whole requests, by writing programs for the runner."""
