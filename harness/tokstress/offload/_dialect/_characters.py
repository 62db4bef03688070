r"""This module lists the characters that one item of a regex matches, leaving the engine nothing to decide.

`\d`, `\w` and `\s` have two readings. One is that of `re`. The other is ECMA-262's in a schema, and ASCII in
a plain regex, because nobody who writes `\d{4}` wants Tamil digits.
"""

import functools
import re
import sys
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

Spans = tuple[tuple[int, int], ...]
"""A set of characters, as ranges of code points with both ends included."""

SURROGATES = range(0xD800, 0xE000)
EVERY: Spans = ((0, SURROGATES.start - 1), (SURROGATES.stop, sys.maxunicode))
"""Every character that UTF-8 can encode, which leaves out the surrogates."""
NOTHING = r"[^\x00-\U0010FFFF]"
_ASCII: dict[str, Spans] = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": ((0x09, 0x0D), (0x20, 0x20)),
}
_WIDE_SPACES = (0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF)
_ECMASCRIPT = _ASCII | {"s": _ASCII["s"] + tuple((each, each) for each in _WIDE_SPACES)}
_TURKISH_I: Spans = ((0x130, 0x131),)
"""The Turkish dotted and dotless i. When case is ignored, `re` matches them to `i`, and ECMA-262 does not."""


class Reading(Enum):
    """The rule for a character on which two regex dialects disagree."""

    PLAIN = auto()
    """For a plain regex: a character must match both with and without `re.ASCII`."""
    SURE = auto()
    """For a schema's pattern: a character must match under both `re` and ECMA-262."""
    POSSIBLE = auto()
    """For a schema's pattern: a character may match under either `re` or ECMA-262."""


class Characters(NamedTuple):
    """A parsed character class: what stands between `[` and `]` in a regex."""

    ranges: Spans = ()
    shorthands: str = ""
    r"""The letters of the class's shorthands, such as "dW" for `\d` and `\W`."""
    is_negated: bool = False
    flags: int = 0
    """The flags of `re`.

    Without `re.ASCII` or `re.UNICODE`, the `Reading` decides what a shorthand matches.
    """


def union(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return tuple(merged)


def complement(spans: Spans) -> Spans:
    edges = [-1, *(edge for span in union(spans) for edge in span), sys.maxunicode + 1]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return tuple((before + 1, after - 1) for before, after in gaps if after - before > 1)


def intersection(some: Spans, others: Spans) -> Spans:
    return complement(complement(some) + complement(others))


def escaped(code: int) -> str:
    """Return one character as a regex that `re` and the engine read alike, and that a grammar can embed."""
    if code < 0x80 and chr(code).isalnum():
        return chr(code)
    if code < 0x100:
        return f"\\x{code:02X}"
    return f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"


def members(spans: Spans) -> str:
    """Return the text that lists these characters between `[` and `]` in a regex."""
    return "".join(escaped(low) + (f"-{escaped(high)}" if high > low else "") for low, high in spans)


def one_of(spans: Spans) -> str:
    """Return a regex that matches any one of these characters."""
    if len(spans) == 1 and spans[0][0] == spans[0][1]:
        return escaped(spans[0][0])
    return f"[{members(spans)}]" if spans else NOTHING


def overlap(some: frozenset[Characters], others: frozenset[Characters]) -> bool:
    """Return whether some character belongs to both sets of classes, under any reading."""
    if not some or not others:
        return False
    one, other = (union(s for c in each for s in listed(c, Reading.POSSIBLE)) for each in (some, others))
    return bool(intersection(one, other))


@functools.lru_cache(maxsize=1024)
def listed(item: Characters, reading: Reading) -> Spans:
    """Return the characters that a class matches under this reading."""
    if item.flags & (re.ASCII | re.UNICODE):
        return intersection(_matched(item), EVERY)
    other = _in_the_other_reading(item, reading)
    if reading is Reading.POSSIBLE:
        return intersection(other + _matched(item), EVERY)
    is_narrower = not item.is_negated and set(item.shorthands) <= set("dw")
    return intersection(other if is_narrower else intersection(other, _matched(item)), EVERY)


def _in_the_other_reading(item: Characters, reading: Reading) -> Spans:
    found = _matched(item._replace(shorthands="", is_negated=False))
    if reading is not Reading.PLAIN and item.flags & re.IGNORECASE:
        found = intersection(found, complement(_TURKISH_I)) + item.ranges
    for letter in item.shorthands:
        spans = (_ASCII if reading is Reading.PLAIN else _ECMASCRIPT)[letter.lower()]
        found += complement(spans) if letter.isupper() else spans
    return complement(found) if item.is_negated else found


def _matched(item: Characters) -> Spans:
    """Return the characters that `re` matches with this class.

    Asking `re` itself takes milliseconds, so that is done only for shorthands and when case is ignored.
    """
    mode = "a" if item.flags & re.ASCII else "u"
    if item.flags & re.IGNORECASE and (item.ranges or item.shorthands):
        shorthands = "".join(f"\\{each}" for each in item.shorthands)
        negation = "^" if item.is_negated else ""
        return _found_by_re(f"(?{mode}i:[{negation}{members(item.ranges)}{shorthands}])")
    spans = item.ranges + tuple(s for each in item.shorthands for s in _found_by_re(f"(?{mode}:\\{each})"))
    return complement(spans) if item.is_negated else union(spans)


@functools.lru_cache(maxsize=256)
def _found_by_re(pattern: str) -> Spans:
    return tuple((run.start(), run.end() - 1) for run in re.finditer(f"{pattern}+", every_character()))


def every_character() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
