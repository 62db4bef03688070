"""The user's file of requests, inside a process that has a subject: its functions, `setup` and `teardown`."""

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
"""The file, once it has been imported."""
_teardowns: dict[int, Callable[[], None]] = {}  # by the id of each subject that is set up; guarded by _lock
_lock = threading.RLock()
_first: list[Callable[[], None]] = []


def functions() -> dict[str, Callable[..., Any]]:
    """Each request and change, by the method of a `Call` that makes it."""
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
    """Call the function. `SETUP` does nothing more, since every call sets the subject up first."""
    return (
        None if method == SETUP.method else getattr(module, method.removeprefix(REQUEST))(subject, **options)
    )


def set_up(subject: Any, finish: Callable[[Any], None]) -> None:
    """`finish` awaits a result if it has to."""
    if module is None or id(subject) in _teardowns:
        return
    with _lock:
        if id(subject) not in _teardowns:
            finish(getattr(module, "setup", id)(subject))
            _teardowns[id(subject)] = lambda: finish(getattr(module, "teardown", id)(subject))


def before_teardown(work: Callable[[], None]) -> None:
    _first.append(work)


def skip_teardown() -> None:
    """A subject that hangs would hang in that too."""
    _teardowns.clear()


def tear_down(*, quietly: bool = True) -> None:
    """The answers are in by now, so `quietly` a teardown that fails or takes long is left behind."""
    if not hasattr(module, "teardown"):
        return
    for work in _first:
        work()
    while _teardowns:
        teardown = _teardowns.popitem()[1]
        if quietly:
            (thread := threading.Thread(target=partial(_quietly, teardown), daemon=True)).start()
            thread.join(_TEARDOWN_SECONDS)
        else:
            teardown()


def _quietly(work: Callable[[], None]) -> None:
    with suppress(BaseException):
        work()


def _after_a_fork() -> None:
    """The subject stays set up, and is the parent's to tear down."""
    global _lock
    _lock = threading.RLock()
    _teardowns.update(dict.fromkeys(_teardowns, lambda: None))


os.register_at_fork(after_in_child=_after_a_fork)
