"""Faults at process boundaries that the controls do not have, and sound subjects that resemble them."""

import copy
import os
import queue
import threading
import time

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe
from tokstress_scenarios.controls.travellers import Holder, RemakesItsLock


class HoldsThree(Holder):
    def __init__(self):
        super().__init__()
        self.parts = {"waiting": queue.Queue(), "own": [threading.local()]}
        self.clean = lambda text: text


class LockOnlyOnceUsed(Holder):
    def encode(self, text, **options):
        vars(self).setdefault("_lock", threading.RLock())
        return super().encode(text, **options)


class ForwardsEverything:
    def __init__(self):
        self._inner = make_thread_safe(builtin_tokenizer())

    def __getattr__(self, name):
        return getattr(self._inner, name)


class TakesItsOwnLockAway(RemakesItsLock):
    def __getstate__(self):
        vars(self).pop("_lock", None)
        return vars(self)


class SendsOnlyIdleCopies:
    def __init__(self, copies=None):
        self._idle = queue.Queue()
        for each in [builtin_tokenizer(), builtin_tokenizer()] if copies is None else copies:
            self._idle.put(each)

    def encode(self, text, **options):
        own = self._idle.get(timeout=0.3)
        try:
            return own.encode(text, **options)
        finally:
            self._idle.put(own)

    def __reduce__(self):
        return SendsOnlyIdleCopies, (list(self._idle.queue),)


class SurvivesOnlyOnce(RemakesItsLock):
    def __getstate__(self):
        return {"tokenizer": self.tokenizer, **({"_spare": self._lock} if "_loaded" in vars(self) else {})}

    def __setstate__(self, state):
        super().__setstate__({**state, "_loaded": True})


_TOKENIZERS = {}


class KeptInAGlobal:
    def __init__(self):
        self.key = "main"
        _TOKENIZERS[self.key] = make_thread_safe(builtin_tokenizer())

    def encode(self, text, **options):
        return _TOKENIZERS[self.key].encode(text, **options)


class KeyedByAStringsHash(Holder):
    def __init__(self):
        super().__init__()
        self._prefixes = {hash("user"): "user: "}

    def encode(self, text, **options):
        return super().encode(self._prefixes.get(hash("user"), "") + text, **options)


class DiesAsItLoads(Holder):
    def __setstate__(self, state):
        os._exit(3)


class ForgetsAddedTokens:
    def __init__(self):
        self._inner = make_thread_safe(builtin_tokenizer())

    def encode(self, text, **options):
        return self._inner.encode(text, **options)

    def add_tokens(self, tokens):
        return self._inner.add_tokens(tokens)

    def __reduce__(self):
        return ForgetsAddedTokens, ()


class ForgetsALabel(Holder):
    adapter = None

    def __reduce__(self):
        return ForgetsALabel, (self.tokenizer,)


def forgets_a_label():
    subject = ForgetsALabel()
    subject.adapter = "legal-v2"
    return subject


class Remade(Holder):
    """Sound, but for the lock that it holds for a moment."""

    def __init__(self):
        super().__init__()
        self._lock, self._calls = threading.Lock(), 0

    def encode(self, text, **options):
        with self._lock:
            self._calls += 1
        return super().encode(text, **options)


class WaitsToFork(Remade):
    def __init__(self):
        super().__init__()
        release = self._lock.release
        os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)


def late_to_fork():
    """A raw tokenizer on a machine so busy that the first fork beside a call comes when the call is over."""
    late = []

    def dawdle():
        if threading.active_count() > 1 and not late:
            late.append(time.sleep(0.5))

    os.register_at_fork(before=dawdle)
    return builtin_tokenizer("bpe")


class DropsItsBookkeeping(Holder):
    def __init__(self, tokenizer=None):
        super().__init__(tokenizer)
        self.calls, self.pid, self.started, self._cache = 0, os.getpid(), time.time(), {}

    def encode(self, text, **options):
        self.calls += 1
        key = repr((text, options))
        if key not in self._cache:
            self._cache[key] = super().encode(text, **options)
        return copy.copy(self._cache[key])

    def __reduce__(self):
        return DropsItsBookkeeping, (self.tokenizer,)


class DumpsUnderItsLock(RemakesItsLock):
    def __getstate__(self):
        with self._lock:
            return {"tokenizer": copy.deepcopy(self.tokenizer)}
