"""Which calls of other threads a thread is known to come after: vector clocks, passed on at each hand-over.

An event loop takes none in. Every request passes through it, so it would seem to order them all.
"""

from __future__ import annotations

import itertools
import sys
from contextvars import ContextVar
from typing import Any, NamedTuple

from . import ThreadLocal, get_ident, main_thread, monotonic
from .stacks import Line

Clock = dict[int, int]
"""For each thread, how many of its calls came before."""

HANDED = "_tokstress_handed"
_MOST_THREADS = 256
_MOST_HELD = 8
"""Past these the oldest are forgotten, which can only cost a pass."""
_numbers = itertools.count()
local: Any = ThreadLocal()


class Permit:
    """Something that one caller holds at a time: an item from a queue, or a lock of asyncio."""

    def __init__(self, of: object, *, is_a_guard: bool) -> None:
        self.of = of
        """The id of that lock, or those of that queue and item."""
        self.is_a_guard = is_a_guard
        """A lock, a tokenizer, or an item that has been put back. Any other may be a job that many share."""
        self.seen: Clock = {}
        """The calls that came before it was last handed on."""


_taken: ContextVar[tuple[tuple[int, Permit], ...]] = ContextVar("tokstress permits", default=())
"""Each with the task or thread that took it: a new task inherits this, and holds none of them."""


class Job(NamedTuple):
    """A piece of work that a thread was given."""

    began: float = 0.0
    pool_can_grow: bool = False
    """Under load, the next job would run on another thread."""
    permits: tuple[Permit, ...] = ()
    """Those that the task which waits for it holds."""
    task: int = 0
    loop: Any = None


class News(NamedTuple):
    """What goes with a hand-over."""

    seen: Clock
    line: Line | None = None
    """Where the user gave the work, for a stack that has no code of theirs."""
    job: Job | None = None


class Caller:
    """One thread. Only that thread writes to it, and `seen` is replaced and never edited."""

    __slots__ = ("calls", "hand_overs", "handed_at", "is_inside", "job", "number", "owed_pause", "seen")

    def __init__(self) -> None:
        self.number, self.calls, self.is_inside = next(_numbers), 0, False
        self.hand_overs = 0
        self.seen: Clock = {}
        self.handed_at: Line | None = None
        self.job = Job()
        self.owed_pause = 0.0
        """To be made once this thread has left a cure's guard."""

    def clock(self) -> Clock:
        return {**self.seen, self.number: self.calls} if self.calls else self.seen

    def learn(self, news: News | None) -> None:
        if news is None or running_loop():
            return
        self.hand_overs += 1
        self.handed_at = news.line or self.handed_at
        if news.job:
            self.begin(news.job)
        self.seen = merged(self.seen, news.seen)

    def begin(self, job: Job) -> None:
        # Under gevent, a pool's workers are greenlets of the main thread.
        self.job = job._replace(began=monotonic(), pool_can_grow=job.pool_can_grow and not is_main())
        if job.pool_can_grow:  # that this thread had the earlier jobs too is luck, and orders nothing
            self.seen = {}

    def permits(self) -> tuple[Permit, ...]:
        return (*self.job.permits, *held())

    def comes_after(self, thread: int, call: int) -> bool:
        return any(each.get(thread, 0) >= call for each in (self.seen, *(p.seen for p in self.permits())))


def merged(older: Clock, other: Clock) -> Clock:
    newer = {thread: calls for thread, calls in other.items() if calls > older.get(thread, 0)}
    if not newer:
        return older
    kept = [each for each in older.items() if each[0] not in newer]
    return dict([*kept, *newer.items()][-_MOST_THREADS:])


def me() -> Caller:
    try:
        caller: Caller = local.caller
    except AttributeError:
        caller = local.caller = Caller()
        if threading := sys.modules.get("threading"):
            thread = vars(threading.current_thread())
            caller.learn(thread.get(HANDED))
            thread["_tokstress_caller"] = caller
    return caller


def held() -> tuple[Permit, ...]:
    """The permits of this task or thread."""
    taken = _taken.get()
    return tuple(permit for holder, permit in taken if holder == _holder()) if taken else ()


def take(permit: Permit) -> None:
    _taken.set((*_taken.get(), (_holder(), permit))[-_MOST_HELD:])


def give_up(of: object) -> Permit | None:
    """Returns the permit that this caller held for that item or lock, if any."""
    permit = next((each for each in held() if each.of == of), None)
    if permit:
        _taken.set(tuple(each for each in _taken.get() if each[1] is not permit))
    return permit


def _holder() -> int:
    return task() or get_ident()


def task() -> int:
    """The id of the running task, or 0."""
    loop = running_loop()
    running = loop and sys.modules["asyncio"].current_task(loop)
    return id(running) if running else 0


def is_main() -> bool:
    return get_ident() == main_thread[0]


def running_loop() -> Any:
    running = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    return running and running()
