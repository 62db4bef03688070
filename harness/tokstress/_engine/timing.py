"""What all timing shares. None of the stress machinery is on: no hooks, and the usual switch interval."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tokstress._data.calls import CALL
from tokstress._data.workloads import THREADS
from tokstress._engine import invoke


def encoding(subject: Any) -> tuple[Callable[..., Any], bool]:
    """The subject's way to encode a text, and whether it must be awaited."""
    if invoke.held_tokenizer(subject) is not None:
        return lambda text, **options: subject(text=text, **options), False
    method = CALL if callable(subject) else "encode"
    return invoke.resolve(subject, method), invoke.is_coroutine(subject, method)


def blocking(function: Callable[[Any], Any], awaited: bool) -> Callable[[Any], Any]:
    if not awaited:
        return function
    return lambda argument: asyncio.run_coroutine_threadsafe(function(argument), invoke.event_loop()).result()


def ids_in(result: Any) -> Any:
    ids: Any = result["input_ids"] if hasattr(result, "keys") else getattr(result, "ids", result)
    return ids[0] if len(ids) == 1 and hasattr(ids[0], "__len__") else ids


class Callers:
    """Threads that live as long as the measurement, so that a replica for each is paid for only once."""

    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1) for _ in range(THREADS)]

    def run(self, threads: int, work: Callable[[], Any]) -> list[Any]:
        barrier = threading.Barrier(threads)

        def together() -> Any:
            barrier.wait()
            return work()

        running = [each.submit(together) for each in self._threads[:threads]]
        return [each.result() for each in running]
