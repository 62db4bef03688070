"""Types for jobs. A job is a function that runs in a supervised child process.

Its first argument is a `Build`, and it returns or emits its answers.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
Build = Callable[[], Any]
"""A function that returns a subject which has never been called."""
Emit = Callable[[_T], None]
