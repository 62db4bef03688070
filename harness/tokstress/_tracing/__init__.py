"""This package follows a call line by line, watches the state that it reaches, and sandboxes guesses."""
