"""Follows a call line by line, through every thread that works on it.

A wrapper may hand its work to an executor or an event loop, so the hook is in all threads. While only one
call is in flight, every line of the subject's code that runs belongs to that call.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

from tokstress._data.calls import Place
from tokstress._data.history import Trace, Write
from tokstress._data.plans import Pause
from tokstress._engine.frames import subject_file
from tokstress._engine.state import Watch

_EARLY_VISITS = 2
"""A loop is paused in its first rounds and its last; the rounds between are much the same."""
_WATCHED_VISITS = 8


class Listener(Protocol):
    def wants(self, frame: FrameType) -> bool: ...
    def hear(self, frame: FrameType, event: str) -> None: ...


_listener: Listener | None = None


def _on_call(frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
    listener = _listener
    return _on_event if listener is not None and listener.wants(frame) else None


def _on_event(frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
    listener = _listener
    if listener is not None:
        listener.hear(frame, event)
    return _on_event


def follow_new_threads() -> None:
    """Call before the subject is built: a running thread cannot be hooked on Python 3.11."""
    threading.settrace(_on_call)


def hook_this_thread(on: bool) -> None:
    sys.settrace(_on_call if on else None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    global _listener
    _listener = listener
    hook_this_thread(True)
    try:
        yield
    finally:
        hook_this_thread(False)
        _listener = None


def place_of(frame: FrameType | None) -> Place | None:
    """The innermost line of the subject's code on this stack."""
    while frame is not None:
        if file := subject_file(frame.f_code.co_filename):
            return Place(file, frame.f_lineno or 0, frame.f_code.co_name)
        frame = frame.f_back
    return None


class Scribe:
    """Notes each write of shared state, against the line that ran last."""

    def __init__(self, subject: Any) -> None:
        self.writes: list[Write] = []
        self.by = ""
        self.last: Place | None = None
        self._watch = Watch(subject)
        self._busy = threading.Lock()  # guards the watch; a thread that finds it taken moves on

    def look(self, next_place: Place | None = None) -> bool:
        if not self._busy.acquire(blocking=False):
            return False
        try:
            changes = self._watch.changes()
            self.writes += [Write(*change, self.last, self.by) for change in changes]
            self.last = next_place
            return bool(changes)
        finally:
            self._busy.release()

    def wants(self, frame: FrameType) -> bool:
        return subject_file(frame.f_code.co_filename) is not None

    def hear(self, frame: FrameType, event: str) -> None:
        self.look(place_of(frame if event == "line" else frame.f_back))


class Surveyor:
    """Lists the lines at which a call can be paused, and those of them that are next to a write."""

    def __init__(self, subject: Any) -> None:
        self._subject = subject
        self._visits: Counter[Place] = Counter()
        self._pauses: list[Pause] = []
        self._near_writes: set[Pause] = set()
        self._previous: Pause | None = None
        self._wrote = False

    def open(self) -> None:
        """The call is about to start."""
        self._scribe = Scribe(self._subject)

    def wants(self, frame: FrameType) -> bool:
        return self._scribe.wants(frame)

    def hear(self, frame: FrameType, event: str) -> None:
        place = place_of(frame)
        if place is None or self._visits[place] > _WATCHED_VISITS:
            if place is not None and event == "line":
                self._visits[place] += 1
            return
        self._wrote |= self._scribe.look(place if event == "line" else place_of(frame.f_back))
        if event != "line":
            return
        self._visits[place] += 1
        pause = Pause(place, self._visits[place])
        if self._wrote:
            self._near_writes |= {pause, self._previous or pause}
        if pause.visit <= _EARLY_VISITS:
            self._pauses.append(pause)
        self._previous, self._wrote = pause, False

    def close(self) -> None:
        """The call has returned; its last line may have written too."""
        if (self._scribe.look() or self._wrote) and self._previous:
            self._near_writes.add(self._previous)

    def trace(self) -> Trace:
        last_visits = [Pause(place, count) for place, count in self._visits.items()]
        late_writes = sorted(self._near_writes, key=lambda pause: (str(pause.place), pause.visit))
        pauses = dict.fromkeys([*self._pauses, *last_visits, *late_writes])
        return Trace(tuple(pauses), frozenset(self._near_writes), tuple(self._scribe.writes))
