"""Finds the options that a method takes through `**kwargs`, which no signature shows."""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.jobs import Build
from tokstress._subjects.invoke import perform
from tokstress._tracing.anatomy import ATOMS
from tokstress._tracing.frames import is_loading, runs_users_wrapper
from tokstress._tracing.state import Watch

_MOST_KEYS = 32


def looked_up(build: Build, call: Call) -> dict[str, Any]:
    """Return the words that the subject's code may look up in `**kwargs`, each with its default if known.

    They are the keys of the dictionaries that the code works with, and the strings that it contains.
    """
    subject, codes, keys = build(), dict[CodeType, None](), dict[str, Any]()
    loading_depth = 0

    def note(values: Any) -> None:
        for each in values:
            if type(each) is dict and len(each) <= _MOST_KEYS:
                keys.update((k, _default(v)) for k, v in each.items() if type(k) is str)

    def hear(frame: FrameType, event: str, _: Any) -> None:
        nonlocal loading_depth
        if event in ("call", "return") and is_loading(frame.f_code):
            loading_depth += 1 if event == "call" else -1
        if event == "return" and not loading_depth and runs_users_wrapper(frame):
            codes[frame.f_code] = None
            note(frame.f_locals.values())

    sys.setprofile(hear)
    perform(subject, call)
    sys.setprofile(None)
    if not any(code.co_flags & inspect.CO_VARKEYWORDS for code in codes):
        return {}
    note(Watch(subject, past_pools=True).own_containers())
    words = dict.fromkeys(word for code in codes for word in _words(code.co_consts))
    return {word: keys.get(word) for word in (*words, *keys) if word.isidentifier()}


def _default(value: Any) -> Any:
    """Return a simple value as it is, `{}` for any dictionary, and None for anything else."""
    if type(value) is dict:
        return {}
    return value if type(value) in ATOMS else None


def _words(constants: Any) -> Iterator[str]:
    for each in constants:
        if type(each) is str:
            yield each
        elif type(each) in (tuple, frozenset):
            yield from sorted(_words(each))
