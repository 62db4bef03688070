"""Follows a call line by line, through every thread that works on it.

A wrapper may hand its work to an executor or an event loop, so the hook is in all threads. While only one
call is in flight, every line of the subject's code that runs belongs to that call.
"""

import copy
import dis
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, Protocol

from tokstress._core.calls import Place
from tokstress._core.history import Trace, Write
from tokstress._core.schedules import Pause
from tokstress._tracing import files
from tokstress._tracing.frames import file_of, is_loading, is_wrapper_code
from tokstress._tracing.state import Watch

_EARLY_VISITS = 2
"""A loop is paused in its first rounds and its last; the rounds between are much the same."""
_WATCHED_VISITS = 8
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
_HARMLESS = frozenset(
    number
    for name, number in dis.opmap.items()
    if name.startswith(
        ("LOAD_", "BUILD_", "POP_", "JUMP", "COMPARE", "STORE_FAST", "RETURN", "UNPACK", "COPY")
    )
    or name in ("CACHE", "NOP", "RESUME", "PUSH_NULL", "IS_OP", "CONTAINS_OP", "MAP_ADD", "EXTENDED_ARG")
)


class Listener(Protocol):
    def wants(self, frame: FrameType) -> bool: ...
    def hear(self, frame: FrameType, event: str) -> None: ...


_listener: Listener | None = None
_loading: set[int] = set()
"""The threads that are inside a library's loading."""


