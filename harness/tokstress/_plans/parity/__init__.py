"""Two tokenizers must give the same results."""
