"""These trace hooks follow a call line by line, through every thread that works on the call.

A wrapper may hand its work to an executor or an event loop, so the hook is installed in all threads. While
only one call is in flight, every line of the subject's code that runs belongs to that call.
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
"""The number of a line's first visits at which a call is paused.

A call is also paused at its last visit to the line. The visits between are much the same.
"""
_WATCHED_VISITS = 8
"""How many of a line's first visits are checked for writes to shared state."""
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
_OPCODES_THAT_CANNOT_WRITE = frozenset(
    number
    for name, number in dis.opmap.items()
    if name.startswith(
        ("LOAD_", "BUILD_", "POP_", "JUMP", "COMPARE", "STORE_FAST", "RETURN", "UNPACK", "COPY")
    )
    or name in ("CACHE", "NOP", "RESUME", "PUSH_NULL", "IS_OP", "CONTAINS_OP", "MAP_ADD", "EXTENDED_ARG")
)


class Listener(Protocol):
    """A receiver of trace events. `hear` gets the events of each frame for which `wants` returned True."""

    def wants(self, frame: FrameType) -> bool: ...
    def hear(self, frame: FrameType, event: str) -> None: ...


_listener: Listener | None = None
_loading: set[int] = set()
"""The ids of the threads that are inside a function for which `is_loading` holds, and so are not traced."""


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
    """Report the opening of a file for writing as another visit to the current line.

    The file is empty between the `open` and the write, even if both are on one line, so a pause there
    matters.
    """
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


def untrace_deepcopy() -> None:
    """Make `copy.deepcopy` run without trace and profile hooks. Call this before any subject is imported.

    Wrappers deep-copy tokenizers, which takes a few hundred thousand calls in the standard library and is
    several times slower under any hook. None of those calls is a useful place to pause.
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
    """Install the trace hook in every thread that starts from now on.

    Call this before the subject is built, because Python 3.11 cannot hook a thread that is already running.
    """
    threading.settrace(_on_call)


def hook_this_thread(on: bool) -> None:
    sys.settrace(_on_call if on else None)


def set_listener(listener: Listener | None) -> Listener | None:
    """Send every thread's trace events to `listener` from now on, and return the previous listener."""
    global _listener
    previous, _listener = _listener, listener
    return previous


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within this block, trace the calling thread, and send every hooked thread's events to `listener`."""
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
    """Return the innermost line of the subject's code on this frame's stack, or None if there is none."""
    while frame is not None:
        code = frame.f_code
        if file := file_of(frame):
            return file, frame.f_lineno or 0, code.co_name
        frame = frame.f_back
    return None


class WriteLog:
    """A listener that records each write to the subject's shared state, with the line that made the write."""

    def __init__(self, subject: Any) -> None:
        self.writes: list[Write] = []
        self.by = "A"
        self.last: _Line | None = None
        self._watch = Watch(subject)
        self._busy = threading.Lock()  # This guards `_watch`. A thread that finds it taken skips its look.

    def record_changes(self, next_line: _Line | None = None) -> bool:
        """Record the changes since the last look as writes by the line that ran last.

        Return whether any were. `next_line` is the line that is about to run.
        """
        if not self._busy.acquire(blocking=False):
            return False
        try:
            changes = self._watch.changes()
            for change in changes:
                self.writes.append(Write(*change, Place(*self.last) if self.last else None, self.by))
            # A write inside `__setattr__` is shown at the assignment that called it.
            if next_line is None or next_line[2] != "__setattr__":
                self.last = next_line
            return bool(changes)
        finally:
            self._busy.release()

    def switch_writer(self, by: str, line: _Line | None) -> _Line | None:
        """Attribute later writes to the call named `by`, which is at `line`.

        Return the previous call's line.
        """
        left_at = self.last
        self.record_changes(line)
        self.by = by
        return left_at

    def wants(self, frame: FrameType) -> bool:
        return file_of(frame) is not None

    def hear(self, frame: FrameType, event: str) -> None:
        self.record_changes(line_of(frame if event == "line" else frame.f_back))


class Tracer:
    """A listener that lists the lines at which a call can be paused, and notes which are next to a write."""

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
        """Take a snapshot of the subject's state. Call this just before the traced call starts."""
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
                self._wrote |= self._log.record_changes(line_of(frame.f_back))
            self._may_have_written = True  # The rest of the caller's line may write.
            return
        self._visits[line] = visit
        if visit > _WATCHED_VISITS:
            return
        here = line, visit
        if visit == 1 and is_wrapper_code(frame.f_code):
            self._wrappers[line] = frame.f_code
        if not self._may_have_written:
            self._log.last = line
        elif self._log.record_changes(line):
            self._wrote = True
        self._may_have_written = line[1] in _lines_that_may_write(frame.f_code)
        if self._wrote:
            self._near_writes |= {self._previous or here: None, here: None}
        if visit <= _EARLY_VISITS:
            self._early.append(here)
        self._previous, self._wrote = here, False

    def close(self) -> None:
        """Check whether the call's last line wrote anything. Call this once the traced call has returned."""
        if (self._log.record_changes() or self._wrote) and self._previous:
            self._near_writes[self._previous] = None

    def trace(self) -> Trace:
        stops = dict.fromkeys([*self._early, *self._visits.items(), *self._near_writes])
        near_writes = frozenset(map(_pause, self._near_writes))
        within = tuple(
            Pause(Place(*line), 1, offset)
            for line, code in self._wrappers.items()
            for offset in _pauses_within_lines(code).get(line[1], ())
        )
        return Trace(
            tuple(map(_pause, stops)), near_writes, tuple(self._log.writes), within, tuple(files.found)
        )


class WrapperTracer(Tracer):
    """A tracer that skips the tokenizer's lines, and attributes their writes to the wrapper's line."""

    def wants(self, frame: FrameType) -> bool:
        return file_of(frame) is not None and is_wrapper_code(frame.f_code)


@cache
def _pauses_within_lines(code: CodeType) -> dict[int | None, list[int]]:
    """Map each line to the offsets of its instructions before which a switch of threads could matter.

    Those are the instructions that follow a call or a store to shared state, and the stores themselves.
    """
    windows: dict[int | None, list[int]] = {}
    for before, now in pairwise(each for each in dis.get_instructions(code) if each.positions):
        assert before.positions and now.positions  # noqa: PT018
        shares = before.opname.startswith(("CALL", *_STORES)) or now.opname.startswith(_STORES)
        if shares and before.positions.lineno == now.positions.lineno:
            windows.setdefault(now.positions.lineno, []).append(now.offset)
    return windows


@cache
def _lines_that_may_write(code: CodeType) -> frozenset[int | None]:
    """Return the numbers of the lines that could change shared state.

    Most lines of transformers only pass arguments along, and comparing the state after those would waste
    time.
    """
    return frozenset(
        line
        for start, end, line in code.co_lines()
        if not _OPCODES_THAT_CANNOT_WRITE.issuperset(code.co_code[start:end:2])
    )


@cache
def _pause(stop: tuple[_Line, int]) -> Pause:
    return Pause(Place(*stop[0]), stop[1])
