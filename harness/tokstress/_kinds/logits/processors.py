"""Recognises a logits processor, and builds a new processor for each request."""

import sys
import time
from typing import Any

from tokstress._signatures import positional
from tokstress._subjects import building
from tokstress._tracing import state

LOGITS = "logits-processor"
spares: list[Any] = []
"""Processors built before forking. Most forks need only one, and a factory may be slow."""
is_slow = False
_SLOW_FACTORY_SECONDS = 0.005


def new_processor() -> Any:
    try:
        return spares.pop()
    except IndexError:
        pass
    factory = state.factory
    assert factory is not None
    trace = sys.gettrace()
    if is_slow:  # tracing a slow factory would give millions of lines to pause at
        sys.settrace(None)
    try:
        strategy = building.strategy_in_use
        return strategy(factory()) if strategy else factory()
    finally:
        if is_slow:
            sys.settrace(trace)


def stock() -> None:
    """Build a spare processor, and note whether the factory is slow."""
    global is_slow
    started = time.thread_time()
    spares.append(new_processor())
    is_slow = time.thread_time() - started > _SLOW_FACTORY_SECONDS


def looks_like_a_processor(subject: Any) -> bool:
    """Guess from its signature whether the subject is a logits processor. Calling it decides later."""
    parameters = positional(subject) or []
    required = sum(each.default is each.empty for each in parameters)
    return required in (2, 3) or any(each.name in ("scores", "logits") for each in parameters[1:3])
