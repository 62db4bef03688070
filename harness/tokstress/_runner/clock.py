"""A virtual clock controls a subject's sleeps and timeouts. Its time passes only when the runner lets it.

So a sleep, a timer or a timed wait ends at the same point of a schedule on any machine, and can be made to
end at once. The runner normally lets the real time go by as well, since the subject may be waiting for a
socket or a process, which we cannot see.
"""

import ctypes
import gc
import os
import queue
import sys
import threading
import time
from _thread import LockType, RLock
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from tokstress._runner.baton import Baton
from tokstress._tracing.hooks import line_of
from tokstress._tracing.idleness import Signal

real_monotonic, _real_sleep = time.monotonic, time.sleep


@dataclass(frozen=True, eq=False)
class Wait:
    """One thread's timed wait: a sleep, a timer, or an attempt to take `lock` with a timeout."""

    thread: int
    deadline: float
    """The time at which the wait runs out, by the virtual clock."""
    due: float
    """The time at which the wait runs out, by the real clock."""
    wake: Callable[[], None]
    lock: Any = None


class Clock:
    """The virtual clock, and the timed waits that are pending on it.

    Any thread may add to `waits` or remove from it, since both are atomic. Only the runner skips time ahead.
    """

    def __init__(self, baton: Baton, changed: Signal) -> None:
        self.now = real_monotonic()
        self.waits: list[Wait] = []
        self.ran_out: set[int] = set()
        """The ids of the threads whose timeout ran out while they waited for a lock."""
        self.is_ours = True
        """Whether the virtual clock is in control. Once this is false, waits use real time again."""
        self._baton, self._changed = baton, changed
        self._skipped = 0.0
        self._runner = threading.get_ident()
        self._patch_timed_waits()

    def add(self, deadline: float, wake: Callable[[], None], lock: Any = None) -> Wait:
        """Record that the calling thread is about to block until `wake` is called, and release its baton."""
        wait = Wait(threading.get_ident(), deadline, real_monotonic() + deadline - self.now, wake, lock)
        self.waits.append(wait)
        self._baton.drop()
        self._changed.send()
        return wait

    def remove(self, wait: Wait) -> None:
        with suppress(ValueError):
            self.waits.remove(wait)

    def earliest(self) -> Wait | None:
        return min(list(self.waits), key=lambda each: each.deadline, default=None)

    def latest(self) -> Wait | None:
        return max(list(self.waits), key=lambda each: each.deadline, default=None)

    def wake_one_that_is_ready(self) -> bool:
        """Wake one thread whose lock has become free or whose deadline has passed.

        Return whether any was woken.
        """
        for wait in sorted(self.waits, key=lambda each: each.deadline):
            if wait.deadline <= self.now or (wait.lock is not None and _is_free(wait.lock)):
                self.remove(wait)
                self._baton.give(wait.thread)
                wait.wake()
                return True
        return False

    def move_to(self, wait: Wait) -> None:
        """Advance the virtual clock to the deadline of this wait."""
        self._skipped += max(0.0, wait.due - real_monotonic())
        self.now = max(self.now, wait.deadline)

    def hand_back(self) -> None:
        """Go back to real time, and wake every waiting thread."""
        self.is_ours = False
        while self.waits:
            self.waits.pop().wake()

    def _controls(self, caller: FrameType) -> bool:
        """Return whether a wait that `caller` makes runs on the virtual clock.

        Only the subject's waits do. Our own pools stay on real time, since they merely check again when a
        wait runs out.
        """
        if not self.is_ours or threading.get_ident() == self._runner:
            return False
        line = line_of(caller)
        return line is not None and not line[0].startswith("tokstress/")

    def _wait_until(self, deadline: float, lock: Any = None) -> None:
        woken = Signal()
        self.add(deadline, woken.send, lock)
        woken.wait()

    def _patch_timed_waits(self) -> None:
        def sleep(seconds: float) -> None:
            if not (seconds > 0 and self._controls(sys._getframe(1))):
                return _real_sleep(seconds)
            deadline = self.now + seconds
            self._wait_until(deadline)
            return _real_sleep(max(0.0, deadline - self.now))

        def monotonic() -> float:
            """Add the skipped time for the subject, so that code which checks a deadline sees it pass."""
            if self._skipped and line_of(sys._getframe(1)) is not None:
                return real_monotonic() + self._skipped
            return real_monotonic()

        def timed(real: Callable[..., bool]) -> Callable[..., bool]:
            def acquire(lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
                if not (blocking and timeout > 0 and self._controls(sys._getframe(1))):
                    return real(lock, blocking, timeout)
                deadline = self.now + timeout
                while not real(lock, False):
                    if self.now >= deadline:
                        self.ran_out.add(threading.get_ident())
                        return False
                    if not self.is_ours:
                        return real(lock, True, deadline - self.now)
                    self._wait_until(deadline, lock)
                return True

            return acquire

        time.sleep = sleep  # type: ignore[assignment]
        time.monotonic = vars(threading)["_time"] = vars(queue)["time"] = monotonic
        # Events, queues, semaphores, conditions and futures all wait through these two.
        for kind in (LockType, RLock):
            _replace_method(kind, "acquire", timed(kind.acquire))
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_ours", False))


def _is_free(lock: Any) -> bool:
    if not lock.acquire(False):
        return False
    lock.release()
    return True


def _replace_method(kind: type, name: str, function: Callable[..., Any]) -> None:
    """Replace a method of a built-in type, which ordinary assignment cannot do.

    A subclass would not reach the locks that exist already. There is no need to undo the change, because this
    process is thrown away after its job.
    """
    [attributes] = gc.get_referents(vars(kind))
    attributes[name] = function
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
