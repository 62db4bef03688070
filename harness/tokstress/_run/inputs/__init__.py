"""What users write: configuration, corpora and declared calls."""
