"""These pools and caches keep concurrent calls apart, or appear to, but are wrong in some other way."""

import copy
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe, with_cache


class _Copies:
    """This wrapper makes each call on a copy, but adds tokens only to the original."""

    def __init__(self, take: Callable[[Any], Any], give: Callable[[Any], None]) -> None:
        self._original, self._take, self._give = builtin_tokenizer(), take, give

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._on_a_copy("__call__", args, options)

    def encode(self, *args: Any, **options: Any) -> Any:
        return self._on_a_copy("encode", args, options)

    def add_tokens(self, tokens: list[str]) -> Any:
        return self._original.add_tokens(tokens)

    def _on_a_copy(self, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        own = self._take(self._original)
        try:
            return getattr(own, name)(*args, **options)
        finally:
            self._give(own)


def _growing(wrapper: type[_Copies]) -> Any:
    idle: list[Any] = []

    def take(original: Any) -> Any:
        try:
            return idle.pop()
        except IndexError:
            return copy.deepcopy(original)

    return wrapper(take, idle.append)


def copies_when_empty() -> Any:
    """Return a pool that keeps every copy that it ever made, and never passes a change on to them."""
    return _growing(_Copies)


class _Refusing(_Copies):
    def add_tokens(self, tokens: list[str]) -> Any:
        raise RuntimeError("add tokens before the tokenizer is pooled")


def refuses_changes() -> Any:
    return _growing(_Refusing)


def waits_for_one_of_two_copies() -> Any:
    """Return a pool that can hang after a fork, where the copies that were in use never come back."""
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(2):
        idle.put(builtin_tokenizer())
    return _Copies(lambda _: idle.get(), idle.put)


def keeps_dead_threads_copies() -> Any:
    """Return a wrapper that makes a copy for each thread, and keeps it after the thread has ended."""
    copies: dict[threading.Thread, Any] = {}

    def take(original: Any) -> Any:
        if (thread := threading.current_thread()) not in copies:
            copies[thread] = copy.deepcopy(original)
        return copies[thread]

    return _Copies(take, lambda _: None)


def swaps_the_class() -> Any:
    """Return a tokenizer of a local class, whose name `save_pretrained` writes and nobody can load."""
    tokenizer, lock = builtin_tokenizer(), threading.RLock()
    original: Any = type(tokenizer)

    def guarded(self: Any, *args: Any, **options: Any) -> Any:
        with lock:
            return original._encode_plus(self, *args, **options)

    tokenizer.__class__ = type(f"Locked{original.__name__}", (original,), {"_encode_plus": guarded})
    return tokenizer


class _PassesForIt:
    """This proxy forwards everything to a safe tokenizer, and passes `isinstance` checks for its class."""

    def __init__(self) -> None:
        vars(self)["_tokenizer"] = make_thread_safe(builtin_tokenizer())

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._tokenizer.__class__

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._tokenizer(*args, **options)

    def __len__(self) -> int:
        return len(self._tokenizer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._tokenizer, name, value)


class DropsOptions(_PassesForIt):
    """This proxy drops the keyword options of a call, such as those that a processor passes."""

    def __call__(self, text: Any = None, *args: Any, **options: Any) -> Any:
        return self._tokenizer(text, *args)


class CachesForEver(_PassesForIt):
    """This proxy reads the vocabulary and the special ids once, and so misses later changes to them."""

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(vocab=self._tokenizer.get_vocab(), all_special_ids=self._tokenizer.all_special_ids)


class CachesWhatItReadBeforeAChange(_PassesForIt):
    """This proxy clears its cache on a change, but a reader that began earlier stores the old value."""

    def __init__(self) -> None:
        super().__init__()
        vars(self)["_known"] = {}

    def __len__(self) -> int:
        size: int | None = self._known.get("size")
        if size is None:
            size = len(self._tokenizer)
            self._known["size"] = size
        return size

    def add_tokens(self, tokens: list[str]) -> Any:
        added = self._tokenizer.add_tokens(tokens)
        self._known.clear()
        return added


class ChangesACopyAndSwapsIt:
    """This wrapper changes a copy and swaps it in, so one of two concurrent changes is lost."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    def encode(self, text: str, **options: Any) -> Any:
        return self._tokenizer.encode(text, **options)

    def add_tokens(self, tokens: list[str]) -> Any:
        changed = copy.deepcopy(self._tokenizer)
        added = changed.add_tokens(tokens)
        self._tokenizer = changed
        return added


class HandsOutItsCachedList:
    """This wrapper gives every caller the same cached list, so one caller's edit reaches the others."""

    def __init__(self) -> None:
        self.encode = functools.lru_cache(make_thread_safe(builtin_tokenizer()).encode)


def cache_over_pool() -> Any:
    return with_cache(make_thread_safe(builtin_tokenizer()))


def pool_over_cache() -> Any:
    return make_thread_safe(with_cache(builtin_tokenizer()), "thread-local")


class ProcessorKeepsTheOriginal:
    """This processor has a safe `tokenizer`, but still calls a bound method of the unsafe original."""

    def __init__(self) -> None:
        original = builtin_tokenizer()
        self._encode = original.__call__
        self.tokenizer = make_thread_safe(original)

    def __call__(self, text: str, **options: Any) -> Any:
        return self._encode(text, **options)


def safe_processor() -> Any:
    from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2Processor

    return make_thread_safe(Wav2Vec2Processor(Wav2Vec2FeatureExtractor(), builtin_tokenizer()))


class LendsTheOriginalsList(_Copies):
    """This wrapper hands out the original's `model_input_names`, so edits never reach its copy."""

    def __init__(self) -> None:
        self._idle = queue.SimpleQueue[Any]()
        super().__init__(lambda _: self._idle.get(), self._idle.put)
        self._original.model_input_names = list(self._original.model_input_names)
        self._idle.put(copy.deepcopy(self._original))

    @property
    def model_input_names(self) -> Any:
        return self._original.model_input_names
