"""The shortcuts of the `fast` strategy."""
