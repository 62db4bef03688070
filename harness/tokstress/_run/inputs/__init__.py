"""These modules read what users write: the configuration, a corpus of texts, and declared calls."""
