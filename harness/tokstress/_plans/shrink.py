"""This module shrinks a failing input one step at a time, for as long as the failure still shows.

Hypothesis's own shrinker is not used. It can only shrink an example that it drew whole, and the calls that
collide under stress come from different workers' sequences.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from tokstress._core import operations, values
from tokstress._core.calls import Call
from tokstress._core.errors import OutOfBudget

T = TypeVar("T")

_TRIES = 80
"""The most candidates that one search tries, for each unit of effort."""
_SECONDS = 3.0
"""The longest that one search takes, for each unit of effort."""


def smallest(start: T, smaller: Callable[[T], Iterator[T]], shows: Callable[[T], bool], effort: int = 1) -> T:
    """Return the smallest failing value that a greedy search from `start` finds.

    `smaller` yields the candidates that are one step smaller than a value. `shows` says whether a candidate
    still fails.
    """
    best, end, most = start, time.monotonic() + _SECONDS * effort, _TRIES * effort
    tried: set[T] = set()
    candidates = smaller(best)
    with suppress(OutOfBudget):
        while True:
            candidate = next(candidates, None)
            if not candidate or len(tried) >= most or time.monotonic() >= end:
                break
            if candidate not in tried and candidate != best:
                tried.add(candidate)
                if shows(candidate):
                    best, candidates = candidate, smaller(candidate)
    return best


def fewer(calls: tuple[Call, ...]) -> Iterator[tuple[Call, ...]]:
    """Yield the sequence with some calls left out. The last call always stays, since that call goes wrong."""
    if len(calls) > 2:
        yield calls[-2:]
    yield tuple(call for call in calls if call.method == calls[-1].method)
    yield from ((*each, calls[-1]) for each in without_runs(calls[:-1]))


def without_runs(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    """Yield the items with a slice left out: first everything, then each half, down to each single item."""
    size = len(items)
    while size:
        for start in range(0, len(items), size):
            yield items[:start] + items[start + size :]
        size //= 2


def fewer_options(call: Call) -> Iterator[Call]:
    return operations.of(call).simpler(call)


def shorter_inputs(call: Call) -> Iterator[Call]:
    for index, argument in enumerate(call.args):
        for value in _shorter(argument):
            yield replace(call, args=(*call.args[:index], value, *call.args[index + 1 :]))
    for name, option in call.options.items():
        if name.startswith("text"):
            for value in _shorter(option):
                yield replace(call, options={**call.options, name: value})


def _shorter(value: Any) -> Iterator[Any]:
    if values.is_packed(value):
        return
    if isinstance(value, dict):
        for key in (each for each in value if each != "role"):
            yield from ({**value, key: each} for each in _shorter(value[key]))
    if not isinstance(value, str | list):
        return
    size = len(value)
    if size > 1:
        yield from (value[:length] for length in (1, size // 16, size // 2) if length)
        yield value[size // 2 :]
        if size > 3:
            yield value[: size * 3 // 4]
    if isinstance(value, list) and size <= 2:
        for index, item in enumerate(value):
            yield from ([*value[:index], each, *value[index + 1 :]] for each in _shorter(item))
