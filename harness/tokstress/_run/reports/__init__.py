"""Builds, merges, stores and loads reports."""
