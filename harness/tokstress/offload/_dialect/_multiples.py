"""This module writes the grammar for numbers under `multipleOf`.

A float holds 0.01 only roughly, so 0.07 / 0.01 is not whole, and validators reject 0.07. Such a multiple is
banned like any other invalid number, with a warning, because the schema's author will not expect that.
"""

import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import count, pairwise

from tokstress.offload._dialect._digits import either, naturals
from tokstress.offload._dialect._numbers import Numbers, by_sign, divides, rounded
from tokstress.offload._dialect._rules import Rules, Symbol

_MOST_LISTED = 10_001
_MOST_ENDINGS = 1000
_MOST_REMAINDERS = 400
"""The largest divisor, in units of its last digit, that we leave to the engine's own `multipleOf`.

The engine searches every remainder for each digit, and with many more it runs out of fuel in the middle of a
text.
"""


def multiples(numbers: Numbers, rules: Rules) -> list[list[Symbol]]:
    """Return the grammar's choices for the valid multiples. They have at most 15 digits, to fit a float."""
    divisors = [*map(Fraction, numbers.divisors), *([Fraction(1)] if numbers.is_integer else [])]
    step = Fraction(math.lcm(*(e.numerator for e in divisors)), math.gcd(*(e.denominator for e in divisors)))
    (start, end), largest = numbers.decimal_range(), Fraction(10**15 - 1, 10 ** _decimal_places(step))
    low, high = math.ceil(max(start, -largest) / step), math.floor(min(end, largest) / step)
    keyword = f"multipleOf {' with '.join(map(str, numbers.divisors))}"
    is_exact = all(Fraction(rounded(each)) == each for each in numbers.divisors)
    unit = next((10**power for power in range(16) if 10**power % step == 0), None)

    if unit and unit / step <= _MOST_ENDINGS:
        regexes = [
            sign + regex
            for sign, first, last in by_sign(low, high)
            for regex in _by_their_endings(numbers, step, unit, range(first, last + 1), is_exact=is_exact)
        ]
    elif is_exact and step * 10 ** _decimal_places(step) <= _MOST_REMAINDERS:
        return list(_by_their_remainders(numbers, rules, step, low, high))
    elif high - low < _MOST_LISTED:
        regexes = numbers.listed([_decimal(each * step) for each in range(low, high + 1)])
    else:
        raise ValueError(
            f"{keyword} can be kept to only by listing the values. Give a minimum and a maximum that leave "
            f"at most {_MOST_LISTED:,} of them, or count in whole units"
        )
    for value in (each * step for each in range(max(low, min(0, high - 100)), high + 1)[:_MOST_ENDINGS]):
        if not is_exact and not all(divides(rounded(each), float(value)) for each in numbers.divisors):
            warnings.warn(
                f"{keyword} is inexact as a float, so validators reject some multiples, such as "
                f"{_decimal(value)}, and Guided bans them. Count in whole units to allow all",
                stacklevel=1,
            )
            break
    return [[rules.lexeme(f"/{either(regexes)}/")]] if regexes else []


def _by_their_endings(
    numbers: Numbers, step: Fraction, unit: int, counts: range, *, is_exact: bool
) -> Iterator[str]:
    """Yield regexes for the multiples of a `step` that divides `unit`, which is a power of ten.

    Such a multiple is a whole number of units, followed by one of a few endings. The numbers of units are
    taken in runs, each with the endings that are valid at both of its ends. Within a run, neither a value nor
    its quotient passes a power of two. So an ending is always rounded in the same way, the quotient's error
    is linear, and what is valid at both ends is valid in between.
    """
    per_unit = int(unit / step)
    start, end = counts[0] // per_unit, counts[-1] // per_unit
    edges = [0, start, end]
    if not is_exact:
        edges += [2**n * Fraction(each) // unit for each in (1, *numbers.divisors) for n in range(64)]
    if not is_exact and per_unit <= 100:  # short runs lose fewer values, and make a longer regex
        edges += [2**n * eighths // 8 for n in range(17) for eighths in range(8, 16)]
    cuts = {cut for each in edges for cut in (each, each + 1) if start <= cut <= end + 1}
    divisors = list(map(rounded, numbers.divisors))
    # Adding one unit and then dropping its "1" gives each ending its leading zeros.
    endings = [f"{_decimal(unit + each * step):f}"[1:] for each in range(per_unit)]
    for low, stop in pairwise(sorted(cuts)):
        valid = list(range(per_unit))
        for offset in {low * per_unit, (stop - 1) * per_unit}:
            valid = [each for each in valid if offset + each in counts]
            for divisor in divisors:
                valid = [each for each in valid if divides(divisor, (offset + each) * unit / per_unit)]
        if valid and low == 0:
            yield _any_of([f"{_decimal(each * step):f}" for each in valid], numbers.is_integer)
        elif valid:
            yield naturals(low, stop - 1) + _any_of([endings[each] for each in valid], numbers.is_integer)


def _any_of(endings: list[str], is_integer: bool) -> str:
    """Return a regex for any of the endings, allowing spare trailing zeros after the point.

    Fractions that differ only in their last digit are grouped, to keep the regex short.
    """
    wholes = [each if is_integer else rf"{each}(?:\.00?)?" for each in endings if "." not in each]
    last_digits: dict[str, str] = defaultdict(str)
    for each in endings:
        if "." in each:
            last_digits[re.escape(each[:-1])] += each[-1]
    return either([*wholes, *(f"{start}[{digits}]0?" for start, digits in last_digits.items())])


def _by_their_remainders(
    numbers: Numbers, rules: Rules, step: Fraction, low: int, high: int
) -> Iterator[list[Symbol]]:
    """Yield choices that use the engine's own `multipleOf`, since no short regex says "divisible by 7"."""
    is_whole = step.denominator == 1
    convert = int if is_whole else float
    for sign, first, last in by_sign(low, high):
        schema = {
            "type": "integer" if is_whole else "number",
            "multipleOf": convert(step),
            "minimum": convert(first * step),
            "maximum": convert(last * step),
            "x-guidance": {"whitespace_flexible": False},
        }
        # We write the sign ourselves, because before llguidance 1.8 its `multipleOf` knows no sign.
        symbols: list[Symbol] = [rules.lexeme('"-"')] if sign else []
        symbols.append(rules.embedded(f"%json {json.dumps(schema)}"))
        yield symbols
        if is_whole and not numbers.is_integer:
            yield [*symbols, rules.lexeme('".0"')]


def _decimal_places(number: Fraction) -> int:
    return next(each for each in count() if number * 10**each % 1 == 0)


def _decimal(number: Fraction) -> Decimal:
    return Decimal(f"{number * 10 ** _decimal_places(number)}e-{_decimal_places(number)}")
