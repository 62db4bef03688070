"""Building a subject, telling its kind, and making calls on it. This runs in children."""
