"""Reads a thread's stack to find the user's line, the library object around a tokenizer, and held locks."""

from __future__ import annotations

import gc
import itertools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

from . import ThreadLocal

Line = tuple[str, int, str]
"""A file, a line in it, and its function."""

_OURS = re.compile(r"[\\/]_tokstress_(watch|startup|protect)\b")
_PYTHON_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
_TOKENIZERS = re.compile(r"[\\/](tokenizers[\\/]|transformers[\\/](.*[\\/])?tokenization_)")
_CURES = re.compile(r"[\\/]tokstress[\\/]wrappers[\\/]")
_PACKAGE = re.compile(r".*-packages[\\/]([^\\/]+)")
_MODEL_LIBRARIES = ("transformers", "sentence_transformers", "torch")
"""These libraries call a tokenizer on behalf of an application, which chose the options."""
_MOST_LINES, _MOST_SEARCHED = 30, 500
_IS_FUNCTION = 1


@lru_cache(maxsize=4096)
def _owner(file: str) -> str:
    """Say whose code a file is: "user", "library", "tokenizer", "cure", or "python", which includes ours."""
    if file.startswith("<frozen") or _OURS.search(file):
        return "python"
    if _TOKENIZERS.search(file):
        return "tokenizer"
    if _CURES.search(file):
        return "cure"
    if f"-packages{os.sep}" in file or f"{os.sep}tokstress{os.sep}_" in file:
        return "library"
    return "python" if file.startswith(_PYTHON_FOLDERS) else "user"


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


def _line(frame: FrameType) -> Line:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


def _package(frame: FrameType) -> str:
    found = _PACKAGE.match(frame.f_code.co_filename)
    return found[1] if found else ""


def _application_frames(frame: FrameType | None) -> Iterator[FrameType]:
    return (each for each in _frames(frame) if _owner(each.f_code.co_filename) in ("user", "library"))


def innermost_line(frame: FrameType | None) -> Line:
    return next(map(_line, _application_frames(frame)), ("?", 0, "?"))


def lines(frame: FrameType | None) -> list[Line]:
    """The stack, innermost first: each line of the user's, and where each library was entered and left."""
    frames = list(_application_frames(frame))
    ends: dict[str, list[FrameType]] = {}
    for each in frames:
        ends.setdefault(_package(each), [each, each])[1] = each
    # Of a model library only the innermost frame is useful, and a short stack is easier to read.
    kept = {id(each) for name, both in ends.items() for each in both[: 1 if name in _MODEL_LIBRARIES else 2]}
    return [_line(each) for each in frames if id(each) in kept or not _package(each)][:_MOST_LINES]


def applications_line(frame: FrameType | None) -> Line | None:
    """The line of the installed package, such as a server, that asked for this call and is not the user's."""
    beneath = _library_frames(frame)[::-1]
    return next((_line(each) for each in beneath if _package(each) not in ("", *_MODEL_LIBRARIES)), None)


def _first_owner(frame: FrameType | None, *passed_over: str) -> str:
    owners = (_owner(each.f_code.co_filename) for each in _frames(frame))
    return next((each for each in owners if each not in passed_over), "")


def is_called_by_a_tokenizer(frame: FrameType) -> bool:
    """Whether a tokenizer's own code makes this call, with or without a cure in between."""
    return _first_owner(frame, "python", "cure") == "tokenizer"


def is_called_by_a_library(frame: FrameType) -> bool:
    return _first_owner(frame, "python") == "library"


def is_called_by_a_cure(frame: FrameType) -> bool:
    return _first_owner(frame, "python") == "cure"


def is_in_a_cure(frame: FrameType | None) -> bool:
    """Whether the call is made through `tokstress.wrappers`: a pool, a lock, or `protect`."""
    return any(_owner(each.f_code.co_filename) == "cure" for each in _frames(frame))


def _library_frames(frame: FrameType | None) -> list[FrameType]:
    """The libraries' frames between here and the user's code, outermost first."""
    found = []
    for each in _frames(frame):
        if (owner := _owner(each.f_code.co_filename)) == "user":
            break
        if owner == "library":
            found.append(each)
    return found[::-1]


