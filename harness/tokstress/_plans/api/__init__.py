"""These plans check what a wrapper promises to its callers, such as leaving their arguments alone."""
