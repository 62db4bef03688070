"""Writes the regex of a range of digit strings. Numbers and `\\uXXXX` escapes are both made of these."""

import functools
from collections.abc import Iterable

from tokstress.offload._dialect._characters import NOTHING

DECIMAL, HEXADECIMAL = "0123456789", "0123456789abcdef"


def either(regexes: Iterable[str]) -> str:
    """It may be repeated or joined as it is."""
    choices = list(dict.fromkeys(regexes))
    return f"(?:{'|'.join(choices)})" if choices else NOTHING


@functools.lru_cache(maxsize=4096)
def between(low: str, high: str, digits: str = DECIMAL, *, may_stop: bool = False) -> str:
    """The strings from `low` to `high`, which have one length.

    With `may_stop`, zeros at the end may be left out, as in a fraction. The first digit is always there.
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
    """The whole numbers from `low` to `high`, with no sign and no leading zero."""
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
    """`between` nests once for each digit, and the engine's parser takes only so much of that.

    So of a very long bound only the start is compared, and other numbers that share it are left out.
    """
    kept, cut = 40, len(low) - 40
    if cut <= 0:
        return between(low, high)
    start, end = -(-int(low) // 10**cut), (int(high) + 1) // 10**cut - 1
    inner = [f"{between(str(start).zfill(kept), str(end))}[0-9]{{{cut}}}"] if start <= end else []
    ends = [each for each in (low, high) if not start <= int(each) // 10**cut <= end]
    return either(inner + ends)
