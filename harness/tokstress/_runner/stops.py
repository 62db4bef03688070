"""These functions tell whether a thread has reached a stop in its schedule, and at which line it waits."""

from types import FrameType
from typing import Any

from tokstress._core.calls import Place
from tokstress._core.schedules import Pause
from tokstress._tracing.anatomy import is_any_tokenizer
from tokstress._tracing.frames import subject_file
from tokstress._tracing.hooks import line_of
from tokstress.wrappers._locked import link_of

WORK = ("entry", "core", "model")
"""The kinds of `Point` that may be native calls, which only a profile hook can see."""


def is_in(pause: Pause, frame: FrameType) -> bool:
    """Return whether the frame is running the function that contains the pause."""
    code = frame.f_code
    return code.co_name == pause.place.function and subject_file(code.co_filename) == pause.place.file


def is_at(pause: Pause, frame: FrameType, event: str) -> bool:
    """Return whether this trace event is a visit to the pause's line, or to its instruction."""
    if frame.f_lineno != pause.place.line or not is_in(pause, frame):
        return False
    if pause.offset is None:
        return event == "line"
    frame.f_trace_opcodes = True
    return event == "opcode" and frame.f_lasti == pause.offset


def is_at_work(point: str, frame: FrameType, event: str, arg: Any) -> bool:
    """Return whether this profile event is a visit to `point`, which is one of the kinds in `WORK`."""
    if event == "call":
        name = frame.f_code.co_name
    elif event == "c_call":
        name = arg.__name__
    else:
        return False
    if point == "model":
        return name == "forward"
    is_tokenizing = name.lower().startswith(("encode", "decode", "batch_decode", "tokenize", "__call__"))
    if not is_tokenizing or (point == "core" and event == "call"):
        return False
    owner = frame.f_locals.get("self") if event == "call" else getattr(arg, "__self__", None)
    return is_any_tokenizer(owner) and not link_of(owner) and not _is_a_pools_probe(frame)


def _is_a_pools_probe(frame: FrameType) -> bool:
    """Return whether the frame is one of our pools testing a new replica, and so not the call's work."""
    return str(frame.f_globals.get("__name__")) == "tokstress.wrappers._backends"


def suspended_at(routine: Any) -> Place | None:
    """Return the innermost line of the subject's code at which a coroutine or generator is suspended."""
    place = None
    while routine is not None:
        kind = next((each for each in ("cr", "ag", "gi") if hasattr(routine, f"{each}_frame")), None)
        if kind is None:
            break
        if line := line_of(getattr(routine, f"{kind}_frame")):
            place = Place(*line)
        routine = getattr(routine, "gi_yieldfrom" if kind == "gi" else f"{kind}_await")
    return place
