"""Tracks which calls happen before which, with vector clocks that are passed on at each hand-over of work.

A thread that runs an event loop never takes a clock in. Every request passes through the loop, so it
would seem to put them all in order.
"""

from __future__ import annotations

import itertools
import sys
from contextvars import ContextVar
from typing import Any, NamedTuple

from . import ThreadLocal, get_ident, main_thread, monotonic
from .stacks import Line

Clock = dict[int, int]
"""A vector clock: for each thread's number, how many of its tokenizer calls happened before."""

HAND_OVER = "_tokstress_hand_over"
"""The attribute in which a thread, event, future or queue carries a `HandOver` to its receiver."""

# Past these limits the oldest entries are forgotten. That can cost a run its pass, but cannot hide a race.
_MOST_THREADS = 256
_MOST_PERMITS = 8
_thread_numbers = itertools.count()
local: Any = ThreadLocal()


class Permit:
    """Something that one caller holds at a time: an item from a queue, or a lock of asyncio."""

    def __init__(self, key: object, *, is_exclusive: bool) -> None:
        self.key = key
        """The id of the lock, or the ids of the queue and the item."""
        self.is_exclusive = is_exclusive
        """True for a lock, a tokenizer, or an item that was put back. Other items may be shared jobs."""
        self.seen: Clock = {}
        """The calls that happened before the permit was last handed on."""


_taken: ContextVar[tuple[tuple[int, Permit], ...]] = ContextVar("tokstress permits", default=())
"""Each permit with the task or thread that took it. A new task inherits this list, but holds none of them."""


class Job(NamedTuple):
    """A piece of work that a thread was given."""

    began: float = 0.0
    pool_can_grow: bool = False
    """The thread belongs to a pool that would run the next job on another thread under load."""
    permits: tuple[Permit, ...] = ()
    """The permits of the task that waits for this job."""
    task: int = 0
    loop: Any = None


class HandOver(NamedTuple):
    """What a thread learns when another thread hands it work, an item or a result."""

    seen: Clock
    line: Line | None = None
    """The user's line that gave the work. A call with no user code on its stack is reported there."""
    job: Job | None = None


class Caller:
    """Our record of one thread. Only that thread writes to it, and `seen` is replaced and never edited."""

    __slots__ = ("calls", "hand_overs", "handed_at", "is_inside", "job", "number", "owed_pause", "seen")

    def __init__(self) -> None:
        self.number = next(_thread_numbers)
        self.calls = 0
        self.is_inside = False
        """The thread is in a hooked method, so the calls that this method makes are not counted."""
        self.hand_overs = 0
        self.seen: Clock = {}
        self.handed_at: Line | None = None
        self.job = Job()
        self.owed_pause = 0.0
        """The seconds for which this thread is to pause, once it has left the guard of one of our cures."""

    def clock(self) -> Clock:
        return {**self.seen, self.number: self.calls} if self.calls else self.seen

    def receive(self, hand_over: HandOver | None) -> None:
        if hand_over is None or running_loop():
            return
        self.hand_overs += 1
        self.handed_at = hand_over.line or self.handed_at
        if hand_over.job:
            self.begin(hand_over.job)
        self.seen = merged(self.seen, hand_over.seen)

    def begin(self, job: Job) -> None:
        # Under gevent, a pool's workers are greenlets of the main thread.
        self.job = job._replace(began=monotonic(), pool_can_grow=job.pool_can_grow and not is_main_thread())
        if job.pool_can_grow:  # only by chance did this thread run the earlier jobs, so they imply no order
            self.seen = {}

    def permits(self) -> tuple[Permit, ...]:
        return (*self.job.permits, *held_permits())

    def comes_after(self, thread: int, call: int) -> bool:
        """Whether that call of that thread is known to have happened before this thread's present work."""
        clocks = (self.seen, *(permit.seen for permit in self.permits()))
        return any(clock.get(thread, 0) >= call for clock in clocks)


def merged(older: Clock, other: Clock) -> Clock:
    newer = {thread: calls for thread, calls in other.items() if calls > older.get(thread, 0)}
    if not newer:
        return older
    kept = [each for each in older.items() if each[0] not in newer]
    return dict([*kept, *newer.items()][-_MOST_THREADS:])


def current_caller() -> Caller:
    try:
        caller: Caller = local.caller
    except AttributeError:
        caller = local.caller = Caller()
        if threading := sys.modules.get("threading"):
            thread = vars(threading.current_thread())
            caller.receive(thread.get(HAND_OVER))
            thread["_tokstress_caller"] = caller
    return caller


def held_permits() -> tuple[Permit, ...]:
    """The permits that the current task or thread holds."""
    taken = _taken.get()
    return tuple(permit for holder, permit in taken if holder == _holder()) if taken else ()


def take(permit: Permit) -> None:
    _taken.set((*_taken.get(), (_holder(), permit))[-_MOST_PERMITS:])


def release(key: object) -> Permit | None:
    """Give up the permit that this caller holds for an item or a lock, if any, and return it."""
    permit = next((each for each in held_permits() if each.key == key), None)
    if permit:
        _taken.set(tuple(each for each in _taken.get() if each[1] is not permit))
    return permit


def _holder() -> int:
    return task_id() or get_ident()


def task_id() -> int:
    """The id of the running asyncio task, or 0."""
    loop = running_loop()
    running = loop and sys.modules["asyncio"].current_task(loop)
    return id(running) if running else 0


def is_main_thread() -> bool:
    return get_ident() == main_thread[0]


def running_loop() -> Any:
    running = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    return running and running()
