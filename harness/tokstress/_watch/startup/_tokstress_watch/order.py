"""Which calls of other threads a thread is known to come after: vector clocks, passed on at each hand-over.

An event loop takes none in. Every request passes through it, so it would seem to order them all.
"""

from __future__ import annotations

import functools
import itertools
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.thread import _WorkItem
from typing import Any

from .stacks import Line, users_line

_KEY = "_tokstress_handed"
_MOST_THREADS = 256
_MOST_ITEMS = 4096
"""Past these the oldest are forgotten, which can only cost a pass."""
_numbers = itertools.count()
local = threading.local()


class Caller:
    """One thread. Only that thread writes to it, and `seen` is replaced and never edited."""

    __slots__ = ("calls", "hand_overs", "handed_at", "is_inside", "number", "seen")

    def __init__(self) -> None:
        self.number, self.calls, self.is_inside = next(_numbers), 0, False
        self.hand_overs = 0
        self.seen: dict[int, int] = {}
        self.handed_at: Line | None = None
        """Where the user gave it its work, for a stack that has no code of theirs."""

    def news(self, *, with_line: bool = False) -> _News:
        line = users_line(sys._getframe()) or self.handed_at if with_line else None
        return self.seen, self.number, self.calls, line

    def learn(self, news: _News | None, *, is_work: bool = True) -> None:
        if news is None or is_on_a_loop():
            return
        seen, number, calls, line = news
        self.hand_overs += is_work
        self.handed_at = line or self.handed_at
        newer = {key: n for key, n in (*seen.items(), (number, calls)) if n > self.seen.get(key, 0)}
        if newer:
            older = [each for each in self.seen.items() if each[0] not in newer]
            self.seen = dict([*older, *newer.items()][-_MOST_THREADS:])


_News = tuple[dict[int, int], int, int, "Line | None"]


def me() -> Caller:
    try:
        caller: Caller = local.caller
    except AttributeError:
        caller = local.caller = Caller()
        thread = vars(threading.current_thread())
        caller.learn(thread.get(_KEY))
        thread["_tokstress_caller"] = caller
    return caller


def is_on_a_loop() -> bool:
    running = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    return bool(running and running())


def _around(
    cls: type, name: str, before: Callable[..., None] | None, after: Callable[..., None] | None
) -> None:
    original = getattr(cls, name)

    @functools.wraps(original)
    def hook(self: Any, /, *args: Any, **options: Any) -> Any:
        if before:
            before(self, *args, *options.values())
        result = original(self, *args, **options)
        if after:
            after(self, result)
        return result

    setattr(cls, name, hook)


def _leave(self: Any, *_: object) -> None:
    if caller := getattr(local, "caller", None):  # a starting thread sets an event before it has a name
        vars(self)[_KEY] = caller.news()


def _leave_with_line(self: Any, *_: object) -> None:
    vars(self)[_KEY] = me().news(with_line=True)


def _take(self: Any, result: object = None, *_: object) -> None:
    me().learn(vars(self).get(_KEY))


def _joined(thread: threading.Thread, _: object) -> None:
    if not thread.is_alive() and (theirs := vars(thread).get("_tokstress_caller")):
        me().learn(theirs.news())


def follow_items(cls: type, put: str, get: str) -> None:
    """What is known goes with each item, and not with the queue: the other items say nothing of this one."""

    def leave(self: Any, item: object = None, *_: object) -> None:
        items = vars(self).setdefault(_KEY, {})
        if len(items) >= _MOST_ITEMS:
            items.clear()
        items[id(item)] = me().news(with_line=cls is queue.Queue)

    def take(self: Any, item: object) -> None:
        me().learn(vars(self).get(_KEY, {}).pop(id(item), None), is_work=cls is queue.Queue)

    _around(cls, put, leave, None)
    _around(cls, get, None, take)


def install() -> None:
    _around(threading.Thread, "start", _leave_with_line, None)
    _around(threading.Thread, "join", None, _joined)
    _around(threading.Event, "set", _leave, None)
    _around(threading.Event, "wait", None, lambda self, is_set: _take(self) if is_set else None)
    _around(_WorkItem, "__init__", _leave_with_line, None)
    _around(_WorkItem, "run", _take, None)
    _around(Future, "set_result", _leave, None)
    _around(Future, "result", None, _take)
    follow_items(queue.Queue, "put", "get")
