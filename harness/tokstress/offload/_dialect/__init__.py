"""Rewrites patterns and schemas, so that the grammar engine takes them as their authors meant them."""
