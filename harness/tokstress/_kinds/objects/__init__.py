"""Models, pipelines, services and other objects that hold a tokenizer."""
