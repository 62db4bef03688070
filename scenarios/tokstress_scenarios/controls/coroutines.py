"""Async wrappers that are right until the loop is busy, or a task is cancelled."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, make_thread_safe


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


class KeepsItsTextAcrossAnAwait:
    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    async def encode(self, text: str) -> Any:
        self._text = text.strip()
        await asyncio.sleep(0)
        return await asyncio.to_thread(self._tokenizer.encode, self._text)


class KeepsItsTextInALocal(KeepsItsTextAcrossAnAwait):
    async def encode(self, text: str) -> Any:
        text = text.strip()
        await asyncio.sleep(0)
        return await asyncio.to_thread(self._tokenizer.encode, text)


class CountsOnTheLoop:
    """Its one worker thread truncates, while the loop uses the same tokenizer."""

    def __init__(self) -> None:
        self._tokenizer, self._worker = builtin_tokenizer(), ThreadPoolExecutor(1)

    async def encode(self, text: str) -> Any:
        cut = partial(self._tokenizer.encode, text, truncation=True, max_length=8)
        return await asyncio.get_running_loop().run_in_executor(self._worker, cut)

    async def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text))
