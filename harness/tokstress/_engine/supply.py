"""Where the logits processor of a new request comes from, in this process."""

import inspect
import sys
import time
from collections.abc import Callable
from typing import Any

from tokstress._signatures import signature_of

factory: Callable[[], Any] | None = None
"""The target, if it is a factory."""
strategy: Callable[[Any], Any] | None = None
spares: list[Any] = []
"""One made ahead by the template. Most forks need only one, and a factory may load a tokenizer."""
is_slow = False
_SLOW = 0.005


def new_processor() -> Any:
    try:
        return spares.pop()
    except IndexError:
        pass
    assert factory is not None
    trace = sys.gettrace()
    if is_slow:  # there would be millions of lines to pause at
        sys.settrace(None)
    try:
        return strategy(factory()) if strategy else factory()
    finally:
        if is_slow:
            sys.settrace(trace)


def stock() -> None:
    global is_slow
    started = time.thread_time()
    spares.append(new_processor())
    is_slow = time.thread_time() - started > _SLOW


def positional(subject: Any) -> list[inspect.Parameter] | None:
    """The parameters of its call; None if it cannot be a logits processor."""
    if isinstance(subject, list | tuple) and subject and not callable(subject):
        return positional(subject[0])
    if not callable(subject) or isinstance(subject, type) or hasattr(subject, "encode"):
        return None
    is_module = isinstance(subject, getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ()))
    try:
        parameters = signature_of(subject.forward if is_module else subject).parameters.values()
    except (TypeError, ValueError):  # written in C
        return []
    return [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def looks_like_a_processor(subject: Any) -> bool:
    """A first guess, from the signature. It is settled by calling."""
    parameters = positional(subject) or []
    required = sum(each.default is each.empty for each in parameters)
    return required in (2, 3) or any(each.name in ("scores", "logits") for each in parameters[1:3])
