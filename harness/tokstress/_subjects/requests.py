"""Runs the functions in the user's file of requests, including its `setup` and `teardown`."""

import inspect
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from tokstress._core.calls import REQUEST, Call

SETUP = Call(f"{REQUEST}setup")
_TEARDOWN_SECONDS = 2.0

module: ModuleType | None = None
"""The user's file of requests, once it has been imported."""
_teardowns: dict[int, Callable[[], None]] = {}  # by the id of each subject that is set up; guarded by _lock
_lock = threading.RLock()
_before_teardown: list[Callable[[], None]] = []


def functions() -> dict[str, Callable[..., Any]]:
    """Return the user's request and change functions, by the `Call.method` that calls each."""
    named = vars(module).items() if module else ()
    return {
        REQUEST + name: each
        for name, each in named
        if name.startswith(("request_", "change_")) and callable(each) and not inspect.isclass(each)
    }


def is_async(method: str) -> bool:
    function = functions()[method]
    return _is(function, inspect.iscoroutinefunction) or _is(function, inspect.isasyncgenfunction)


def is_generator(method: str) -> bool:
    function = functions()[method]
    return _is(function, inspect.isgeneratorfunction) or _is(function, inspect.isasyncgenfunction)


def _is(function: Callable[..., Any], test: Callable[[Any], bool]) -> bool:
    return test(function) or test(inspect.unwrap(function))


def has_setup() -> bool:
    return hasattr(module, "setup")


def make(subject: Any, method: str, options: Mapping[str, Any]) -> Any:
    """Call a request function. The `SETUP` call does nothing here, since every call runs `setup` first."""
    if method == SETUP.method:
        return None
    return getattr(module, method.removeprefix(REQUEST))(subject, **options)


def set_up(subject: Any, finish: Callable[[Any], None]) -> None:
    """Run the user's `setup` once for this subject. `finish` is given its result, and awaits it if needed."""
    if module is None or id(subject) in _teardowns:
        return
    with _lock:
        if id(subject) not in _teardowns:
            finish(getattr(module, "setup", _do_nothing)(subject))
            _teardowns[id(subject)] = lambda: finish(getattr(module, "teardown", _do_nothing)(subject))


def _do_nothing(subject: Any) -> None:
    pass


def before_teardown(work: Callable[[], None]) -> None:
    _before_teardown.append(work)


def skip_teardown() -> None:
    """Cancel every teardown. This is for a subject that has hung, whose teardown would hang too."""
    _teardowns.clear()


def tear_down(*, quietly: bool = True) -> None:
    """Run the user's `teardown` for each subject that was set up.

    With `quietly`, a teardown that raises or takes long is abandoned, since the results are already in.
    """
    if not hasattr(module, "teardown"):
        return
    for work in _before_teardown:
        work()
    while _teardowns:
        teardown = _teardowns.popitem()[1]
        if quietly:
            thread = threading.Thread(target=partial(_quietly, teardown), daemon=True)
            thread.start()
            thread.join(_TEARDOWN_SECONDS)
        else:
            teardown()


def _quietly(work: Callable[[], None]) -> None:
    with suppress(BaseException):
        work()


def _after_a_fork() -> None:
    """In a forked child, treat the subjects as set up, and leave their teardown to the parent."""
    global _lock
    _lock = threading.RLock()
    _teardowns.update(dict.fromkeys(_teardowns, lambda: None))


os.register_at_fork(after_in_child=_after_a_fork)
