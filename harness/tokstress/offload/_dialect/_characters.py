r"""Lists the characters that one item of a regex matches, so that the engine has nothing to interpret.

`re` itself is asked, about every character. `\d`, `\w` and `\s` have two readings, because nobody who writes
`\d{4}` wants Tamil digits, though `re` takes them. A character is listed only if both readings allow it.
"""

import functools
import re
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ASCII = {"d": "0-9", "w": "0-9A-Z_a-z", "s": r"\t-\r\x20"}
# JSON Schema takes its regexes from ECMAScript, where `\s` alone goes beyond ASCII.
ECMASCRIPT = ASCII | {"s": r"\t-\r\x20\xA0\u1680\u2000-\u200A\u2028\u2029\u202F\u205F\u3000"}
SURROGATES = range(0xD800, 0xE000)
_NOTHING = r"[^\x00-\U0010FFFF]"


class Characters(NamedTuple):
    """What stands between `[` and `]`."""

    ranges: tuple[tuple[int, int], ...] = ()
    shorthands: str = ""
    """Such as "dW"."""
    is_negated: bool = False
    flags: int = 0
    """With neither `re.ASCII` nor `re.UNICODE`, the shorthands have both readings."""

    def for_re(self) -> str:
        shorthands = "".join(f"\\{each}" for each in self.shorthands)
        flags = "a" * bool(self.flags & re.ASCII) + "i" * bool(self.flags & re.IGNORECASE)
        return f"(?{flags}:[{'^' * self.is_negated}{_spans(self.ranges)}{shorthands}])"

    def for_engine(self, narrow: dict[str, str]) -> str:
        return _listed(self, tuple(narrow[each.lower()] for each in self.shorthands))


def escaped(code: int) -> str:
    """Both dialects read this alike, and no grammar's own syntax is in it."""
    if code < 0x80 and chr(code).isalnum():
        return chr(code)
    return f"\\x{code:02X}" if code < 0x100 else f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"


def overlap(some: frozenset[Characters], others: frozenset[Characters]) -> bool:
    """Whether `re` takes any character for both."""
    if not some or not others:
        return False
    one, other = (np.logical_or.reduce([_matched(c.for_re()) for c in each]) for each in (some, others))
    return bool((one & other).any())


@functools.lru_cache(maxsize=1024)
def _listed(item: Characters, narrow: tuple[str, ...]) -> str:
    has_two_readings = not item.flags & (re.ASCII | re.UNICODE)
    # Asking takes milliseconds, and most items need none.
    is_narrow = has_two_readings and item.shorthands.islower() and not item.is_negated
    is_plain = not item.flags & re.IGNORECASE and (is_narrow or not item.shorthands)
    if is_plain and not any(end in SURROGATES for span in item.ranges for end in span):
        return f"[{'^' * item.is_negated}{_spans(item.ranges)}{''.join(narrow)}]"
    found = _matched(item.for_re())
    if has_two_readings and item.shorthands:
        parts = [f"[{'^' * s.isupper()}{spans}]" for s, spans in zip(item.shorthands, narrow, strict=True)]
        parts += [Characters(item.ranges, flags=item.flags).for_re()] if item.ranges else []
        found &= np.logical_or.reduce([_matched(each) for each in parts]) ^ item.is_negated
    found[SURROGATES.start : SURROGATES.stop] = False  # UTF-8 has none
    edges = np.flatnonzero(np.diff(found, prepend=False, append=False)).reshape(-1, 2).tolist()
    return f"[{_spans(tuple((start, stop - 1) for start, stop in edges))}]" if edges else _NOTHING


def _spans(ranges: tuple[tuple[int, int], ...]) -> str:
    return "".join(escaped(low) + f"-{escaped(high)}" * (high > low) for low, high in ranges)


def _matched(pattern: str) -> NDArray[np.bool_]:
    every = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    found = np.zeros(len(every), dtype=bool)
    for run in re.finditer(f"{pattern}+", every):
        found[run.start() : run.end()] = True
    return found
