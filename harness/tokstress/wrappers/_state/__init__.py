"""What a tokenizer holds, in Python and in Rust: reading it, comparing it and putting it back."""
