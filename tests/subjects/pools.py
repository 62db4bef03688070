"""Pools and async wrappers, sound and not, that differ from the controls."""

import asyncio
import copy
import functools
import queue
import threading

from transformers import PreTrainedTokenizerFast

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class _Pool:
    first = 1

    def __init__(self):
        self._original, self._idle = builtin_tokenizer(), queue.LifoQueue()
        for _ in range(self.first):
            self._idle.put(copy.deepcopy(self._original))

    def _take(self):
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return copy.deepcopy(self._original)

    def _give(self, own):
        self._idle.put(own)

    def encode(self, text, **options):
        own = self._take()
        try:
            return own.encode(text, **options)
        finally:
            self._give(own)


class GrowsPastAFullPool(_Pool):
    first = 16


class GrowsBehindACache(_Pool):
    def __init__(self):
        super().__init__()
        self.encode = functools.lru_cache(8)(self.encode)


class GrowsToABound(_Pool):
    def __init__(self):
        super().__init__()
        self._room = threading.Semaphore(32)

    def encode(self, text, **options):
        with self._room:
            return super().encode(text, **options)


class DropsItsExtras(_Pool):
    def _give(self, own):
        if self._idle.qsize() < 8:
            self._idle.put(own)


class ChangesOnlyIdleCopies(_Pool):
    first = 3

    def _take(self):
        return self._idle.get()

    def add_tokens(self, tokens):
        for own in list(self._idle.queue):
            own.add_tokens(tokens)
        return self._original.add_tokens(tokens)


class AddsAPrefix:
    """It differs from its tokenizer on purpose."""

    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())

    def encode(self, text, **options):
        return self._tok.encode(f"query: {text}", **options)

    def add_tokens(self, tokens):
        return self._tok.add_tokens(tokens)


class BlocksTheLoopOnALock:
    def __init__(self):
        self._tok, self._lock = builtin_tokenizer(), threading.Lock()

    async def encode(self, text):
        self._lock.acquire()
        return await asyncio.get_running_loop().run_in_executor(None, self._work, text)

    def _work(self, text):
        try:
            return self._tok.encode(text)
        finally:
            self._lock.release()


class ShieldsItsWork:
    def __init__(self):
        self._tok, self._lock = builtin_tokenizer(), asyncio.Lock()

    async def encode(self, text, **options):
        return await asyncio.shield(self._locked(text, options))

    async def _locked(self, text, options):
        async with self._lock:
            return await asyncio.to_thread(self._tok.encode, text, **options)


class OwnClass(PreTrainedTokenizerFast):
    pass


def own_class():
    return OwnClass(tokenizer_object=builtin_tokenizer().backend_tokenizer)
