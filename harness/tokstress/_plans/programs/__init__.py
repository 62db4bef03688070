"""Whole requests: repeated, overlapped and cut short, as programs for the runner."""
