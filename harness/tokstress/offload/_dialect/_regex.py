"""This module translates a pattern of Python's `re` for the engine, whose dialect is Rust's.

The two dialects differ in many small ways, so `re`'s own parser reads the pattern. The result has no flags,
comments, shorthands or anchors: only listed characters, choices and repeats, which mean the same in both.
"""

import functools
import re
from collections.abc import Callable, Iterable
from enum import Enum, auto
from importlib import import_module
from typing import Any, NamedTuple

from tokstress.offload._dialect._characters import (
    EVERY,
    SURROGATES,
    Characters,
    Reading,
    Spans,
    listed,
    one_of,
    overlap,
)
from tokstress.offload._dialect._ecmascript import check_alike, in_pythons_syntax
from tokstress.offload._grammar import compiles, rule_of

Pieces = tuple[str | Spans, ...]
"""A regex as pieces of syntax and sets of characters, kept apart so that JSON can escape the characters."""

_parser = import_module("re._parser")  # it has no public name and no types

_SHORTHANDS = {
    f"CATEGORY_{negation}{name}": letter.upper() if negation else letter
    for name, letter in (("DIGIT", "d"), ("WORD", "w"), ("SPACE", "s"))
    for negation in ("", "NOT_")
}
_STARTS, _ENDS = ("AT_BEGINNING", "AT_BEGINNING_STRING"), ("AT_END", "AT_END_STRING")
_UNSUPPORTED = {
    "AT": r"word boundaries, \b and \B",
    "ATOMIC_GROUP": "atomic groups",
    "GROUPREF": "backreferences",
    "GROUPREF_EXISTS": "conditional groups",
}
_READINGS = int(re.ASCII | re.UNICODE)
_ASKS_FOR_UNICODE = re.compile(r"(?:\(\?[a-z]+\))*\(\?[a-z]*u[a-z]*\)")
_ESCAPE_COMMENT_OR_CLASS = r"(?s)\\.|\(\?#[^)]*\)|(\[\^?\]?(?:\\.|[^\]])*\])"
_POSSESSIVE = "the engine lacks possessive quantifiers, and here one may change what matches; drop its +"
_LINE_ENDS: Spans = ((0x0A, 0x0A), (0x0D, 0x0D), (0x2028, 0x2029))
"""The line ends that ECMA-262's `.` does not match. In `re`, `.` matches all of them but the first."""


class _Edge(Enum):
    """The kinds of thing that may lie on one side of a part of a pattern."""

    INSIDE = auto()
    ANY_TEXT = auto()
    END = auto()
    LAST_NEWLINE = auto()
    """The text ends here, or has one more newline, as `$` allows in `re`."""


_Edges = tuple[_Edge, _Edge]
_PADDING: dict[_Edge, Pieces] = {_Edge.ANY_TEXT: (EVERY, "*"), _Edge.LAST_NEWLINE: (_LINE_ENDS[:1], "?")}


class _Part(NamedTuple):
    """A translated part of a pattern, with the classes of characters that can come `first` in it."""

    pieces: Pieces = ()
    first: frozenset[Characters] = frozenset()
    may_be_empty: bool = True
    possessive_next: frozenset[Characters] = frozenset()
    """The characters that a possessive repeat at the end of this part would go on to consume.

    If none of them can follow the part, the repeat behaves like a plain one, which the engine supports.
    """


def regex_rule(pattern: Any) -> str:
    """Return the grammar rule for the texts that the pattern matches in full."""
    flags = 0
    if isinstance(pattern, re.Pattern):
        pattern, flags = pattern.pattern, pattern.flags & ~int(re.UNICODE | re.DEBUG)
    if not isinstance(pattern, str):
        raise TypeError(f"expected a regex as a str, or compiled from one; got {pattern!r:.80}")
    return rule_of(_translate_fullmatch(pattern, flags))


