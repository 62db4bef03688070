"""What a thread's stack tells: the user's own line, the library object around a tokenizer, and held locks."""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

Line = tuple[str, int, str]
"""A file, a line in it, and its function."""

_HERE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_PYTHONS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
_TOKENIZERS = re.compile(r"[\\/](tokenizers[\\/]|transformers[\\/](.*[\\/])?tokenization_)")
_POOL = re.compile(r"[\\/]tokstress[\\/]wrappers[\\/]")
_LOCK, _RLOCK = type(threading.Lock()), type(threading.RLock())
_MOST_LINES, _MOST_SEARCHED = 30, 500
_IS_FUNCTION = 1


@lru_cache(maxsize=4096)
def _owner(file: str) -> str:
    if file.startswith((_HERE, "<frozen")):
        return "python"
    if _TOKENIZERS.search(file):
        return "tokenizer"
    if _POOL.search(file):
        return "pool"
    if f"-packages{os.sep}" in file or f"{os.sep}tokstress{os.sep}_" in file:
        return "library"
    return "python" if file.startswith(_PYTHONS) else "user"


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def users_line(frame: FrameType | None) -> Line | None:
    while frame is not None:
        code = frame.f_code
        if _owner(code.co_filename) == "user":
            return code.co_filename, frame.f_lineno, code.co_name
        frame = frame.f_back
    return None


def lines(frame: FrameType | None) -> list[Line]:
    """Innermost first, without Python's own and the tokenizer's."""
    kept = (each for each in _frames(frame) if _owner(each.f_code.co_filename) not in ("python", "tokenizer"))
    return [(each.f_code.co_filename, each.f_lineno, each.f_code.co_name) for each in kept][:_MOST_LINES]


def is_a_tokenizers(frame: FrameType) -> bool:
    return _owner(frame.f_code.co_filename) == "tokenizer"


def is_in_our_pool(frame: FrameType | None) -> bool:
    return any(_owner(each.f_code.co_filename) == "pool" for each in _frames(frame))


def our_pool(frame: FrameType | None) -> object:
    """The one through which this call is made; None if there is none."""
    values = (
        v for each in _frames(frame) if _owner(each.f_code.co_filename) == "pool" for v in _variables(each)
    )
    return next(
        (
            each
            for each in values
            if type(each).__module__ == "tokstress.wrappers._pool" and hasattr(each, "slots")
        ),
        None,
    )


def _beneath_the_user(frame: FrameType | None) -> list[FrameType]:
    """The libraries' frames between here and the user's code, outermost first."""
    found = []
    for each in _frames(frame):
        if (owner := _owner(each.f_code.co_filename)) == "user":
            break
        found += [each] * (owner == "library")
    return found[::-1]


def origin(frame: FrameType | None, line: Line) -> tuple[str, str, object]:
    """For a tokenizer in the making: the variable that gets the result, and its maker's name and object."""
    named = re.match(r"\s*([\w.]+)\s*(:[^=(]+)?=[^=]", linecache.getline(*line[:2]))
    name, instance = "", None
    undecorated = (e for e in _beneath_the_user(frame) if not (e.f_code.co_freevars and "args" in e.f_locals))
    for each in [*undecorated][:1]:
        instance = each.f_locals.get("self")
        cls = each.f_locals.get("cls") if instance is None else type(instance)
        name = getattr(cls, "__name__", each.f_code.co_name)
    return named[1] if named else "", *(("", None) if "tokenizer" in name.lower() else (name, instance))


def holders(frame: FrameType | None) -> list[object]:
    """The libraries' objects through which the user makes this call, outermost first."""
    return [each.f_locals["self"] for each in _beneath_the_user(frame) if "self" in each.f_locals]


def path_to(tokenizer: object, holder: object) -> str:
    """Where it is stored, since a property named `tokenizer` may have no setter. Empty if out of reach."""
    found, seen = [("", holder)], set()
    for path, value in found:
        if value is tokenizer:
            return path
        if id(value) not in seen and len(found) < _MOST_SEARCHED:
            seen.add(id(value))
            own = {**(_quietly(value, "__dict__") or {}), **(_quietly(value, "__pydantic_private__") or {})}
            own |= own.pop("_modules", {})  # torch's
            steps = ((f"[{n}]" if n.isdigit() else f".{n}", each) for n, each in own.items())
            found += [(path + step, each) for step, each in steps if _quietly(each, "__dict__")]
    return ""


def _quietly(value: object, name: str) -> Any:
    try:
        return object.__getattribute__(value, name)
    except Exception:
        return None


def held_locks(frame: FrameType | None) -> frozenset[int]:
    """Those that are taken, and that the code on this stack names: directly, or by up to two attributes."""
    found = set()
    for each in _frames(frame):
        if _owner(each.f_code.co_filename) in ("python", "tokenizer"):
            continue
        names = each.f_code.co_names
        values = [*_variables(each), *map(each.f_globals.get, names)]
        for _ in range(3):
            found |= {id(value) for value in values if _is_taken(value)}
            scopes = [s for v in values for s in (_quietly(v, "__dict__"), vars(type(v))) if s]
            values = [scope[name] for scope in scopes for name in names if name in scope]
    return frozenset(found)


def _variables(frame: FrameType) -> list[Any]:
    if not frame.f_code.co_flags & _IS_FUNCTION:
        return []
    values = [*(snapshot := frame.f_locals).values()]
    # Before Python 3.13 the frame keeps that copy, and with it whatever the program deletes later.
    # A debugger writes it back into the frame, so there it must stay.
    if type(snapshot) is dict and not frame.f_trace and sys.getrefcount(snapshot) <= 3:
        snapshot.clear()
    return values


def _is_taken(value: Any) -> bool:
    cls = type(value)
    if issubclass(cls, threading.Condition):
        return _is_taken(value._lock)
    if issubclass(cls, threading.Semaphore):
        return not value._value
    return bool(value.locked() if cls is _LOCK else cls is _RLOCK and value._is_owned())
