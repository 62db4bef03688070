"""This module works out which numbers a schema allows, and writes regexes for their spellings.

A number can be read in two ways: as an exact decimal, and as the float to which `json.loads` rounds it. So
can the schema's own numbers. A number is allowed only if it is valid in both readings.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tokstress.offload._dialect._digits import between, either, naturals

Number = int | Decimal
Bound = tuple[Callable[[Any, Any], bool], Number]
"""A limit on a number, as a comparison and the value to compare with, such as `(operator.ge, 0)`."""

_PLACES = 24
"""The most digits that we allow after the point. `json.dumps` writes up to 20."""
_LARGEST = 10**308 - 1
"""The largest number that we allow without an exponent.

A parser that has only floats overflows soon after.
"""
_TINIEST = Fraction("5e-324")
_FROM_BELOW = (operator.ge, operator.gt)


def rounded(number: Number) -> int | float:
    return number if isinstance(number, int) else float(number)


def read(text: str) -> Number:
    """Parse a number in a schema exactly, and refuse one that is beyond the range of a float."""
    if not math.isfinite(float(text)) or Decimal(text).adjusted() < -400:
        raise ValueError(f"the number {text:.40} is beyond the range of a 64-bit float")
    return int(text) if text.lstrip("-").isdigit() else Decimal(text)


_READINGS: tuple[Callable[[Number], Any], ...] = (Fraction, rounded)


@dataclass(frozen=True)
class Numbers:
    """The combined constraints that the subschemas for one value put on a number."""

    is_integer: bool
    bounds: list[Bound]
    divisors: list[Number]
    enums: list[list[Number]]

    def may_exist(self) -> bool:
        """Return False if no number can be valid in either reading, and True if one might be."""
        return any(map(self._may_exist, _READINGS))

    def _may_exist(self, reading: Callable[[Number], Any]) -> bool:
        if self.enums:
            shared = set.intersection(*(set(map(reading, each)) for each in self.enums))
            values = [each for each in shared if not self.is_integer or each % 1 == 0]
            return any(all(holds(each, reading(edge)) for holds, edge in self.bounds) for each in values)
        lows = [(holds, reading(edge)) for holds, edge in self.bounds if holds in _FROM_BELOW]
        highs = [(holds, reading(edge)) for holds, edge in self.bounds if holds not in _FROM_BELOW]
        return all(above(high, low) and below(low, high) for above, low in lows for below, high in highs)

    def listed(self, values: list[Number]) -> list[str]:
        """Return a regex for each valid spelling of the given values."""
        spellings = (text for each in values for text in _spellings(each))
        enums = [(reading, set(map(reading, each))) for each in self.enums for reading in _READINGS]
        return [
            text.replace(".", r"\.").replace("+", r"\+")
            for text in spellings
            if self._is_valid(number := read(text))
            and all(reading(number) in each for reading, each in enums)
        ]

    def _is_valid(self, number: Number) -> bool:
        return (
            (isinstance(number, int) or not self.is_integer)
            and all(self._is_within(number, bound) for bound in self.bounds)
            and all(Fraction(number) % Fraction(each) == 0 for each in self.divisors)
            and all(divides(rounded(each), rounded(number)) for each in self.divisors)
        )

    @staticmethod
    def _is_within(number: Number, bound: Bound) -> bool:
        holds, edge = bound
        return holds(number, edge) and holds(rounded(number), rounded(edge))

    def _whole_range(self) -> tuple[int, int]:
        low, high = -_LARGEST, _LARGEST
        for holds, edge in self.bounds:
            for exact in (Fraction(edge), Fraction(rounded(edge))):
                if holds in _FROM_BELOW:
                    low = max(low, math.ceil(exact) if holds is operator.ge else math.floor(exact) + 1)
                else:
                    high = min(high, math.floor(exact) if holds is operator.le else math.ceil(exact) - 1)
        return low, high

    def decimal_range(self) -> tuple[Fraction, Fraction]:
        """Return the lowest and the highest valid float.

        Rounding keeps order, so all between them is valid.
        """
        low, high = -sys.float_info.max, sys.float_info.max
        for bound in self.bounds:
            holds, edge = bound[0], float(bound[1])
            while math.isfinite(edge) and not self._is_within(Decimal(repr(edge)), bound):
                edge = math.nextafter(edge, math.inf if holds in _FROM_BELOW else -math.inf)
            if holds in _FROM_BELOW:
                low = max(low, edge)
            else:
                high = min(high, edge)
        if low > high:
            return Fraction(1), Fraction(0)  # An empty range.
        return Fraction(repr(low)), Fraction(repr(high))

    def in_range(self) -> list[str]:
        """Return regexes that together match the numbers within the bounds."""
        regexes = [sign + naturals(low, high) for sign, low, high in by_sign(*self._whole_range())]
        if self.is_integer:
            return regexes
        start, end = self.decimal_range()
        ranges = list(by_sign(start, end, smallest=0 if start <= 0 <= end else _TINIEST))
        if start == -end:
            ranges = [("-?", Fraction(0), end)]
        return regexes + [sign + _as_floats(least, most) for sign, least, most in ranges]


def divides(divisor: float, number: float) -> bool:
    """Return whether a validator, which divides floats, would take `number` to be a multiple of `divisor`."""
    if isinstance(divisor, int):
        return number % divisor == 0
    return divisor != 0 and (number / divisor).is_integer()


def _spellings(number: Number) -> list[str]:
    plain = str(int(number)) if int(number) == number else f"{number:f}"
    return list(dict.fromkeys([plain, repr(float(number))]))


def by_sign(low: Any, high: Any, smallest: Any = 1) -> Iterator[tuple[str, Any, Any]]:
    """Split a range at zero, and yield the sign and the range of magnitudes of each non-empty part."""
    if max(low, 0) <= high:
        yield "", max(low, 0), high
    if max(-high, smallest) <= -low:
        yield "-", max(-high, smallest), -low


@functools.lru_cache(maxsize=256)
def _as_floats(low: Fraction, high: Fraction) -> str:
    below_overflow = _LARGEST + 1 - Fraction(1, 10**_PLACES)
    return either([*_with_a_point(low, min(high, below_overflow)), *_scientific(low, high)])


def _with_a_point(low: Fraction, high: Fraction) -> Iterator[str]:
    unit = 10**_PLACES
    first, last = math.ceil(low * unit), math.floor(high * unit)
    if first > last:
        return
    (start, after), (end, until) = divmod(first, unit), divmod(last, unit)

    def fractions(least: int, most: int) -> str:
        if (least, most) == (1, unit - 1):  # the usual case of "above zero", in far fewer states
            return rf"\.[0-9]{{0,{_PLACES - 1}}}[1-9]0{{0,{_PLACES}}}"
        return r"\." + between(str(least).zfill(_PLACES), str(most).zfill(_PLACES), may_stop=True)

    if start == end:
        yield f"{start}{fractions(after, until)}"
        return
    if after:
        yield f"{start}{fractions(after, unit - 1)}"
        start += 1
    if until < unit - 1:
        yield f"{end}{fractions(0, until)}"
        end -= 1
    if start <= end:
        yield naturals(start, end) + fractions(0, unit - 1)


def _scientific(low: Fraction, high: Fraction) -> Iterator[str]:
    """Yield regexes for the numbers from `low` to `high` in scientific notation. None rounds to zero."""
    low = max(low, _TINIEST)
    if low > high:
        return
    ten, below_ten = Fraction(10), 10 - Fraction(1, 10**_PLACES)
    start, end = (_decimal_exponent(each) for each in (low, high))

    def spelt(least: Fraction, most: Fraction, first: int, last: int) -> str:
        wholes = [naturals(math.ceil(least), math.floor(most))] if math.ceil(least) <= most else []
        signs = [(sign or r"\+?", naturals(a, b)) for sign, a, b in by_sign(first, last)]
        exponents = either(f"{sign}0?{digits}" for sign, digits in signs)
        return f"{either([*wholes, *_with_a_point(least, most)])}[eE]{exponents}"

    if start == end:
        yield spelt(low / ten**start, high / ten**end, start, end)
        return
    yield spelt(low / ten**start, below_ten, start, start)
    yield spelt(Fraction(1), high / ten**end, end, end)
    if end - start > 1:
        yield spelt(Fraction(1), below_ten, start + 1, end - 1)


def _decimal_exponent(number: Fraction) -> int:
    guess = len(str(number.numerator)) - len(str(number.denominator))
    return guess if number >= Fraction(10) ** guess else guess - 1
