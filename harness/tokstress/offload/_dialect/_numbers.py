"""Keeps the engine to the numbers of a schema, which it holds as 64-bit floats and 32-bit divisors.

It reads some floats a bit off, and rounds long integers. So it is asked about each number that is not short.
"""

import json
import math
import operator
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tokstress.offload._grammar import accepts

BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_SIDES = (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1))
_LARGEST = 2**63 - 1
"""It stands in for any larger integer."""
_FATAL = -(2**63) + 512
"""From here down an integer becomes one that the engine cannot negate, and the process crashes."""


class _Rounded(float):
    """Written in the schema with more digits than a float has."""

    written: str


def read_float(text: str) -> float:
    number = float(text)
    if Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
        return number
    rounded = _Rounded(text)
    rounded.written = text
    return rounded


def numbers_at(schema: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: schema[key] for key in keys if _is_number(schema.get(key))}


def settle_flags(schema: dict[str, Any]) -> None:
    """The engine loses draft 4's `"exclusiveMinimum": true` if `$ref` or the like parts it from its bound."""
    for inclusive, exclusive, _ in _SIDES:
        if schema.get(exclusive) is True and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)


def exclude_whole_bounds(schema: dict[str, Any], bounds: Iterable[float]) -> None:
    """The engine lets a whole exclusive bound through if the range ends before the next whole number."""
    for inclusive, exclusive, sign in _SIDES:
        edge: Any = schema.get(exclusive)
        if _is_number(edge) and edge % 1 == 0 and abs(edge) < 2**53:
            gaps = [gap for each in bounds if abs(each) < 2**53 and 0 < (gap := sign * (each - edge)) < 1]
            if gaps:
                inside = edge + sign * max(min(gaps) * 1e-15, 4 * math.ulp(edge))
                if not _is_number(schema.get(inclusive)) or sign * (inside - schema[inclusive]) > 0:
                    schema[inclusive] = inside


def check_constants(value: Any, *, meets_integer: bool) -> None:
    for number in _long(value):
        _check(number, {"const": number}, [number])
        if meets_integer and number % 1 == 0:
            _check(number, {"const": number, "type": "integer"}, [number])


def check_bounds(schema: dict[str, Any], kind: str) -> None:
    bounds = numbers_at(schema, BOUNDS)
    for number in sorted(_long(bounds)):  # the lowest first, so that one that is fatal is in no question
        if number % 1:
            check_constants(number, meets_integer=False)
            continue
        near = [int(number) + step for step in (-1, 0, 1)] + [_LARGEST] * (number > _LARGEST)
        valid = [each for each in near if all(BOUNDS[key](each, bounds[key]) for key in bounds)]
        _check(number, {**bounds, "type": kind}, valid, set(near) - set(valid))


def check_divisors(divisors: list[float]) -> None:
    """All of these may apply to one number. The engine multiplies them, and lets the product overflow."""
    written = [getattr(each, "written", repr(each)) for each in divisors]
    exact = [abs(Fraction(each)) for each in written if Fraction(each)]
    places, common, largest = 1, 1, 0
    while any(each * places % 1 for each in exact):
        places *= 10
    for each in exact:
        largest = max(largest, common * int(each * places))
        common = math.lcm(common, int(each * places))
    if common > 1 and max(largest, 10 * (common + places)) >= 2**32:
        raise ValueError(f"multipleOf {' with '.join(written)} has too many digits for the engine")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _long(value: Any) -> Iterator[Any]:
    """The numbers in a JSON value, but for those that a float always holds and is always read right from."""
    if isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _long(each)
    elif isinstance(value, _Rounded) or (_is_number(value) and (len(t := repr(value)) > 15 or "e" in t)):
        yield value


def _check(number: Any, schema: dict[str, Any], valid: Iterable[Any], invalid: Iterable[int] = ()) -> None:
    def is_taken(each: Any) -> bool:
        digits = str(int(each)) if each % 1 == 0 else f"{Decimal(repr(each)):f}"
        return accepts(f"%json {json.dumps(schema)}", digits)

    is_integer = schema.get("type") == "integer" or (isinstance(number, int) and number >= -(2**63))
    is_lost = isinstance(number, _Rounded) or (is_integer and number <= _FATAL)
    if is_lost or not all(map(is_taken, valid)) or any(map(is_taken, invalid)):
        raise ValueError(
            f"the engine cannot hold the number {getattr(number, 'written', number)} exactly. "
            "Use at most 15 digits, or a string"
        )
