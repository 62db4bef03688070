"""Tells when a thread has come to a stop, and which line of the subject it then stands at."""

from types import FrameType
from typing import Any

from tokstress._core.calls import Place
from tokstress._core.schedules import Pause
from tokstress._tracing.anatomy import is_any_tokenizer
from tokstress._tracing.frames import subject_file
from tokstress._tracing.hooks import line_of
from tokstress.wrappers._locked import link_of

WORK = ("entry", "core", "model")
"""The points that only a profile hook can see, since they may be native calls."""


def is_in(pause: Pause, frame: FrameType) -> bool:
    """Whether the frame runs the function that the pause is in."""
    code = frame.f_code
    return code.co_name == pause.place.function and subject_file(code.co_filename) == pause.place.file


def is_at(pause: Pause, frame: FrameType, event: str) -> bool:
    """Whether this event of a trace hook is a visit to the pause's line, or to its instruction."""
    if frame.f_lineno != pause.place.line or not is_in(pause, frame):
        return False
    if pause.offset is None:
        return event == "line"
    frame.f_trace_opcodes = True
    return event == "opcode" and frame.f_lasti == pause.offset


def is_at_work(point: str, frame: FrameType, event: str, arg: Any) -> bool:
    """Whether this event of a profile hook is a visit to one of the `WORK` points."""
    name = frame.f_code.co_name if event == "call" else arg.__name__ if event == "c_call" else ""
    if point == "model":
        return name == "forward"
    works = name.lower().startswith(("encode", "decode", "batch_decode", "tokenize", "__call__"))
    if not works or (point == "core" and event == "call"):
        return False
    owner = frame.f_locals.get("self") if event == "call" else getattr(arg, "__self__", None)
    return is_any_tokenizer(owner) and not link_of(owner) and not _is_a_pools_probe(frame)


def _is_a_pools_probe(frame: FrameType) -> bool:
    """Our pools try a new replica out, even within a setter. That is no call's work."""
    return str(frame.f_globals.get("__name__")) == "tokstress.wrappers._backends"


def suspended_at(routine: Any) -> Place | None:
    """The subject's innermost line in a coroutine or a generator that is suspended, or in what it awaits."""
    place = None
    while routine is not None:
        kind = next((each for each in ("cr", "ag", "gi") if hasattr(routine, f"{each}_frame")), None)
        if kind is None:
            break
        if line := line_of(getattr(routine, f"{kind}_frame")):
            place = Place(*line)
        routine = getattr(routine, "gi_yieldfrom" if kind == "gi" else f"{kind}_await")
    return place
