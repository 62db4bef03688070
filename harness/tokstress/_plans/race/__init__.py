"""Two calls, interleaved at each line in turn."""
