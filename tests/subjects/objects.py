"""Objects that are no tokenizer."""

import asyncio
import collections
import hashlib
import itertools
import os
import queue
import threading

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Service:
    def __init__(self):
        self.tokenizer = builtin_tokenizer()

    def count(self, text: str):
        return len(self.tokenizer.encode(text))

    def embed(self, text: str):
        return [sum(self.tokenizer.encode(text, truncation=True, max_length=256)) / 3]


class LockedService(Service):
    """Its tokenizer is public, and is not for callers to use."""

    def __init__(self):
        super().__init__()
        self._lock = threading.Lock()

    def count(self, text: str):
        with self._lock:
            return super().count(text)

    def embed(self, text: str):
        with self._lock:
            return super().embed(text)


class RacesItself:
    def __init__(self):
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    def count(self, text: str):
        self._ids = self._tokenizer.encode(text)
        return len(self._ids)


class Jitters:
    """As sums on an accelerator do."""

    def __init__(self):
        self._tokenizer, self._noise = make_thread_safe(builtin_tokenizer()), itertools.cycle(range(5))

    def embed(self, text: str):
        return [len(self._tokenizer.encode(text)) / 7 + 1e-7 * next(self._noise)]


class JittersAndRaces(Jitters):
    def embed(self, text: str):
        self._bias = len(text) / 1e5
        return [super().embed(text)[0] + self._bias]


class HoldsNothing:
    def shout(self, text):
        self._text = text
        return self._text.upper()


class HoldsKeys(HoldsNothing):
    def __init__(self):
        self.index = collections.namedtuple("Index", "keys")(("a", "b"))


class Outer:
    def __init__(self):
        self._lock, self.inner = threading.Lock(), HoldsNothing()


class StreamsAsynchronously:
    def __init__(self):
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    async def stream(self, text: str):
        self._left = self._tokenizer.encode(text)[:5]
        while self._left:
            await asyncio.sleep(0)
            yield self._left.pop()


class StreamsUnderALock(StreamsAsynchronously):
    _lock = threading.Lock()

    def stream(self, text: str):
        with self._lock:
            self._left = self._tokenizer.encode(text)[:5]
            while self._left:
                yield self._left.pop()


class SharesItsCounter:
    """Callers are meant to see each other's counts."""

    class Usage:
        tokens = 0

        def add_tokens(self, tokens):
            self.tokens += tokens

        @property
        def text(self):
            return f"{self.tokens} tokens"

    def __init__(self):
        self._tokenizer, self._usage = make_thread_safe(builtin_tokenizer()), self.Usage()

    def encode(self, text):
        return self._tokenizer.encode(text)

    @property
    def usage(self):
        return self._usage


class LosesAReplica:
    def __init__(self):
        self._idle = queue.SimpleQueue()
        for _ in range(20):
            self._idle.put(builtin_tokenizer())

    def encode(self, text):
        ids = (own := self._idle.get()).encode(text)
        self._idle.put(own)
        return ids


class LeavesItsSide:
    def __init__(self):
        self._tokenizer = builtin_tokenizer()

    def encode(self, text):
        return self._tokenizer.encode(text, truncation=True, max_length=8)

    def tail(self, text: str):
        self._tokenizer.truncation_side = "left"
        ids = self.encode(text)
        self._tokenizer.truncation_side = "right"
        return ids


_ENGINE, _WORK = hashlib.sha256(), bytes(1 << 21)


def locks_a_native_engine():
    """A hash takes a native lock and lets go of the GIL, as a grammar engine does."""

    def processor(input_ids, scores):
        _ENGINE.update(_WORK)
        return scores - 1

    return processor


def remakes_its_native_engine():
    engines = [hashlib.sha256()]
    os.register_at_fork(after_in_child=lambda: engines.append(hashlib.sha256()))

    def processor(input_ids, scores):
        engines[-1].update(_WORK)
        return scores - 1

    return processor
