"""Replaces methods with hooks that look the same to the program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from . import note_error


def replace(cls: type, name: str, hook: Any, *, is_static: bool = False) -> None:
    """Replace a method. The hook takes its full name, so that cloudpickle and dill still send it by name."""
    functools.update_wrapper(hook, getattr(cls, name))
    hook.__module__, hook.__name__, hook.__qualname__ = cls.__module__, name, f"{cls.__qualname__}.{name}"
    setattr(cls, name, staticmethod(hook) if is_static else hook)


def around(
    cls: type, name: str, before: Callable[..., None] | None = None, after: Callable[..., None] | None = None
) -> None:
    """Wrap a method. `before` gets the object and the arguments, and `after` the object and the result."""
    original = getattr(cls, name)

    def hook(self: Any, /, *args: Any, **options: Any) -> Any:
        if before:
            safely(before, self, *args, *options.values())
        result = original(self, *args, **options)
        if after:
            safely(after, self, result)
        return result

    replace(cls, name, hook)


def safely(action: Callable[..., None], *args: Any) -> None:
    """Run code of ours. An error in it costs the run its pass, and never reaches the program."""
    try:
        action(*args)
    except Exception as error:
        note_error(error)
