"""Takes back what a failed call did to a processor, so that the step can be tried again.

The attributes and closures of the processor and of those that it wraps are put back, with the containers in
them. Other objects may be in use elsewhere, so they are only watched. Globals, and what native code keeps,
are out of sight.
"""

import gc
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from tokstress.wrappers._proxy import pool_of

_CONTAINERS = (list, dict, set, deque, CellType)
_FIXED = (type, ModuleType, BuiltinFunctionType, str, bytes, int, float, type(None))
_MOST_COPIED = 2**20
"""A larger tensor is weights."""


def rewinder(processor: Any) -> Callable[[], bool]:
    """The result puts the processor back as it is now. It says False if something else has changed too."""
    try:
        return _rewinder(processor)
    except Exception:  # it holds something that cannot be looked into, which must not fail a sound call
        return lambda: False


def _rewinder(processor: Any) -> Callable[[], bool]:
    own: list[Any] = [processor]
    others: list[Any] = []
    saved, watched, seen = [], [], set()
    while own or others:
        is_own, each = bool(own), (own or others).pop()
        # A pool keeps its own order, whoever calls it.
        if id(each) in seen or isinstance(each, _FIXED) or pool_of(each):
            continue
        seen.add(id(each))
        if isinstance(each, torch.Tensor | np.ndarray):
            if is_own and np.prod(each.shape) <= _MOST_COPIED and getattr(each, "is_cpu", True):
                saved.append((each, each.copy() if isinstance(each, np.ndarray) else each.detach().clone()))
        elif is_own and isinstance(each, _CONTAINERS):
            own += _held(each)
            saved.append((each, _held(each)))
        else:
            (own if is_own and (callable(each) or isinstance(each, tuple)) else others).extend(_held(each))
            watched.append((each, _held(each), _position(each)))

    def rewind() -> bool:
        for each, before in saved:
            _put_back(each, before)
        return all(_holds(each, held) and _position(each) == position for each, held, position in watched)

    return rewind


def _held(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*itertools.chain.from_iterable(list(value.items()))]
    if isinstance(value, list | set | deque):
        return list(value)
    if isinstance(value, FunctionType):
        return [vars(value), value.__closure__, value.__defaults__]
    attributes = getattr(value, "__dict__", None)
    if not isinstance(attributes, dict):
        return gc.get_referents(value)
    # The rest are slots, or what a method or a partial is bound to. Python 3.13 lists attributes here too.
    listed = set(map(id, [attributes, *attributes.values()]))
    return [attributes, *(each for each in gc.get_referents(value) if id(each) not in listed)]


def _holds(value: Any, before: list[Any]) -> bool:
    return len(now := _held(value)) == len(before) and all(map(operator.is_, now, before))


def _position(value: Any) -> Any:
    if isinstance(value, itertools.count):
        return repr(value)
    return operator.length_hint(value) if isinstance(value, Iterator) else None


def _put_back(value: Any, before: Any) -> None:
    if isinstance(value, torch.Tensor | np.ndarray):
        if value.shape == before.shape and (changed := value != before).any():
            (value if isinstance(value, np.ndarray) else value.data)[changed] = before[changed]
    elif _holds(value, before):
        return
    elif isinstance(value, CellType):
        value.cell_contents = before[0] if before else None
    else:
        value.clear()
        if isinstance(value, dict):
            for key, each in zip(before[::2], before[1::2], strict=True):
                value[key] = each
        else:
            (value.update if isinstance(value, set) else value.extend)(before)
