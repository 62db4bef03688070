"""Writes a finding as a standalone Python script, for a bug report."""
