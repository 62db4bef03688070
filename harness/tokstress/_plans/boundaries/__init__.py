"""Copies and forks of a subject."""
