"""This package makes many calls at once, and leaves their interleaving to the operating system."""