def _on_call(frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
    listener = _listener
    if listener is None or (_loading and threading.get_ident() in _loading):
        return None
    if is_loading(frame.f_code):
        _loading.add(threading.get_ident())
        frame.f_trace_lines = False
        return _until_loaded
    return _on_event if listener.wants(frame) else None


def _until_loaded(frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
    if event == "return":
        _loading.discard(threading.get_ident())
    return _until_loaded


def _on_write(frame: FrameType) -> None:
    """A file is empty once it is opened, even within one line. That counts as coming to the line again."""
    if (listener := _listener) and sys.gettrace() is _on_call and listener.wants(frame):
        sys.settrace(None)
        try:
            listener.hear(frame, "line")
        finally:
            sys.settrace(_on_call)


files.on_write = _on_write


def _on_event(frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
    listener = _listener
    if listener is not None:
        listener.hear(frame, event)
    return _on_event


def leave_deep_copies_alone() -> None:
    """Call before any subject is imported.

    Wrappers deep-copy tokenizers, which takes a few hundred thousand calls in the standard library and is
    several times slower under any hook. There is nothing in them to pause or to hold.
    """
    original = copy.deepcopy

    @wraps(original)
    def deepcopy(*args: Any, **options: Any) -> Any:
        trace, profile = sys.gettrace(), sys.getprofile()
        if trace is None and profile is None:
            return original(*args, **options)
        sys.settrace(None)
        sys.setprofile(None)
        try:
            return original(*args, **options)
        finally:
            sys.setprofile(profile)
            sys.settrace(trace)

    copy.deepcopy = deepcopy


def follow_new_threads() -> None:
    """Call before the subject is built: a running thread cannot be hooked on Python 3.11."""
    threading.settrace(_on_call)


def hook_this_thread(on: bool) -> None:
    sys.settrace(_on_call if on else None)


def hand_over(listener: Listener | None) -> Listener | None:
    """Let another listener hear every thread from now on. Returns the one that did."""
    global _listener
    previous, _listener = _listener, listener
    return previous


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


_Line = tuple[str, int, str]
"""A `Place` as a bare tuple, which is several times quicker to make and to hash at every line."""


def line_of(frame: FrameType | None) -> _Line | None:
    """The innermost line of the subject's code on this stack."""
    while frame is not None:
        code = frame.f_code
        if file := file_of(frame):
            return file, frame.f_lineno or 0, code.co_name
        frame = frame.f_back
    return None


class WriteLog:
    """Notes each write of shared state, against the line that ran last."""

    def __init__(self, subject: Any) -> None:
        self.writes: list[Write] = []
        self.by = "A"
        self.last: _Line | None = None
        self._watch = Watch(subject)
        self._busy = threading.Lock()  # guards the watch; a thread that finds it taken moves on

    def look(self, next_line: _Line | None = None) -> bool:
        if not self._busy.acquire(blocking=False):
            return False
        try:
            changes = self._watch.changes()
            for change in changes:
                self.writes.append(Write(*change, Place(*self.last) if self.last else None, self.by))
            if next_line is None or next_line[2] != "__setattr__":  # the assignment is the line to show
                self.last = next_line
            return bool(changes)
        finally:
            self._busy.release()

    def turn_to(self, by: str, line: _Line | None) -> _Line | None:
        """What follows is another call's doing. Returns the line at which this one stands."""
        left_at = self.last
        self.look(line)
        self.by = by
        return left_at

    def wants(self, frame: FrameType) -> bool:
        return file_of(frame) is not None

    def hear(self, frame: FrameType, event: str) -> None:
        self.look(line_of(frame if event == "line" else frame.f_back))


class Tracer:
    """Lists the lines at which a call can be paused, and those of them that are next to a write."""

    def __init__(self, subject: Any) -> None:
        self._subject = subject
        self._visits: dict[_Line, int] = {}
        self._early: list[tuple[_Line, int]] = []
        self._near_writes: dict[tuple[_Line, int], None] = {}
        self._previous: tuple[_Line, int] | None = None
        self._wrappers: dict[_Line, CodeType] = {}
        self._wrote = False
        self._may_have_written = True

    def open(self) -> None:
        """The call is about to start."""
        self._log = WriteLog(self._subject)

    def wants(self, frame: FrameType) -> bool:
        return file_of(frame) is not None

    def hear(self, frame: FrameType, event: str) -> None:
        line = line_of(frame)
        if line is None:
            return
        visit = self._visits.get(line, 0) + 1
        if event != "line":
            if visit <= _WATCHED_VISITS and self._may_have_written:
                self._wrote |= self._log.look(line_of(frame.f_back))
            self._may_have_written = True  # by the rest of the caller's line
            return
        self._visits[line] = visit
        if visit > _WATCHED_VISITS:
            return
        here = line, visit
        if visit == 1 and is_wrapper_code(frame.f_code):
            self._wrappers[line] = frame.f_code
        if not self._may_have_written:
            self._log.last = line
        elif self._log.look(line):
            self._wrote = True
        self._may_have_written = line[1] in _lines_that_may_write(frame.f_code)
        if self._wrote:
            self._near_writes |= {self._previous or here: None, here: None}
        if visit <= _EARLY_VISITS:
            self._early.append(here)
        self._previous, self._wrote = here, False

    def close(self) -> None:
        """The call has returned; its last line may have written too."""
        if (self._log.look() or self._wrote) and self._previous:
            self._near_writes[self._previous] = None

    def trace(self) -> Trace:
        stops = dict.fromkeys([*self._early, *self._visits.items(), *self._near_writes])
        near_writes = frozenset(map(_pause, self._near_writes))
        within = tuple(
            Pause(Place(*line), 1, offset)
            for line, code in self._wrappers.items()
            for offset in _windows(code).get(line[1], ())
        )
        return Trace(
            tuple(map(_pause, stops)), near_writes, tuple(self._log.writes), within, tuple(files.found)
        )


class WrapperTracer(Tracer):
    """Skips the tokenizer's own lines. What they write counts for the wrapper's line that led there."""

    def wants(self, frame: FrameType) -> bool:
        return file_of(frame) is not None and is_wrapper_code(frame.f_code)


@cache
def _windows(code: CodeType) -> dict[int | None, list[int]]:
    """For each line, the instructions in it before which another thread may find or leave something."""
    windows: dict[int | None, list[int]] = {}
    for before, now in pairwise(each for each in dis.get_instructions(code) if each.positions):
        assert before.positions and now.positions  # noqa: PT018
        shares = before.opname.startswith(("CALL", *_STORES)) or now.opname.startswith(_STORES)
        if shares and before.positions.lineno == now.positions.lineno:
            windows.setdefault(now.positions.lineno, []).append(now.offset)
    return windows


@cache
def _lines_that_may_write(code: CodeType) -> frozenset[int | None]:
    """Most lines of transformers only pass arguments along, and looking at the state after them is wasted."""
    return frozenset(
        line for start, end, line in code.co_lines() if not _HARMLESS.issuperset(code.co_code[start:end:2])
    )


@cache
def _pause(stop: tuple[_Line, int]) -> Pause:
    return Pause(Place(*stop[0]), stop[1])
