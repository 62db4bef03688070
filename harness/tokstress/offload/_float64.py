"""Gives float64 scores to a processor that takes them, and float32 ones to a processor that raises on them.

Only a call can tell which it is. So its first call is an attempt, which is taken back if it fails.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from tokstress.offload._cache import Cache
from tokstress.offload._rewinding import rewinder

# By the processor and not the offload, which a server makes anew at each step.
_takes_float64: "Cache[tuple[weakref.ref[Any], bool]]" = Cache(most_entries=4096, most_bytes=1)
_lock = threading.RLock()
"""Held over every call but those known to take float64, so that rewinding undoes no other thread's step."""


def call_on_float64(processor: Any, call: Callable[[Any], Any], scores: Any) -> Any:
    """`call(scores)` runs `processor`."""
    if _known(processor):
        return call(scores)
    with _lock:
        if (takes := _known(processor)) is not None:
            return call(scores) if takes else _on_float32(call, scores)
        rewind = rewinder(processor)
        try:
            result, takes = call(scores.clone()), True
        except Exception as error:
            if not rewind():
                error.add_note(
                    "CpuOffload could not undo this call, to try again with float32. If float64 is the "
                    "cause, offload `lambda ids, scores: processor(ids, scores.float())`"
                )
                raise
            result, takes = _on_float32(call, scores), False
        with suppress(TypeError):  # it cannot be weakly referred to, so each call is an attempt
            _takes_float64.put(id(processor), (weakref.ref(processor), takes), 0)
        return result


def _known(processor: Any) -> bool | None:
    known = _takes_float64.get(id(processor))
    return known[1] if known and known[0]() is processor else None


def _on_float32(call: Callable[[Any], Any], scores: Any) -> Any:
    """A score that the processor leaves alone keeps all its digits."""
    result = call(scores.float())
    return torch.where((result == scores.float()) & (result != -torch.inf), scores, result)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
