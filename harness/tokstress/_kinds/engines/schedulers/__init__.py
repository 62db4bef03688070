"""A scheduler for each engine, which calls a processor the way that engine does."""
