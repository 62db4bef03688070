"""Turns targets and options into reports."""
