"""This module decides on which thread an engine runs, if it keeps a large table of words for each thread.

A few threads that encode much get a seat, and call it themselves. All others hand their work to one helper.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

_T = TypeVar("_T")

SEATS = 3
WARM_UP = 20_000
"""A thread earns a seat with this many characters, which take tokenizers as long as a new table takes."""
_WORTH_HANDING_OVER = 1_000


class _Seat:
    def __init__(self, free: deque[None]) -> None:
        self._free = free

    def __del__(self) -> None:  # as its thread ends
        self._free.append(None)


class _Thread(threading.local):
    characters = 0
    seat: _Seat | None = None


class _Process:
    """Each step on what threads share is one atomic operation, so a signal handler may call in too."""

    def __init__(self, *, was_forked_mid_call: bool) -> None:
        self.was_forked_mid_call = was_forked_mid_call
        """It was forked while a thread was inside the engine. That thread is gone, and may hold a lock."""
        self.inside: set[object] = set()
        self.free, self.thread = deque([None] * SEATS), _Thread()
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.helpers: dict[None, threading.Thread] = {}


_process = _Process(was_forked_mid_call=False)


def why_not_here() -> str:
    if _process.was_forked_mid_call:
        return "this process was forked while another thread was inside the engine"
    return ""


def has_a_seat() -> bool:
    return _process.thread.seat is not None


def run(work: Callable[[], _T], characters: int) -> _T | None:
    """Return what the work returns, or None if doing without the engine is quicker or safer."""
    process = _process
    if process.was_forked_mid_call:
        return None
    thread = process.thread
    thread.characters += characters
    if thread.seat is None and thread.characters >= WARM_UP:
        with suppress(IndexError):
            process.free.pop()
            thread.seat = _Seat(process.free)
    if thread.seat:
        return _inside(work)
    if characters < _WORTH_HANDING_OVER:
        return None
    if not (helper := process.helpers.get(None)):
        new = threading.Thread(target=_help, args=(process.jobs,), name="tokstress engine", daemon=True)
        if (helper := process.helpers.setdefault(None, new)) is new:
            new.start()
    if not helper.is_alive():
        return None
    answers: SimpleQueue[_T | None] = SimpleQueue()
    process.jobs.put(partial(_answer, work, answers))
    return answers.get()


def _inside(work: Callable[[], _T]) -> _T:
    mine, everyone = object(), _process.inside
    try:
        everyone.add(mine)
        return work()
    finally:
        everyone.discard(mine)


def _answer(work: Callable[[], _T], answers: SimpleQueue[_T | None]) -> None:
    try:
        answers.put(_inside(work))
    except BaseException:  # the caller meets it again, in the backend's own words
        answers.put(None)


def _help(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def _after_fork() -> None:
    global _process
    old = _process
    _process = _Process(was_forked_mid_call=old.was_forked_mid_call or bool(old.inside))
    _process.thread.characters = old.thread.characters


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
