"""Implements the strategies, which decide which replica a caller gets and when it has to wait."""

import os
import queue
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

STRATEGIES = ("queue", "thread-local", "lock", "deepcopy-queue", "fast")
_RECHECK_SECONDS = 0.25


class Slot:
    """Room for one replica. Between `take` and `give` it belongs to one caller."""

    __slots__ = ("__weakref__", "replica")

    def __init__(self) -> None:
        self.replica: Any = None


class Slots(Protocol):
    def take(self) -> Slot: ...
    def give(self, slot: Slot) -> None: ...
    def at_hand(self) -> Any:
        """Return the idle replica that this thread would get next, or None."""


def slots_for(strategy: str, size: int | None) -> Slots:
    if strategy == "thread-local":
        return PerThread()
    if strategy == "deepcopy-queue":
        return Unbounded()
    return Bounded(size or min(max(16, os.cpu_count() or 1), 64))


class PerThread:
    """Gives each thread a slot of its own, which is freed when the thread ends."""

    class _Own(threading.local):
        def __init__(self) -> None:
            self.idle: deque[Slot] = deque(maxlen=1)

    def __init__(self) -> None:
        self._own = self._Own()

    def take(self) -> Slot:
        idle = self._own.idle
        return idle.pop() if idle else Slot()

    def give(self, slot: Slot) -> None:
        self._own.idle.append(slot)

    def at_hand(self) -> Any:
        return self._own.idle[-1].replica if self._own.idle else None


class Unbounded:
    """Makes a new slot whenever none is idle, and frees none. This usual design is kept as a baseline."""

    def __init__(self) -> None:
        self._idle: queue.Queue[Slot] = queue.Queue()

    def take(self) -> Slot:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return Slot()

    def give(self, slot: Slot) -> None:
        self._idle.put(slot)

    def at_hand(self) -> None:
        return None


class _Waiter:
    def __init__(self) -> None:
        self.slot: Slot | None = None
        self.turn = threading.Lock()
        self.turn.acquire()


class Bounded:
    """Makes up to `size` slots on demand, and hands them to waiters in the order in which they came.

    Taking and giving an idle slot are single, atomic deque operations. `_lock` guards the rest: making
    slots and serving waiters. Slots are counted through weak references, so one that an interrupt drops
    between two lines is not lost: it is made again.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: deque[Slot] = deque()
        self._waiters: deque[_Waiter] = deque()
        self._made: list[weakref.ref[Slot]] = []
        self._lock = threading.RLock()  # a signal handler may call in while its thread is in here

    def take(self) -> Slot:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make_or_wait()

    def give(self, slot: Slot) -> None:
        self._idle.append(slot)
        if self._waiters:
            self._serve()

    def at_hand(self) -> Any:
        return self._idle[-1].replica if self._idle else None

    def _make_or_wait(self) -> Slot:
        waiter = _Waiter()
        try:
            with self._lock:
                if slot := self._new_slot_if_room():
                    return slot
                self._waiters.append(waiter)
            while True:
                # Serve before the first wait too: a slot may have come back just before we joined the line.
                self._serve()
                if waiter.turn.acquire(timeout=_RECHECK_SECONDS) and waiter.slot:
                    return waiter.slot
        except BaseException:
            with self._lock, suppress(ValueError):
                self._waiters.remove(waiter)
            if waiter.slot:
                self.give(waiter.slot)
            raise

    def _new_slot_if_room(self) -> Slot | None:
        self._made = [ref for ref in self._made if ref()]
        if len(self._made) >= self._size:
            return None
        self._made.append(weakref.ref(slot := Slot()))
        return slot

    def _serve(self) -> None:
        with self._lock:
            while self._waiters:
                try:
                    slot: Slot | None = self._idle.pop()
                except IndexError:
                    slot = self._new_slot_if_room()
                if slot is None:
                    return
                waiter = self._waiters.popleft()
                waiter.slot = slot
                waiter.turn.release()
