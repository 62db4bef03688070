"""Broken subjects that the built-in scenarios were not written around."""

import asyncio
import contextlib
import ctypes
import functools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class _Safe:
    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())

    def encode(self, text, **options):
        return self._tok.encode(text, **options)

    def decode(self, ids):
        return self._tok.decode(ids)


class UnguardedOwnMethod:
    def __init__(self):
        self._tok, self._lock = builtin_tokenizer(), threading.Lock()

    def encode(self, text):
        with self._lock:
            return self._tok.encode(text)

    def head(self, prompt, keep):
        return self._tok.encode(prompt, max_length=keep)


class NeedsALength:
    def __init__(self):
        self._tok = builtin_tokenizer()

    def encode(self, text, *, budget):
        return self._tok.encode(text, max_length=budget)


class ALockForEachMethod:
    def __init__(self):
        self._tok, self._locks = builtin_tokenizer(), [threading.Lock(), threading.Lock()]

    def __call__(self, text, **options):
        with self._locks[0]:
            return self._tok(text, **options)

    def encode(self, text, **options):
        with self._locks[1]:
            return self._tok.encode(text, **options)


class LockedInTwoHalves:
    def __init__(self):
        self._backend, self._lock = builtin_tokenizer().backend_tokenizer, threading.Lock()

    def encode(self, text, cut=None):
        with self._lock:
            self._backend.enable_truncation(cut) if cut else self._backend.no_truncation()
        with self._lock:
            return self._backend.encode(text).ids


class OptionKeptOnSelf(_Safe):
    def encode(self, text, shout=False):
        self.shout = shout
        return self._tok.encode(text.upper() if self.shout else text)


_scratch = []


class GlobalBuffer(_Safe):
    def decode(self, ids):
        _scratch.clear()
        _scratch.extend(ids)
        return self._tok.decode(list(_scratch))


class ReturnsItsBuffer(_Safe):
    def __init__(self):
        super().__init__()
        self._lock, self._out = threading.Lock(), []

    def encode(self, text):
        with self._lock:
            self._out[:] = self._tok.encode(text)
            return self._out


class TornMemo(_Safe):
    last_text = last_ids = None

    def encode(self, text):
        if text == self.last_text:
            return self.last_ids
        ids = self._tok.encode(text)
        self.last_ids = ids
        self.last_text = text
        return ids


class CacheHidesTheRace:
    def __init__(self):
        tok = builtin_tokenizer()
        self._cached = functools.cache(lambda text, length: tok.encode(text, max_length=length))

    def encode(self, text, max_length=None):
        return self._cached(text, max_length)


class RacesInAnExecutor:
    def __init__(self):
        self._tok, self._pool = builtin_tokenizer(), ThreadPoolExecutor(2)

    def encode(self, text, **options):
        return self._pool.submit(self._tok.encode, text, **options).result()


class RacesInCoroutines:
    def __init__(self):
        self._tok = builtin_tokenizer()

    async def encode(self, text, **options):
        return await asyncio.to_thread(self._tok.encode, text, **options)


class WrongOffsetsOnly(_Safe):
    def __call__(self, text):
        self.shift = len(text)
        out = self._tok(text, return_offsets_mapping=True)
        out["offset_mapping"] = [(a - self.shift, b - self.shift) for a, b in out["offset_mapping"]]
        return out


class WorksOnlyWhereBuilt:
    def __init__(self):
        self._local = threading.local()
        self._local.tok = builtin_tokenizer()

    def encode(self, text):
        return self._local.tok.encode(text)


class TruncationSticks:
    def __init__(self):
        self._backend, self._lock = builtin_tokenizer().backend_tokenizer, threading.Lock()

    def encode(self, text, max_length=None):
        with self._lock:
            if max_length:
                self._backend.enable_truncation(max_length)
            return self._backend.encode(text).ids


class DirtyAfterAnError:
    def __init__(self):
        self._backend, self._lock = builtin_tokenizer().backend_tokenizer, threading.Lock()

    def encode(self, text, max_length=None):
        with self._lock:
            if max_length:
                self._backend.enable_truncation(max_length)
            ids = self._backend.encode(text).ids
            self._backend.no_truncation()
            return ids


class WrongEvery300thCall(_Safe):
    calls = 0
    lock = threading.Lock()

    def encode(self, text):
        with self.lock:
            self.calls += 1
            return self._tok.encode(text) + [0] * (self.calls % 300 == 0)


class RacesOnlyOnUnusualText(_Safe):
    def encode(self, text):
        if text.isascii():
            return self._tok.encode(text)
        self.text = text
        time.sleep(0.0005)
        return self._tok.encode(self.text)


class LockKeptAfterAnError(_Safe):
    lock = threading.Lock()

    def encode(self, text):
        self.lock.acquire()
        ids = self._tok.encode(text)
        self.lock.release()
        return ids


class LocksInBothOrders(_Safe):
    one, two = threading.Lock(), threading.Lock()

    def encode(self, text, **options):
        with self.one:  # noqa: SIM117
            with self.two:
                return super().encode(text, **options)

    def decode(self, ids):
        with self.two:  # noqa: SIM117
            with self.one:
                return super().decode(ids)


class _OnOverlap(_Safe):
    busy = False

    def encode(self, text, **options):
        if self.busy:
            self.go_wrong()
        self.busy = True
        try:
            return super().encode(text, **options)
        finally:
            self.busy = False


class Segfaults(_OnOverlap):
    def go_wrong(self):
        ctypes.string_at(0)


class SegfaultsInEveryWorker(_Safe):
    def encode(self, text, **options):
        if multiprocessing.parent_process():
            self.go_down(60, (time.time() // 0.5 + 2) * 0.5)
        return super().encode(text, **options)

    def go_down(self, depth, moment):
        if depth:
            return self.go_down(depth - 1, moment)
        while time.time() < moment:
            pass
        return ctypes.string_at(0)


class Exits(_OnOverlap):
    def go_wrong(self):
        sys.exit(0)


class ExitsAtOnce(_OnOverlap):
    def go_wrong(self):
        os._exit(0)


class Spins(_OnOverlap):
    def go_wrong(self):
        while True:
            pass


class EatsMemory(_OnOverlap):
    def go_wrong(self):
        hoard = []
        while True:
            hoard.append(b"x" * 10_000_000)
            time.sleep(0.005)


class AlwaysHangs(_Safe):
    def encode(self, text, **options):
        threading.Event().wait()


class HangsWithADaemon(_Safe):
    """Starts a process in a session of its own, and says so in the file that STARTED names."""

    def encode(self, text, **options):
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with contextlib.suppress(KeyError), open(os.environ["STARTED"], "w") as file:
            file.write(str(daemon.pid))
        threading.Event().wait()


def dropout():
    tok = builtin_tokenizer()
    tok.backend_tokenizer.model.dropout = 0.3
    return make_thread_safe(tok)
