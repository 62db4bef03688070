"""These controls are services that hold a tokenizer, or that hand out streams and detokenizers."""

import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class _Splitter:
    def __init__(self, tokenizer: Any) -> None:
        self._length: Callable[[str], int] = lambda text: len(tokenizer.encode(text))

    def lengths(self, text: str) -> list[int]:
        return [self._length(each) for each in text.split(",")]


class _Embedder:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def embed(self, text: str) -> list[float]:
        ids = self._tokenizer.encode(text, truncation=True, max_length=300)
        return [sum(ids) / 7, len(ids) / 7]


def splitter_beside_an_embedder() -> Any:
    """Return a splitter and an embedder that share a tokenizer. Their race shows only on a long text."""
    tokenizer = builtin_tokenizer()
    return SimpleNamespace(splitter=_Splitter(tokenizer), embedder=_Embedder(tokenizer))


class _Detokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._ids = tokenizer, list[int]()

    def reset(self) -> None:
        self._ids = []

    def add_token(self, token: int) -> None:
        self._ids.append(token)

    @property
    def text(self) -> Any:
        return self._tokenizer.decode(self._ids)


class KeepsRequestsApart:
    """This is a sound service, which gives each request its own detokenizer and its own stream."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    def encode(self, text: str) -> Any:
        return self._tokenizer.encode(text)

    @property
    def detokenizer(self) -> _Detokenizer:
        return _Detokenizer(self._tokenizer)

    def stream(self, ids: list[int]) -> Iterator[str]:
        for each in ids:
            yield self._tokenizer.decode([each])

    def settings(self, lowercase: bool = False) -> dict[str, bool]:
        return {"lowercase": lowercase}


class HandsOutOneDetokenizer(KeepsRequestsApart):
    """This service gives every request the same detokenizer."""

    def __init__(self) -> None:
        super().__init__()
        self._detokenizer = _Detokenizer(self._tokenizer)

    @property
    def detokenizer(self) -> _Detokenizer:
        return self._detokenizer


class KeepsItsPositionOnSelf(KeepsRequestsApart):
    """This service keeps a stream's position on `self`, where all streams share it."""

    def stream(self, ids: list[int]) -> Iterator[str]:
        self._position = 0
        while self._position < len(ids):
            self._position += 1
            yield self._tokenizer.decode(ids[self._position - 1 : self._position])


class HasAGetterThatSets(KeepsRequestsApart):
    """This service's `settings` looks like a getter, but changes how later calls encode."""

    _lowercase = False

    def encode(self, text: str) -> Any:
        return super().encode(text.lower() if self._lowercase else text)

    def settings(self, lowercase: bool = False) -> dict[str, bool]:
        self._lowercase = lowercase
        return super().settings(lowercase)


class ReleasesOnErrorsAlone:
    """This wrapper never releases its lock after a `KeyboardInterrupt`, which is not an `Exception`."""

    def __init__(self) -> None:
        self._tokenizer, self._lock = builtin_tokenizer(), threading.Lock()

    def encode(self, text: str) -> Any:
        self._lock.acquire()
        try:
            ids = self._tokenizer.encode(text)
        except Exception:
            self._lock.release()
            raise
        self._lock.release()
        return ids


class BuildsTwice(KeepsRequestsApart):
    """This service builds its prefix with no lock, so a second builder can empty the finished list.

    One pause cannot show the fault, because a second builder that runs to its end refills the list.
    """

    _is_built = False

    def encode(self, text: str) -> Any:
        if not self._is_built:
            self._prefix: list[int] = []
            self._prefix[:] = super().encode("say")
            self._is_built = True
        return self._prefix + super().encode(text)
