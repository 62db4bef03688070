"""Each kind of plan: its data, its job in a child, and how it is judged, shrunk and told."""