@functools.lru_cache(maxsize=64)
def _translate_fullmatch(pattern: str, flags: int) -> str:
    try:
        try:
            return rendered(_translated(pattern, flags, Reading.PLAIN, _Edge.END), one_of) or "(?:)"
        except (re.error, OverflowError) as error:
            return _in_rusts_dialect(pattern, error)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the regex {pattern!r:.80} cannot be used: {error}") from None


@functools.lru_cache(maxsize=128)
def searched(pattern: str, reading: Reading) -> Pieces:
    """Translate a schema's pattern into a regex for all the texts in which that pattern can be found."""
    try:
        check_alike(pattern)
        try:
            return _translated(pattern, 0, reading, _Edge.ANY_TEXT)
        except re.error:
            return _translated(in_pythons_syntax(pattern, reading), 0, reading, _Edge.ANY_TEXT)
    except (ValueError, RecursionError, re.error, OverflowError) as error:
        raise ValueError(f"the pattern {pattern!r:.80} cannot be used: {error}") from None


def rendered(pieces: Pieces, spell: Callable[[Spans], str]) -> str:
    return "".join(each if isinstance(each, str) else spell(each) for each in pieces)


def _translated(pattern: str, flags: int, reading: Reading, edge: _Edge) -> Pieces:
    tree = _parser.parse(pattern, flags)
    _check_classes(pattern, is_verbose=bool(tree.state.flags & re.VERBOSE))
    flags = tree.state.flags if _ASKS_FOR_UNICODE.match(pattern) else tree.state.flags & ~int(re.UNICODE)
    return _sequence(tree, flags, reading, (edge, edge)).pieces


def _in_rusts_dialect(pattern: str, error: Exception) -> str:
    r"""Pass on unchanged a pattern that `re` cannot read, such as `\p{L}`, for the engine to read.

    Refuse it if `rule_of` would change its meaning, by dropping a last backslash or by escaping whitespace.
    """
    if re.search(r"(?<!\\)(\\\\)*\\\Z", pattern):
        raise ValueError(str(error))
    if re.search(r"\(\?[a-zA-Z]*x", pattern) and re.search("[\t\n\r]", pattern):
        raise ValueError(f"with tabs or newlines in verbose mode it must be in Python's syntax: {error}")
    return pattern


def _check_classes(pattern: str, *, is_verbose: bool) -> None:
    """Refuse a class with `[`, `&&`, `--` or `~~`, which Rust reads as operators and `re` as characters."""
    scanner = _ESCAPE_COMMENT_OR_CLASS
    if is_verbose:
        scanner += r"|#[^\n]*"
    for found in filter(None, re.findall(scanner, pattern)):
        odd = re.search(r"\[|&&|--|~~", re.sub(r"(?s)\\.", "_", found[1:]))
        if odd and compiles(rule_of(pattern)):
            raise ValueError(
                f"Python and Rust read {odd[0]} in the class {found} differently. "
                "Escape it, or list the characters"
            )


def _sequence(tree: Iterable[tuple[Any, Any]], flags: int, reading: Reading, edges: _Edges) -> _Part:
    items, (left, right) = [(op.name, value) for op, value in tree], edges
    while items and left is not _Edge.INSIDE and _is_anchor(*items[0], _STARTS, flags, reading):
        left, items = _Edge.END, items[1:]
    while items and right is not _Edge.INSIDE and _is_anchor(*items[-1], _ENDS, flags, reading):
        is_loose = items.pop()[1].name == "AT_END" and reading is Reading.POSSIBLE
        right = _Edge.LAST_NEWLINE if is_loose else _Edge.END
    if not items:
        return _padded(_Part(), (left, right))
    pieces: list[str | Spans] = []
    whole = _Part()
    for index, (op, value) in enumerate(items):
        sides = left if index == 0 else _Edge.INSIDE, right if index == len(items) - 1 else _Edge.INSIDE
        part = _item(op, value, flags, reading, sides)
        if overlap(whole.possessive_next, part.first):
            raise ValueError(_POSSESSIVE)
        pieces += part.pieces
        whole = _Part(
            first=whole.first | part.first if whole.may_be_empty else whole.first,
            may_be_empty=whole.may_be_empty and part.may_be_empty,
            possessive_next=whole.possessive_next | part.possessive_next
            if part.may_be_empty
            else part.possessive_next,
        )
    return whole._replace(pieces=tuple(pieces))


