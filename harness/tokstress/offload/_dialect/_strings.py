r"""This module writes lexemes for sets of strings, as those strings are spelt in JSON.

A character is spelt as `json.dumps` spells it, with or without `ensure_ascii`, and in no other way. So `"a"`
is never `"\u0061"`, no surrogate stands alone, and a pattern or a length can be checked on the spelling.
"""

import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tokstress.offload._dialect._characters import (
    EVERY,
    Reading,
    Spans,
    escaped,
    intersection,
    one_of,
)
from tokstress.offload._dialect._digits import HEXADECIMAL, between, either
from tokstress.offload._dialect._regex import rendered, searched

ESCAPES = 'nrbtf"\\u'
_SHORT = {"\n": "n", "\r": "r", "\b": "b", "\t": "t", "\f": "f", '"': '"', "\\": "\\"}
_PLAIN: Spans = ((0x20, 0x21), (0x23, 0x5B), (0x5D, 0x7E))
_CONTROLS: Spans = ((0x00, 0x07), (0x0B, 0x0B), (0x0E, 0x1F))
"""The control characters that have no short escape."""
_WIDE: Spans = ((0x7F, 0x10FFFF),)
_SURROGATE = re.compile("[\\ud800-\\udfff]")
_LITERAL = {code: escaped(code) for code in range(0x80)}


@dataclass(frozen=True)
class Spelling:
    """The rules for spelling JSON strings. Its methods return the source of a lexeme, quotes included."""

    escapes: str = ESCAPES
    """The letters that may follow a backslash."""
    wide_as_is: bool = True
    """Whether a character outside printable ASCII may be written as itself."""
    wide_as_escape: bool = True
    r"""Whether such a character may be written as `\uXXXX`."""

    def of_length(self, least: int, most: int | None) -> str:
        return f'/"{_character(self, EVERY)}{{{least},{"" if most is None else most}}}"/'

    def matching(self, pattern: str, reading: Reading = Reading.SURE) -> str:
        return f'/"{rendered(searched(pattern, reading), functools.partial(_character, self))}"/'

    def listed(self, texts: Iterable[str]) -> str:
        modes = [mode for mode, is_on in ((False, self.wide_as_is), (True, self.wide_as_escape)) if is_on]
        spellings = [json.dumps(text, ensure_ascii=mode) for text in texts for mode in modes]
        if _SURROGATE.search("".join(spellings)):
            raise ValueError("a key, const or enum has a lone surrogate, which is no character. Remove it")
        return f"/{either(each.translate(_LITERAL) for each in dict.fromkeys(spellings))}/"

    def unmixed(self) -> list["Spelling"]:
        """Split this spelling into spellings under each of which a text can be written in only one way."""
        as_is = Spelling(self.escapes, wide_as_escape=False)
        return [as_is, Spelling(self.escapes, wide_as_is=False)] if self.wide_as_escape else [as_is]


@functools.lru_cache(maxsize=1024)
def _character(spelling: Spelling, spans: Spans) -> str:
    as_is = intersection(spans, _PLAIN + (_WIDE if spelling.wide_as_is else ()))
    if as_is == spans and spans and spans[-1][1] < 0x7F:
        return one_of(spans)
    after_backslash = [
        escaped(ord(letter))
        for character, letter in _SHORT.items()
        if letter in spelling.escapes and any(low <= ord(character) <= high for low, high in spans)
    ]
    by_number = intersection(spans, _CONTROLS + (_WIDE if spelling.wide_as_escape else ()))
    if by_number and "u" in spelling.escapes:
        after_backslash.append("u" + either(each for span in by_number for each in _utf16(*span)))
    return either([one_of(as_is), r"\x5C" + either(after_backslash)] if after_backslash else [one_of(as_is)])


def _utf16(low: int, high: int) -> list[str]:
    r"""Return regexes for what follows `\u` in the JSON escapes of a range of characters."""

    def units(first: int, last: int) -> str:
        return between(f"{first:04x}", f"{last:04x}", HEXADECIMAL)

    def pairs(first: int, last: int, start: int, end: int) -> str:
        return rf"{units(0xD800 + first, 0xD800 + last)}\x5Cu{units(0xDC00 + start, 0xDC00 + end)}"

    if high <= 0xFFFF:
        return [units(low, high)]
    if low <= 0xFFFF:
        return [units(low, 0xFFFF), *_utf16(0x10000, high)]
    (first, start), (last, end) = divmod(low - 0x10000, 0x400), divmod(high - 0x10000, 0x400)
    if first == last or (start, end) == (0, 0x3FF):
        return [pairs(first, last, start, end)]
    inner = [pairs(first + 1, last - 1, 0, 0x3FF)] if last - first > 1 else []
    return [pairs(first, first, start, 0x3FF), *inner, pairs(last, last, 0, end)]
