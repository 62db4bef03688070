"""A team's code after its move to tokenizers 1.0. It loads `tokenizer.json` from the current folder."""

import asyncio
import threading

from tokenizers import Tokenizer, Truncation


def uncompiled():
    return Tokenizer.from_file("tokenizer.json")


class PassesOptionsOn:
    def __init__(self):
        self._compiled = uncompiled().compile()

    def encode(self, text, **options):
        return self._compiled.encode(text, **options).ids


class CachesByTextAlone(PassesOptionsOn):
    def __init__(self):
        super().__init__()
        self._cache = {}

    def encode(self, text, **options):
        if text not in self._cache:
            self._cache[text] = super().encode(text, **options)
        return list(self._cache[text])


class LimitsEachCall:
    """It has the same interface as `old_app.Encoder`."""

    def __init__(self):
        self._compiled = uncompiled().compile()

    def encode(self, text, max_length=None):
        truncation = Truncation(max_length) if max_length else None
        return self._compiled.encode(text, truncation=truncation).ids


class KeepsTheLimitOnSelf(LimitsEachCall):
    def encode(self, text, max_length=None):
        self._truncation = Truncation(max_length) if max_length else None
        return self._compiled.encode(text, truncation=self._truncation).ids


class SetsAndCompiles:
    """It does what `enable_truncation` used to, on one shared `Tokenizer`."""

    def __init__(self):
        self._tokenizer = uncompiled()

    def encode(self, text, max_length=None):
        self._tokenizer.truncation = Truncation(max_length) if max_length else None
        return self._tokenizer.compile().encode(text).ids


class SetsAndCompilesUnderALock(SetsAndCompiles):
    _lock = threading.Lock()

    def encode(self, text, max_length=None):
        with self._lock:
            return super().encode(text, max_length)


class TruncatesOnTheLeft(LimitsEachCall):
    def encode(self, text, max_length=None):
        truncation = Truncation(max_length, direction="left") if max_length else None
        return self._compiled.encode(text, truncation=truncation).ids


class SplitsSpecialTokens(LimitsEachCall):
    def encode(self, text, max_length=None):
        truncation = Truncation(max_length) if max_length else None
        return self._compiled.encode(text, truncation=truncation, encode_special_tokens=True).ids


class Service:
    def __init__(self):
        self.tokenizer = uncompiled().compile()

    def count(self, text):
        return len(self.tokenizer.encode(text))


class OnAThread(LimitsEachCall):
    async def encode(self, text, max_length=None):
        return await asyncio.to_thread(super().encode, text, max_length)


class IgnoresTruncation(PassesOptionsOn):
    def encode(self, text, **options):
        return super().encode(text, **{**options, "truncation": None})
