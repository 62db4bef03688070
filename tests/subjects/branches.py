"""Wrappers that treat some inputs apart. The broken ones do so outside their lock."""

import threading

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Locked:
    def __init__(self):
        self.tok = self.apart = builtin_tokenizer()
        self.lock = threading.Lock()

    def __call__(self, text, **options):
        if self.is_apart(text):
            return self.apart(text, **options)
        with self.lock:
            return self.tok(text, **options)


class Short(Locked):
    def is_apart(self, text):
        return isinstance(text, str) and len(text) < 16


class Long(Locked):
    def is_apart(self, text):
        return len(text) > 8192


class LargeBatch(Locked):
    def is_apart(self, text):
        return isinstance(text, list) and len(text) >= 64


class NotAscii(Locked):
    def is_apart(self, text):
        return isinstance(text, str) and not text.isascii()


class LongOnItsOwnTokenizer(Long):
    def __init__(self):
        super().__init__()
        self.apart = make_thread_safe(builtin_tokenizer())


class CollectsChunksOnSelf:
    def __init__(self):
        self.tok = make_thread_safe(builtin_tokenizer())

    def encode(self, text):
        if len(text) <= 1000:
            return self.tok.encode(text)
        self.ids = []
        for start in range(0, len(text), 1000):
            self.ids += self.tok.encode(text[start : start + 1000])
        return list(self.ids)
