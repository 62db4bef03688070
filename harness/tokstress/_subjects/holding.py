"""Pauses a call inside the tokenizer, on whichever thread it gets there, until the call is released."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from types import FrameType
from typing import Any, Literal

from tokstress._core import operations
from tokstress._core.calls import Call, Place
from tokstress._subjects.invoke import perform
from tokstress._tracing.frames import Owner, in_wrapper, owner, subject_file
from tokstress._tracing.hooks import line_of
from tokstress._tracing.idleness import own_cpu_clock, wait_until
from tokstress.wrappers._guard import backend_of

Point = Literal["entry", "core"]
"""Where to hold a call: "entry" is before the tokenizer sets anything, "core" as it starts to encode."""

UNREACHED = "its calls do not reach a tokenizer of transformers or tokenizers in this process"
_ENTRIES = {"__call__", "encode", "tokenize", "apply_chat_template", "encode_plus", "batch_encode_plus"}
_SLOW_CORES = {"_encode_plus", "_batch_encode_plus"}

_serial_numbers = itertools.count()
# This holds at most one item. The thread that removes it is the one that gets held.
_armed: list["Hold"] = []
# The holds whose calls have resumed, by the frame and profiler event with which each call will return.
_resumed: dict[tuple[FrameType, str], "Hold"] = {}


class Hold:
    """Pauses the next call that reaches `point`, until `release` is called."""

    def __init__(self, point: Point = "core") -> None:
        self.point = point
        self.replica: Any = None
        self.place: Place | None = None
        self.caught = threading.Event()
        self._released = threading.Event()
        self._spent: Callable[[], float] = float
        self._spent_in_all = 0.0
        _armed[:] = [self]

    def disarm(self) -> None:
        _armed[:] = [each for each in _armed if each is not self]

    def release(self) -> None:
        self.disarm()
        self._released.set()

    def cpu_seconds(self) -> float:
        """Return the CPU time that the call has used since its release, in the function where it was held."""
        try:
            return self._spent_in_all or self._spent()
        except OSError:
            return self._spent_in_all

    def _catch(self, replica: Any, frame: FrameType, event: str) -> None:
        self.replica, self.place = replica, place_of(frame)
        self.caught.set()
        self._released.wait()
        started = (clock := own_cpu_clock())()
        self._spent = lambda: clock() - started
        _resumed[frame, event.replace("call", "return")] = self


def place_of(frame: FrameType | None) -> Place | None:
    """Return the innermost line of a wrapper's code on this stack, or else the tokenizer's innermost line."""
    places = []
    while frame is not None:
        if line := line_of(frame):
            places.append(Place(*line))
        frame = frame.f_back
    return next(filter(in_wrapper, places), places[0] if places else None)


def catch_new_threads() -> None:
    """Install the hook in all new threads.

    Call this before building the subject, to cover its threads too.
    """
    threading.setprofile(_hook)


def _hook(frame: FrameType, event: str, arg: Any) -> None:
    if _resumed and (leaving := _resumed.pop((frame, event.replace("exception", "return")), None)):
        leaving._spent_in_all = leaving._spent()
    for hold in _armed[:1]:
        replica = _replica_at(hold.point, frame, event, arg)
        if replica is None:
            return
        try:
            _armed.remove(hold)
        except ValueError:
            return
        hold._catch(replica, frame, event)


def _replica_at(point: Point, frame: FrameType, event: str, arg: Any) -> Any:
    if event == "c_call":
        backend = getattr(arg, "__self__", None)
        names = ("encode",) if point == "core" else ("encode", "enable_", "no_")
        is_backend = type(backend).__module__ == "tokenizers" and type(backend).__name__.endswith("Tokenizer")
        return backend if is_backend and arg.__name__.startswith(names) else None
    if event != "call" or frame.f_code.co_name not in (_SLOW_CORES if point == "core" else _ENTRIES):
        return None
    file = subject_file(frame.f_code.co_filename)
    tokenizer = frame.f_locals.get("self") if file and owner(file) is Owner.LIBRARY else None
    return None if point == "core" and tokenizer is not None and backend_of(tokenizer) else tokenizer


def unseen(call: Call) -> Call:
    """Return the call with a text that was never used before, so that no cache can answer it."""
    return operations.of(call).on_new_input(call, next(_serial_numbers))


def _in_new_thread(work: Callable[[], Any]) -> tuple[threading.Thread, Future[Any]]:
    future: Future[Any] = Future()
    thread = threading.Thread(target=lambda: future.set_result(work()), daemon=True)
    thread.start()
    return thread, future


class Held:
    """A call that runs on its own thread, and is held inside the tokenizer if it gets that far."""

    def __init__(self, subject: Any, call: Call, quiet: float, longest: float) -> None:
        self.hold = Hold()
        self._thread, self._result = _in_new_thread(lambda: perform(subject, unseen(call)))
        moved = wait_until(lambda: self.hold.caught.is_set() or self._result.done(), quiet, longest)
        self.hold.disarm()
        self.inside = self.hold.caught.is_set()
        self.waiting = not moved

    def finish(self) -> Any:
        """Release the call, wait for its thread to end, and return the call's result."""
        self.hold.release()
        self._thread.join()
        return self._result.result()


@contextmanager
def crowd(subject: Any, call: Call, most: int, quiet: float, longest: float) -> Iterator[int]:
    """Hold up to `most` calls inside the tokenizer at once, and yield how many got inside.

    Calls are added until one has to wait, so that a small pool of replicas is used up.
    """
    callers: list[Held] = []
    started = time.monotonic()
    while len(callers) < most and all(each.inside for each in callers):
        callers.append(Held(subject, call, quiet, longest))
        # the subject is slow to make a copy for each caller
        if len(callers) > 1 and time.monotonic() - started > 1:
            break
    yield sum(each.inside for each in callers)
    for each in callers:
        each.hold.release()
    for each in callers:
        each.finish()
