"""Measures subjects, and judges a candidate against its baseline."""
