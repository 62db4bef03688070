"""This package holds the shortcuts of the `fast` strategy.

`shortcuts` steps in where transformers asks a backend for a batch of encodings. `encoder` answers in the
backend's own order: `pieces` finds added tokens, `normalizing` normalises the text between them, `engine`
turns that into ids with `bpe`, `wordpiece` or `unigram`, and `layout` truncates, adds special tokens and
pads. Whatever a step is not known to do exactly, tokenizers does instead.
"""
