"""`tokstress protect`: calls `tokstress.wrappers.protect()` in a program that is left as it is.

The slim distribution ships this, so it imports nothing of the harness.
"""
