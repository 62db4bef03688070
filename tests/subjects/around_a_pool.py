"""Wrappers whose tokenizer is safe, so that any fault is their own."""

import asyncio
import contextvars

import numpy

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Cached:
    def __init__(self):
        self.tok, self.cache = make_thread_safe(builtin_tokenizer()), {}

    def key(self, text):
        return hash(text)

    def encode(self, text):
        return list(self.cache.setdefault(self.key(text), tuple(self.tok.encode(text))))


class ByLowerCase(Cached):
    def key(self, text):
        return text.lower()


class ByItsEnds(Cached):
    def key(self, text):
        return text[:512], len(text), text[-512:]


class ByAscii(Cached):
    def key(self, text):
        return text.encode("ascii", "ignore")


class BySumOfIds(Cached):
    def decode(self, ids):
        return self.cache.setdefault((len(ids), sum(ids)), self.tok.decode(ids))


class ByLastMessage(Cached):
    def apply_chat_template(self, messages):
        prompt = self.tok.apply_chat_template(messages, tokenize=False)
        return self.cache.setdefault(messages[-1]["content"], prompt)


class PrivateSlot:
    __slots__ = ("__length", "__tok")

    def __init__(self):
        self.__tok, self.__length = make_thread_safe(builtin_tokenizer()), None

    def encode(self, text, max_length=None):
        self.__length = max_length
        return self.__tok.encode(text)[: self.__length]


class ReusesAnArray:
    def __init__(self):
        self.tok, self.buffer = make_thread_safe(builtin_tokenizer()), numpy.zeros(1 << 16, int)

    def encode(self, text):
        ids = self.tok.encode(text)
        self.buffer[: len(ids)] = ids
        return self.buffer[: len(ids)].tolist()


class ReusesAnArrayBesideAQueue(ReusesAnArray):
    def __init__(self):
        super().__init__()
        self.tok = make_thread_safe(builtin_tokenizer(), "deepcopy-queue")


class KeepsOptionsOverAnAwait:
    def __init__(self):
        self.tok = make_thread_safe(builtin_tokenizer())

    async def encode(self, text, **options):
        self.options = options
        await asyncio.sleep(0)
        return self.tok.encode(text, **self.options)


class RestoresInFinally:
    def __init__(self):
        self.tok = make_thread_safe(builtin_tokenizer())

    def encode(self, text):
        return self.tok.encode(text, truncation=True, max_length=16)

    def tail(self, text):
        self.tok.truncation_side = "left"
        try:
            return self.encode(text)
        finally:
            self.tok.truncation_side = "right"


class KeepsALimitInItsContext:
    limit = contextvars.ContextVar("limit", default=None)

    def __init__(self):
        self.tok = make_thread_safe(builtin_tokenizer())

    def encode(self, text, max_length=None):
        if max_length:
            self.limit.set(max_length)
        return self.tok.encode(text)[: self.limit.get()]


class KeepsTheText:
    def __init__(self):
        self.tok = make_thread_safe(builtin_tokenizer())

    def encode(self, text):
        self.text = text
        return self.tok.encode(self.text)
