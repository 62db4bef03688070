"""This package interleaves two calls, by pausing one of them at each of its lines in turn."""
