"""This package follows a call line by line, watches the state that it can reach, and sandboxes
guessed calls.
"""
