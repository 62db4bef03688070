"""This package starts, supervises and ends the child processes in which subjects run."""
