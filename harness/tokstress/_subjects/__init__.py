"""Builds a subject, finds out its kind, and makes calls on it. This code runs in child processes."""
