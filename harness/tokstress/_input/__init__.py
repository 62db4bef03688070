"""Reads what users write: configuration, corpora and declared calls."""
