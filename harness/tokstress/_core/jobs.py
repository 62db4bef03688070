"""A job is a function that runs in a supervised child. It gets a `Build`, and returns or emits answers."""

from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
Build = Callable[[], Any]
"""Gives a subject that has never been called."""
Emit = Callable[[_T], None]
