"""Many calls at once, as timing has it."""
