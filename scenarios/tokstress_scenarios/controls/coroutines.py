"""Async wrappers that are right until the loop is busy, or a task is cancelled."""

import asyncio
import copy
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer


class EncodesOnTheLoop:
    def __init__(self) -> None:
        self._tokenizer = builtin_tokenizer()

    async def encode(self, text: str, **options: Any) -> Any:
        return self._tokenizer.encode(text, **options)


class LockAroundToThread:
    """Cancelling the task frees the lock, while the thread goes on."""

    def __init__(self) -> None:
        self._tokenizer, self._lock = builtin_tokenizer(), asyncio.Lock()

    async def encode(self, text: str, **options: Any) -> Any:
        async with self._lock:
            return await asyncio.to_thread(self._tokenizer.encode, text, **options)


class PoolThatRunsDry:
    """A cancelled task never gives its copy back."""

    def __init__(self) -> None:
        tokenizer = builtin_tokenizer()
        self._idle: asyncio.Queue[Any] = asyncio.Queue()
        for _ in range(4):
            self._idle.put_nowait(copy.deepcopy(tokenizer))

    async def encode(self, text: str, **options: Any) -> Any:
        own = await self._idle.get()
        try:
            ids = await asyncio.to_thread(own.encode, text, **options)
        except Exception:
            self._idle.put_nowait(own)
            raise
        self._idle.put_nowait(own)
        return ids


def async_tokenizer() -> Any:
    return AsyncTokenizer(builtin_tokenizer())
