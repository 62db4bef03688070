"""The boundaries that a subject can be sent over, one module for each."""
