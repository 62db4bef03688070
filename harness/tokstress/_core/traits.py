"""What a subject is called, and how exact its answers are. They hold for all that is judged or told of it."""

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
    """Results this near each other, by `distance`, are the same."""
    noise: float = 0.0
    """So are floats that differ by no more than this, however small they are."""


TRAITS = ContextVar("traits", default=Traits())  # noqa: B039 - it is frozen


@contextmanager
def in_force(traits: Traits) -> Iterator[None]:
    token = TRAITS.set(traits)
    try:
        yield
    finally:
        TRAITS.reset(token)


def distance(one: Any, other: Any) -> float:
    """Between two JSON values: the most that a float differs, as a share of the largest in its list.

    It is infinite if they differ in anything else.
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
    for each in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from floats_in(each)
