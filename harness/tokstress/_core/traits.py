"""A subject's name in findings, and how closely its floating-point results must match.

Both are kept in a context variable, since all the code that compares or prints results needs them.
"""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Traits:
    name: str = "tok"
    tolerance: float = 0.0
    """Two results count as equal if their `distance` is at most this."""
    noise: float = 0.0
    """Two floats count as equal if they differ by at most this, however small they are."""


TRAITS = ContextVar("traits", default=Traits())  # noqa: B039 - it is frozen


@contextmanager
def in_force(traits: Traits) -> Iterator[None]:
    """Make these the current traits for the duration of a `with` block."""
    token = TRAITS.set(traits)
    try:
        yield
    finally:
        TRAITS.reset(token)


def distance(one: Any, other: Any) -> float:
    """Return the largest relative difference between the floats of two JSON values.

    A difference is relative to the largest float in the same list. The distance is infinite if the values
    differ in anything but floats.
    """
    if type(one) is not type(other):
        return math.inf
    if type(one) is float:
        one, other = [one], [other]
    if type(one) is dict and one.keys() == other.keys():
        return max((distance(one[key], other[key]) for key in one), default=0.0)
    if type(one) is not list or len(one) != len(other) or one == other:
        return 0.0 if one == other else math.inf
    if {*map(type, one), *map(type, other)} != {float}:
        return max(map(distance, one, other))
    largest: float = max(map(abs, (*one, *other)))
    gap = max(map(math.fabs, map(operator.sub, one, other)))
    return gap / largest if gap > TRAITS.get().noise else 0.0


def floats_in(value: Any) -> Iterator[float]:
    if type(value) is float:
        yield value
    elif type(value) is dict:
        for each in value.values():
            yield from floats_in(each)
    elif type(value) is list:
        for each in value:
            yield from floats_in(each)
