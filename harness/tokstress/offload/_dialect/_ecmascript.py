"""This module handles the syntax in which ECMA-262, the dialect of a schema's patterns, differs from `re`."""

import functools
import re
import unicodedata
from importlib import import_module

from tokstress.offload._dialect._characters import (
    Reading,
    Spans,
    complement,
    escaped,
    every_character,
    intersection,
    members,
    union,
)

_ESCAPE = r"\\[pP]\{[^}]*\}|\\[pP]\w|\\[xu]\{[0-9A-Fa-f]{1,6}\}|\\c[A-Za-z]|\\."
_CLASS = r"\[(?:\\.|[^\]\\])*\]"
_SURROGATE_PAIR = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]"


def check_alike(pattern: str) -> None:
    """Raise `ValueError` if the pattern has syntax that both dialects accept, but with different meanings."""
    for found in re.findall(rf"(?s)\\.|{_CLASS}", pattern):
        if found in ("[]", "[^]"):
            raise ValueError(
                rf"Python and ECMA-262 read {found} differently. Write \] for a bracket, [\s\S] for anything"
            )
    if re.search(_SURROGATE_PAIR, pattern):
        raise ValueError("Python and ECMA-262 read a surrogate pair differently. Write the character itself")


def in_pythons_syntax(pattern: str, reading: Reading) -> str:
    r"""Translate into the syntax of `re` a pattern with `\p{L}`, `(?<name>...)`, `\u{1F600}` or `[\w-.]`."""
    is_wide = reading is Reading.POSSIBLE

    def rewritten(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("["):
            return _class(text, is_wide=is_wide != text.startswith("[^"))
        if text.startswith("("):
            return "(?:"
        return _class(f"[{text}]", is_wide=is_wide) if text[1] in "pP" else _escape(text)

    return re.sub(rf"(?s){_ESCAPE}|{_CLASS}|\(\?<\w+>", rewritten, pattern)


def _class(text: str, *, is_wide: bool) -> str:
    """Translate one character class into the syntax of `re`.

    Validators know different versions of Unicode. So characters that Python's version has not assigned match
    every property if `is_wide`, and otherwise match none.
    """

    def rewritten(found: re.Match[str]) -> str:
        escape, hyphen = (found[1], r"\-") if found[1] else (found[0], "")
        if escape[1] not in "pP":
            return _escape(escape) + hyphen
        spans, new = _with_property(escape), _unassigned()
        return members(union(spans + new) if is_wide else intersection(spans, complement(new))) + hyphen

    return re.sub(rf"(?s)(\\[dwsDWS]|\\[pP]\{{[^}}]*\}})-|{_ESCAPE}", rewritten, text)


def _escape(text: str) -> str:
    if text[1] in "xu" and len(text) > 2:
        return f"\\U{int(text[3:-1], 16):08X}"
    if text[1] == "c" and len(text) > 2:
        return escaped(ord(text[2]) % 32)
    return r"\Z" if text == r"\z" else text


@functools.lru_cache(maxsize=64)
def _with_property(escape: str) -> Spans:
    regex = import_module("regex")  # it knows Unicode's properties, and has no types
    try:
        runs = regex.finditer(f"{escape}+", every_character())
    except regex.error:
        runs = ()
    spans = tuple((run.start(), run.end() - 1) for run in runs)
    if len(escape) == 2 or not intersection(spans, complement(_unassigned())):
        raise ValueError(f"{escape} is no Unicode property that a known character has")
    return spans


@functools.cache
def _unassigned() -> Spans:
    """Return the code points that Python's version of Unicode has not assigned."""
    flags = bytes(category == "Cn" for category in map(unicodedata.category, every_character()))
    return tuple((run.start(), run.end() - 1) for run in re.finditer(b"\x01+", flags))
