"""A gate is a fair lock that callers with equal keys hold together."""

import threading
import time
from collections.abc import Callable

_CLOSED = object()
_RECHECK = 0.25
"""A waiter checks the gate after this many seconds, in case an interrupt cost it its wake-up call."""


class _Waiter:
    def __init__(self, key: object) -> None:
        self.key, self.is_first = key, False
        self.wake = threading.Lock()
        self.wake.acquire()


class Gate:
    """The first caller of a group is alone until it calls `open`. Groups are served in order of arrival.

    Invariant: all who have passed the gate gave equal keys, and the gate is closed while anybody waits.
    `_mutex` guards `_waiting` and each write to `_open_to`. A caller passes an open gate without it, by
    joining `_inside` and then reading `_open_to`. Whoever starts a group closes the gate and then reads
    `_inside`, so one of the two always sees the other.
    """

    def __init__(self) -> None:
        self.when_empty: Callable[[], None] | None = None
        """The first of a group may set this. It runs after the last has left, and before the next group."""
        self._inside: set[object] = set()
        self._open_to: object = _CLOSED
        self._waiting: dict[object, _Waiter] = {}
        self._mutex = threading.RLock()  # a signal handler may call in while its thread is in here

    def enter(self, ticket: object, key: object, deadline: float | None = None) -> bool:
        """Wait to pass, and return whether this caller is first in its group. Always `leave` afterwards."""
        self._inside.add(ticket)
        if self._open_to == key:
            return False
        return self._wait(ticket, key, deadline)

    def open(self, key: object) -> None:
        """Let in the callers that have this key. The first caller of a group calls this."""
        with self._mutex:
            for ticket, waiter in list(self._waiting.items()):
                if waiter.key == key:
                    self._let_in(ticket)
            if not self._waiting:
                self._open_to = key

    def leave(self, ticket: object) -> None:
        """Leave the gate or its queue. It does no harm to leave twice."""
        self._inside.discard(ticket)
        if self._waiting or self.when_empty:
            with self._mutex:
                self._waiting.pop(ticket, None)
                self._inside.discard(ticket)
                self._start_next_group()

    def close(self) -> None:
        """Make the next caller the first of a new group, whatever its key."""
        with self._mutex:
            self._open_to = _CLOSED
            self._start_next_group()

    def keep_only(self, ticket: object) -> None:
        """After a fork, forget the threads that the child does not have."""
        self._mutex, self._waiting, self._open_to = threading.RLock(), {}, _CLOSED
        self._inside &= {ticket}

    def _wait(self, ticket: object, key: object, deadline: float | None) -> bool:
        with self._mutex:
            if self._open_to == key:
                return False
            self._open_to = _CLOSED
            if len(self._inside) == 1 and not (self._waiting or self.when_empty):
                return True
            self._inside.discard(ticket)
            self._waiting[ticket] = waiter = _Waiter(key)
        while True:
            with self._mutex:
                self._start_next_group()
                if ticket in self._inside or ticket not in self._waiting:
                    self._waiting.pop(ticket, None)
                    return waiter.is_first
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError
            waiter.wake.acquire(timeout=_RECHECK)

    def _start_next_group(self) -> None:
        if self._inside or not (self._waiting or self.when_empty):
            return
        self._open_to = _CLOSED
        if self._inside:  # somebody passed just before it closed, and comes here as it leaves
            return
        if self.when_empty:
            self.when_empty()
            self.when_empty = None
        if self._waiting:
            ticket = next(iter(self._waiting))
            self._waiting[ticket].is_first = True
            self._let_in(ticket)

    def _let_in(self, ticket: object) -> None:
        self._inside.add(ticket)
        self._waiting.pop(ticket).wake.release()
