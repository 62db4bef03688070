"""An asyncio event loop that the runner can stop between two rounds of callbacks.

Callbacks run in the order in which asyncio would run them. What a schedule chooses is when a request
arrives, a timer fires, a thread finishes or a task is cancelled.
"""

import asyncio
import selectors
from collections.abc import Callable, Iterator
from typing import Any

from tokstress._runner.baton import Baton
from tokstress._runner.clock import Clock, real_monotonic

_ROUND_SECONDS = 1e-5
"""The virtual time that one round takes. Without it, a task that polls `loop.time()` would spin for ever."""


class _Selector(selectors.DefaultSelector):
    """A selector that gives the runner control between rounds, since asyncio selects before each round."""

    wake: Callable[[], None]

    def __init__(self, baton: Baton, clock: Clock, between_rounds: Callable[[], None]) -> None:
        super().__init__()
        self._baton, self._clock, self._between_rounds = baton, clock, between_rounds

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        clock = self._clock
        if not clock.is_ours:
            return super().select(timeout)
        deadline = clock.now + (timeout or 0.0)
        self._between_rounds()
        if timeout != 0 and clock.is_ours and not super().select(0):
            wait = None if timeout is None else clock.add(deadline, self.wake)
            self._baton.drop()
            super().select(None)
            if wait:
                clock.remove(wait)
        self._baton.take()
        clock.now += _ROUND_SECONDS
        return super().select(0)


class SteppedLoop(asyncio.SelectorEventLoop):
    """An event loop that runs on the virtual clock, calls `between_rounds`, and collects unhandled errors."""

    def __init__(self, baton: Baton, clock: Clock, between_rounds: Callable[[], None]) -> None:
        self._clock = clock
        self._lag: float | None = None
        self._tasks: list[asyncio.Future[Any]] = []
        self._errors: list[BaseException] = []
        super().__init__(selector := _Selector(baton, clock, between_rounds))
        selector.wake = self._write_to_self  # type: ignore[attr-defined]

    def time(self) -> float:
        if self._clock.is_ours:
            return self._clock.now
        if self._lag is None:
            self._lag = real_monotonic() - self._clock.now
        return real_monotonic() - self._lag

    def create_task(self, *args: Any, **options: Any) -> Any:
        self._tasks.append(task := super().create_task(*args, **options))
        return task

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self._errors.append(error)

    def stray_errors(self) -> Iterator[BaseException]:
        """Yield the errors of callbacks and tasks that nobody has retrieved.

        Each error is yielded only once.
        """
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            if not task.done():
                self._tasks.append(task)
            elif task._log_traceback and (error := task.exception()):
                yield error
        while self._errors:
            yield self._errors.pop(0)
