"""Following a call line by line, and watching the state that it can reach."""
