"""Plain data: the nouns that every other layer passes around. Nothing here runs a subject."""
