"""These plans check that a subject survives being copied, pickled, sent to another process or forked."""
