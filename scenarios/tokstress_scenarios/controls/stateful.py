"""These wrappers have a fault in their own state, such as a cache, a flag or a scratch file."""

import json
import os
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class CachesByTextAlone:
    """This wrapper's cache ignores the options, so a result depends on which call came first."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._cache: dict[str, Any] = {}

    def encode(self, text: str, **options: Any) -> Any:
        if text not in self._cache:
            self._cache[text] = self._tokenizer.encode(text, **options)
        return self._cache[text]


class CachesByTidiedText:
    """This wrapper's cache gives one entry to texts that differ only in the spaces around them."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._cache: dict[str, tuple[int, ...]] = {}

    def encode(self, text: str) -> list[int]:
        return list(self._cache.setdefault(text.strip(), tuple(self._tokenizer.encode(text))))


class EvictsWithoutALock:
    """This wrapper's cache has no lock, so an entry can be evicted between `get` and `move_to_end`."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._cache: OrderedDict[str, tuple[int, ...]] = OrderedDict()

    def encode(self, text: str) -> Any:
        if (ids := self._cache.get(text)) is not None:
            self._cache.move_to_end(text)
            return ids
        self._cache[text] = ids = tuple(self._tokenizer.encode(text))
        if len(self._cache) > 1024:
            self._cache.popitem(last=False)
        return ids


class EvictsUnderALock(EvictsWithoutALock):
    _lock = threading.Lock()

    def encode(self, text: str) -> Any:
        with self._lock:
            return super().encode(text)


class PublishesTooEarly:
    """This wrapper publishes its prefix list before filling it, so another thread can see it empty."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._prefix: list[int] | None = None

    def encode(self, text: str, **options: Any) -> Any:
        if self._prefix is None:
            self._prefix = []
            self._prefix += self._tokenizer.encode("<|im_start|>")
        return self._prefix + self._tokenizer.encode(text, **options)


class SharesAScratchFile:
    """This wrapper's lock keeps threads apart, but every process uses the same scratch file."""

    def __init__(self) -> None:
        self._tokenizer = builtin_tokenizer()
        self._lock = threading.Lock()
        self._scratch = Path(tempfile.gettempdir(), f"tokstress-control-{os.getsid(0)}.txt")

    def encode(self, text: str, **options: Any) -> Any:
        with self._lock, self._holding(text):
            return self._tokenizer.encode(self._scratch.read_bytes().decode(), **options)

    @contextmanager
    def _holding(self, text: str) -> Iterator[None]:
        self._scratch.write_bytes(text.encode())
        try:
            yield
        finally:
            self._scratch.unlink(missing_ok=True)


class _TakesTheDefaultForUnset:
    def __init__(self) -> None:
        self._tokenizer = builtin_tokenizer()

    @property
    def truncation_side(self) -> Any:
        return self._tokenizer.truncation_side

    @truncation_side.setter
    def truncation_side(self, side: str) -> None:
        if side != "right":
            self._tokenizer.truncation_side = side

    def encode(self, text: str, **options: Any) -> Any:
        return self._tokenizer.encode(text, **options)


def leaks_out_of_a_lease() -> Any:
    """Return a pool whose tokenizer cannot be set back to its default, so a setting outlives its lease."""
    return make_thread_safe(_TakesTheDefaultForUnset())


class PassesTextThroughAQueue:
    """This wrapper passes its text through a shared list, and so races within a single line."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._pending: list[str] = []

    def encode(self, text: str, **options: Any) -> Any:
        own = self._pending.append(text) or self._pending.pop(0)  # type: ignore[func-returns-value]
        return self._tokenizer.encode(own, **options)


class TestsAFlagAndThenSetsIt:
    """This wrapper uses a flag as a lock, and two threads can both pass the test before either sets it."""

    def __init__(self) -> None:
        self._tokenizer = builtin_tokenizer()
        self._busy = False

    def encode(self, text: str, **options: Any) -> Any:
        while self._busy:
            time.sleep(0.0005)
        self._busy = True
        try:
            return self._tokenizer.encode(text, **options)
        finally:
            self._busy = False


class SharesWhenItRunsOut:
    """This pool has two copies, and lets a third thread share one that is already in use."""

    def __init__(self) -> None:
        self._copies = [builtin_tokenizer(), builtin_tokenizer()]
        self._idle = list(self._copies)

    def encode(self, text: str, **options: Any) -> Any:
        try:
            own = self._idle.pop()
        except IndexError:
            return self._copies[0].encode(text, **options)
        try:
            return own.encode(text, **options)
        finally:
            self._idle.append(own)


class _Chats:
    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    def encode(self, text: str) -> Any:
        return self._tokenizer.encode(text)

    def _noted(self, messages: Any) -> Any:
        if messages[0]["role"] == "system":
            messages[0]["content"] += " Be brief."
        return self._tokenizer.apply_chat_template(messages, tokenize=False)


class EditsTheSystemMessage(_Chats):
    """This wrapper edits the caller's system message in place."""

    def apply_chat_template(self, messages: Any) -> Any:
        return self._noted(list(messages))


class EditsItsOwnCopy(_Chats):
    def apply_chat_template(self, messages: Any) -> Any:
        return self._noted([dict(each) for each in messages])


class _Defaults:
    options: ClassVar[dict[str, Any]] = {"shout": False}


class KeepsAnOptionOnAClass(_Chats):
    """This wrapper merges a call's options into a class attribute, where later calls see them."""

    def encode(self, text: str, **options: Any) -> Any:
        merged = self._defaults()
        merged.update(options)
        return super().encode(text.upper() if merged["shout"] else text)

    def _defaults(self) -> dict[str, Any]:
        return _Defaults.options


class MergesOptionsIntoACopy(KeepsAnOptionOnAClass):
    def _defaults(self) -> dict[str, Any]:
        return dict(_Defaults.options)


class WritesItsCacheInPlace(_Chats):
    """This wrapper writes a cache file in place on first use, so another thread can read it half written."""

    def encode(self, text: str) -> Any:
        path = Path(f".{type(self).__name__}.json")
        if not path.exists():
            self._store(path, json.dumps(super().encode("the harbour keeper")))
        return json.loads(path.read_text()) + super().encode(text)

    def _store(self, path: Path, content: str) -> None:
        path.write_text(content)


class ReplacesItsCacheWhole(WritesItsCacheInPlace):
    def _store(self, path: Path, content: str) -> None:
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_text(content)
        draft.replace(path)


class GoesOnWithoutItsLock:
    """This wrapper waits half a minute for its lock, and then encodes without it."""

    def __init__(self) -> None:
        self._tokenizer, self._lock = builtin_tokenizer(), threading.Lock()

    def encode(self, text: str, **options: Any) -> Any:
        if not self._lock.acquire(timeout=30):
            return self._too_late(text, options)
        try:
            return self._tokenizer.encode(text, **options)
        finally:
            self._lock.release()

    def _too_late(self, text: str, options: dict[str, Any]) -> Any:
        return self._tokenizer.encode(text, **options)


class RaisesWithoutItsLock(GoesOnWithoutItsLock):
    def _too_late(self, text: str, options: dict[str, Any]) -> Any:
        raise RuntimeError("the tokenizer is busy")
