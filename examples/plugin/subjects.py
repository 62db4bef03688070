"""A cache that the scenario must catch, and one that it must pass."""

import unicodedata

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class ExactKeys:
    def __init__(self):
        self.tokenizer = make_thread_safe(builtin_tokenizer("bpe"))
        self.cache = {}

    def key(self, text):
        return text

    def encode(self, text):
        key = self.key(text)
        if key not in self.cache:
            self.cache[key] = self.tokenizer.encode(text)
        return list(self.cache[key])


class TidiedKeys(ExactKeys):
    def key(self, text):
        # The fault: "é" may be one character or two, and the tokenizer tells them apart.
        return unicodedata.normalize("NFC", text)