def _is_anchor(op: str, value: Any, names: tuple[str, str], flags: int, reading: Reading) -> bool:
    if op != "AT" or value.name not in names:
        return False
    if flags & re.MULTILINE and reading is not Reading.PLAIN and not value.name.endswith("STRING"):
        raise ValueError("the engine cannot search for the start or the end of a line")
    return True


def _padded(part: _Part, edges: _Edges) -> _Part:
    before, after = (_PADDING.get(each, ()) for each in edges)
    return part._replace(pieces=before + part.pieces + after)


def _item(op: str, value: Any, flags: int, reading: Reading, edges: _Edges) -> _Part:
    match op:
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            characters = _characters(op, value, flags, reading)
            part = _Part((listed(characters, reading),), frozenset([characters]), may_be_empty=False)
            return _padded(part, edges)
        case "SUBPATTERN":
            _, added, removed, items = value
            if added & _READINGS:  # A group's own `a` or `u` flag replaces the outer one.
                flags &= ~_READINGS
            return _sequence(items, (flags | added) & ~removed, reading, edges)
        case "BRANCH":
            parts = [_sequence(each, flags, reading, edges) for each in value[1]]
            choices, firsts, empties, possessive_next = zip(*parts, strict=True)
            pieces = [piece for choice in choices for piece in ("|", *choice)][1:]
            union = frozenset[Characters]().union
            return _Part(("(?:", *pieces, ")"), union(*firsts), any(empties), union(*possessive_next))
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, items = value
            body = _sequence(items, flags, reading, (_Edge.INSIDE, _Edge.INSIDE))
            if most > 1 and overlap(body.possessive_next, body.first):
                raise ValueError(_POSSESSIVE)
            if op == "POSSESSIVE_REPEAT":
                if len(set(items.getwidth())) > 1:
                    raise ValueError(_POSSESSIVE)
                if least < most:
                    body = body._replace(possessive_next=body.first)
            repeat = ("(?:", *body.pieces, f"){{{least},{'' if most == _parser.MAXREPEAT else most}}}")
            return _padded(body._replace(pieces=repeat, may_be_empty=body.may_be_empty or not least), edges)
        case "AT" if value.name in _STARTS + _ENDS:
            raise ValueError("the engine takes ^ and $ only at the edges of a regex, outside any repeat")
    raise ValueError(f"the engine lacks {_UNSUPPORTED.get(op, 'look-ahead and look-behind')}")


def _characters(op: str, value: Any, flags: int, reading: Reading) -> Characters:
    if op == "ANY":
        line_ends = _LINE_ENDS if reading is Reading.SURE else _LINE_ENDS[:1]
        return Characters(() if flags & re.DOTALL else line_ends, is_negated=True)
    if op == "LITERAL" and value in SURROGATES:
        raise ValueError("no text has a surrogate; write the character itself")
    if op == "LITERAL" and chr(value).lower() == chr(value).upper():
        flags = 0
    members = [(kind.name, each) for kind, each in value] if op == "IN" else [("LITERAL", value)]
    return Characters(
        ranges=tuple(e if k == "RANGE" else (e, e) for k, e in members if k in ("RANGE", "LITERAL")),
        shorthands="".join(_SHORTHANDS[each.name] for kind, each in members if kind == "CATEGORY"),
        is_negated=op == "NOT_LITERAL" or members[0][0] == "NEGATE",
        flags=flags & (_READINGS | re.IGNORECASE),
    )
