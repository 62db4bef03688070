"""These functions write regexes for ranges of digit strings, as in numbers and `\\uXXXX` escapes."""

import functools
from collections.abc import Iterable

from tokstress.offload._dialect._characters import NOTHING

DECIMAL, HEXADECIMAL = "0123456789", "0123456789abcdef"


def either(regexes: Iterable[str]) -> str:
    """Return a regex that matches any of the given ones, in a group so that it can be repeated or joined."""
    choices = list(dict.fromkeys(regexes))
    return f"(?:{'|'.join(choices)})" if choices else NOTHING


@functools.lru_cache(maxsize=4096)
def between(low: str, high: str, digits: str = DECIMAL, *, may_stop: bool = False) -> str:
    """Return a regex for the digit strings from `low` to `high`, which must have the same length.

    With `may_stop`, trailing zeros may be left out, as in a fraction. The first digit is always required.
    """
    if not low:
        return ""
    any_digit, rest = "[0-9]" if digits == DECIMAL else "[0-9a-f]", len(low) - 1
    if low.strip("0") == "" and high.strip(digits[-1]) == "":
        return f"{any_digit}{{{1 if may_stop else len(low)},{len(low)}}}"
    if may_stop and low == high and low.strip("0") == "":
        return f"0{{1,{len(low)}}}"

    def then(first: str, start: str, end: str) -> str:
        tail = between(start, end, digits, may_stop=may_stop)
        return f"{first}(?:{tail})?" if may_stop and tail and start.strip("0") == "" else first + tail

    if low[0] == high[0]:
        return then(low[0], low[1:], high[1:])
    zeros, nines = "0" * rest, digits[-1] * rest
    inner, choices = digits[digits.index(low[0]) : digits.index(high[0]) + 1], []
    if low[1:] != zeros:
        inner = inner[1:]
        choices.append(then(low[0], low[1:], nines))
    if high[1:] != nines:
        inner = inner[:-1]
        choices.append(then(high[0], zeros, high[1:]))
    if inner:
        choices.append(then(f"[{inner}]", zeros, nines))
    return either(choices)


def naturals(low: int, high: int) -> str:
    """Return a regex for the whole numbers from `low` to `high`, with no sign and no leading zero."""
    if low > high:
        return NOTHING
    start, end = str(low), str(high)
    if len(start) == len(end):
        return _of_one_length(start, end)
    choices = [_of_one_length(start, "9" * len(start)), _of_one_length("1".ljust(len(end), "0"), end)]
    if len(end) - len(start) > 1:
        choices.append(f"[1-9][0-9]{{{len(start)},{len(end) - 2}}}")
    return either(choices)


def _of_one_length(low: str, high: str) -> str:
    """Return a regex for the numbers from `low` to `high`, which have the same number of digits.

    `between` nests once for each digit, and the engine's parser limits nesting. So only the first 40 digits
    of a longer bound are compared, and other numbers that share those digits with the bound may be left out.
    """
    kept, cut = 40, len(low) - 40
    if cut <= 0:
        return between(low, high)
    start, end = -(-int(low) // 10**cut), (int(high) + 1) // 10**cut - 1
    inner = [f"{between(str(start).zfill(kept), str(end))}[0-9]{{{cut}}}"] if start <= end else []
    ends = [each for each in (low, high) if not start <= int(each) // 10**cut <= end]
    return either(inner + ends)
