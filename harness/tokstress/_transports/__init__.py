"""This package holds the transports: the ways in which a subject can be copied or sent to another process."""
