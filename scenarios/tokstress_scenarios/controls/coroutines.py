"""These async wrappers go wrong when the event loop is busy, or when a task is cancelled."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, make_thread_safe


class EncodesOnTheLoop:
    """This wrapper encodes on the event loop, and so blocks every other task."""

    def __init__(self) -> None:
        self._tokenizer = builtin_tokenizer()

    async def encode(self, text: str, **options: Any) -> Any:
        return self._tokenizer.encode(text, **options)


class LockAroundToThread:
    """This wrapper releases its lock when a task is cancelled, while the task's thread still encodes."""

    def __init__(self) -> None:
        self._tokenizer, self._lock = builtin_tokenizer(), asyncio.Lock()

    async def encode(self, text: str, **options: Any) -> Any:
        async with self._lock:
            return await asyncio.to_thread(self._tokenizer.encode, text, **options)


class PoolThatRunsDry:
    """This pool loses a copy of the tokenizer each time that a task is cancelled."""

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
    """This wrapper keeps the text on `self` across an `await`, where another task can overwrite it."""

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
    """This wrapper truncates on its worker thread while the event loop uses the same tokenizer."""

    def __init__(self) -> None:
        self._tokenizer, self._worker = builtin_tokenizer(), ThreadPoolExecutor(1)

    async def encode(self, text: str) -> Any:
        cut = partial(self._tokenizer.encode, text, truncation=True, max_length=8)
        return await asyncio.get_running_loop().run_in_executor(self._worker, cut)

    async def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text))
