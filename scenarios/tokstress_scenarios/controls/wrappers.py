"""These wrappers look thread-safe and are not, and their twins are."""

import copy
import queue
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class _Forwarding:
    """This proxy passes every method call to `run`, which decides how and on which tokenizer to make it."""

    def __init__(self, tokenizer: Any, run: Callable[..., Any]) -> None:
        self._tokenizer = tokenizer
        self._run = run

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._run("__call__", *args, **options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._tokenizer, name)
        return partial(self._run, name) if callable(value) else value


def retrying() -> Any:
    """Return a wrapper that only retries on "Already borrowed", which current tokenizers never raise."""
    tokenizer = builtin_tokenizer()

    def run(name: str, /, *args: Any, **options: Any) -> Any:
        while True:
            try:
                return getattr(tokenizer, name)(*args, **options)
            except RuntimeError as error:
                if "Already borrowed" not in str(error):
                    raise
                time.sleep(0.001)

    return _Forwarding(tokenizer, run)


def _per_thread(duplicate: Callable[[Any], Any]) -> Any:
    tokenizer, local = builtin_tokenizer(), threading.local()

    def run(name: str, /, *args: Any, **options: Any) -> Any:
        if not hasattr(local, "tokenizer"):
            local.tokenizer = duplicate(tokenizer)
        return getattr(local.tokenizer, name)(*args, **options)

    return _Forwarding(tokenizer, run)


def shallow_copy_per_thread() -> Any:
    """Return a wrapper that makes a shallow copy for each thread, so that the copies share one backend."""
    return _per_thread(copy.copy)


def deep_copy_per_thread() -> Any:
    return _per_thread(copy.deepcopy)


def _locking(guarded: Callable[[str], bool]) -> Any:
    tokenizer, lock = builtin_tokenizer(), threading.Lock()

    def run(name: str, /, *args: Any, **options: Any) -> Any:
        if not guarded(name):
            return getattr(tokenizer, name)(*args, **options)
        with lock:
            return getattr(tokenizer, name)(*args, **options)

    return _Forwarding(tokenizer, run)


def locks_only_call() -> Any:
    """Return a wrapper that locks `__call__`, but not `encode`, `tokenize` or any other method."""
    return _locking(lambda name: name == "__call__")


def locks_everything() -> Any:
    return _locking(lambda name: True)


def _pooling(names: Iterable[str]) -> Any:
    tokenizer = builtin_tokenizer()
    copies: queue.Queue[Any] = queue.Queue()
    for _ in range(4):
        copies.put(copy.deepcopy(tokenizer))

    def pooled(name: str, /, *args: Any, **options: Any) -> Any:
        own = copies.get()
        try:
            return getattr(own, name)(*args, **options)
        finally:
            copies.put(own)

    def bare(name: str, /, *args: Any, **options: Any) -> Any:
        method = partial(pooled, name) if name == "__call__" else getattr(tokenizer, name)
        return method(*args, **options)

    wrapper = _Forwarding(tokenizer, bare)
    vars(wrapper).update({name: partial(pooled, name) for name in names})
    return wrapper


_ENCODING_METHODS = ("encode", "tokenize", "apply_chat_template")


def pools_some_methods() -> Any:
    """Return a pool that leaves out `tokenize` and `apply_chat_template`, so they race on the original."""
    return _pooling(["encode"])


def pools_a_missing_method() -> Any:
    """Return a pool that offers `batch_encode`, a method that its tokenizer does not have."""
    return _pooling([*_ENCODING_METHODS, "batch_encode"])


def pools_every_method() -> Any:
    return _pooling(_ENCODING_METHODS)


class SettingsPerThread:
    """This wrapper sets attributes on each thread's own copy, so setting one and then calling is safe."""

    def __init__(self) -> None:
        vars(self).update(_original=builtin_tokenizer(), _local=threading.local())

    def _own(self) -> Any:
        if not hasattr(self._local, "tokenizer"):
            self._local.tokenizer = copy.deepcopy(self._original)
        return self._local.tokenizer

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._own()(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._own(), name, value)


def pooled_by_us() -> Any:
    """Return our own pool.

    Each call is safe, but outside a lease an attribute that one caller sets reaches all.
    """
    return make_thread_safe(builtin_tokenizer())