def origin(frame: FrameType | None, line: Line) -> dict[str, Any]:
    """Say who is making a tokenizer: the user's variable, a library's class, and the call in that line."""
    named = re.match(r"\s*([\w.]+)\s*(:[^=(]+)?=[^=]", linecache.getline(*line[:2]))
    maker = ""
    undecorated = (e for e in _library_frames(frame) if not (e.f_code.co_freevars and "args" in e.f_locals))
    for each in [*undecorated][:1]:
        instance = each.f_locals.get("self")
        cls = each.f_locals.get("cls") if instance is None else type(instance)
        maker = getattr(cls, "__name__", each.f_code.co_name)
    users = next((each for each in _frames(frame) if _owner(each.f_code.co_filename) == "user"), None)
    return {
        "variable": named[1] if named else "",
        "maker": "" if "tokenizer" in maker.lower() else maker,
        "span": users and _span(users),
        "application": applications_line(frame),
        "is_bare": not any(_package(each) == "transformers" for each in _frames(frame)),
    }


def _span(frame: FrameType) -> tuple[int | None, ...] | None:
    """The first and last line and column of the expression that is running. Python 3.10 cannot tell."""
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()
    return next(itertools.islice(positions, frame.f_lasti // 2, None), None)


def holder(frame: FrameType | None, tokenizer: object) -> str:
    """The class of the outermost library object that holds the tokenizer, and through which it is called."""
    objects = (each.f_locals["self"] for each in _library_frames(frame) if "self" in each.f_locals)
    return next((type(each).__name__ for each in objects if _leads_to(tokenizer, [each])), "")


def is_in_a_thread_local(tokenizer: object) -> bool:
    """Whether a `threading.local` holds the tokenizer."""
    # We ask the collector, since reading a `threading.local` may run the `__init__` of its class.
    found = [each for each in gc.get_objects() if issubclass(type(each), ThreadLocal)]
    return any(_leads_to(tokenizer, [e for e in gc.get_referents(each) if type(e) is dict]) for each in found)


def _leads_to(tokenizer: object, found: list[Any]) -> bool:
    """Whether the tokenizer is among the attributes near these objects. No code of theirs is run."""
    seen = set()
    for value in found:
        if value is tokenizer:
            return True
        if id(value) not in seen and len(found) < _MOST_SEARCHED:
            seen.add(id(value))
            own = value if type(value) is dict else _raw_attribute(value, "__dict__") or {}
            parts = [*list(own.values())[:_MOST_SEARCHED], _raw_attribute(value, "__pydantic_private__")]
            found += [
                each
                for each in parts
                if each is tokenizer or (each if type(each) is dict else _raw_attribute(each, "__dict__"))
            ]
    return False


def is_a_tokenizer(value: object) -> bool:
    return any(
        str(each.__module__).startswith(("tokenizers", "transformers.tokenization_"))
        for each in type(value).__mro__
    )


def _raw_attribute(value: object, name: str) -> Any:
    try:
        return object.__getattribute__(value, name)
    except Exception:
        return None


def held_locks(frame: FrameType | None) -> frozenset[int]:
    """The ids of the taken locks that code on this stack names, directly or through up to two attributes."""
    found = set()
    for each in _frames(frame):
        if _owner(each.f_code.co_filename) in ("python", "tokenizer"):
            continue
        names = each.f_code.co_names
        values = [*_variables(each), *map(each.f_globals.get, names)]
        for _ in range(3):
            found |= {id(value) for value in values if _is_taken(value)}
            scopes = [s for v in values for s in (_raw_attribute(v, "__dict__"), vars(type(v))) if s]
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
    cls, threading = type(value), sys.modules.get("threading")
    if threading and issubclass(cls, threading.Condition):
        return _is_taken(value._lock)
    if threading and issubclass(cls, threading.Semaphore):
        return not value._value
    if cls.__module__ not in ("_thread", "threading", "gevent.thread"):
        return False
    if hasattr(cls, "_is_owned"):
        return bool(value._is_owned())
    return hasattr(cls, "locked") and bool(value.locked())
