"""Supervised child processes: starting them cheaply, watching them, and leaving none behind."""
