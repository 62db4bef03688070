"""Turns patterns and schemas into grammars, in terms that leave the engine nothing to interpret."""
