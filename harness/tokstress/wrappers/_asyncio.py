"""This module lets asyncio code await a thread-safe tokenizer."""

import asyncio
import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from tokstress.wrappers._safe import is_cured, lease, make_thread_safe

T = TypeVar("T")
R = TypeVar("R")


class AsyncTokenizer(Generic[T]):
    """This wraps a tokenizer so that each method is a coroutine: `await tok(text)`, `await tok.decode(ids)`.

    A replica is taken and given back by the worker thread itself, never by the task. So cancelling a task
    can neither free a replica that is still in use nor lose one; a call that has started runs to its end.
    """

    __slots__ = ("_executors", "_workers", "sync")
    sync: T
    """This is the thread-safe tokenizer underneath, for code that is not async."""
    _workers: int | None
    _executors: dict[int, ThreadPoolExecutor]

    def __init__(self, tokenizer: T, *, workers: int | None = None) -> None:
        if workers is not None and (type(workers) is not int or workers < 1):
            raise ValueError(f"workers must be a whole number of at least 1; got {workers!r}")
        if isinstance(tokenizer, AsyncTokenizer):
            tokenizer = tokenizer.sync
        safe = tokenizer if is_cured(tokenizer) else make_thread_safe(tokenizer)
        for name, value in (("sync", safe), ("_workers", workers), ("_executors", {})):
            object.__setattr__(self, name, value)

    async def __call__(self, *args: Any, **options: Any) -> Any:
        sync: Any = self.sync
        return await self._run(lambda: sync(*args, **options))

    async def leased(self, work: Callable[[T], R]) -> R:
        """Run `work` on a worker thread, with a tokenizer of its own; see `lease`."""

        def run() -> R:
            with lease(self.sync) as own:
                return work(own)

        return await self._run(run)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in self.__slots__:
            raise AttributeError(name)
        value = getattr(self.sync, name)
        if not inspect.isroutine(value) or inspect.iscoroutinefunction(value):
            return value

        @functools.wraps(value)
        async def method(*args: Any, **options: Any) -> Any:
            return await self._run(lambda: value(*args, **options))

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "__orig_class__":  # which `AsyncTokenizer[X](...)` sets
            setattr(self.sync, name, value)

    def __len__(self) -> int:
        sync: Any = self.sync
        return len(sync)

    def __bool__(self) -> bool:
        return True

    def __dir__(self) -> list[str]:
        return sorted({*dir(self.sync), "leased", "sync"})

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), workers=self._workers), (self.sync,)

    async def _run(self, work: Callable[[], R]) -> R:
        # It has its own threads, so tokenizing cannot starve the loop's default executor. They are kept by
        # process id, because a fork inherits an executor but not its threads.
        executor = self._executors.get(pid := os.getpid())
        if executor is None:
            executor = self._executors.setdefault(pid, ThreadPoolExecutor(self._workers, "tokenizer"))
        return await asyncio.get_running_loop().run_in_executor(executor, work)
