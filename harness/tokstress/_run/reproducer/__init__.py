"""A finding as a Python file that needs no tokstress, for a bug report."""
