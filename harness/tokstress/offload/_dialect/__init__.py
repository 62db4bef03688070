"""This package compiles regexes and JSON schemas into grammars for llguidance, called "the engine" here.

The grammars spell everything out, so that nothing depends on how the engine would read a schema or a regex.
"""
