"""Rewrites a pattern of Python's `re` for the engine, whose dialect is Rust's and differs in many small ways.

`re`'s own parser reads the pattern. What is written out has no flags, comments or shorthands: only listed
characters, choices, repeats and anchors, which mean the same in both. The engine refuses an anchor that is
not at an edge.
"""

import functools
import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

from tokstress.offload._dialect._characters import ASCII, ECMASCRIPT, SURROGATES, Characters, escaped, overlap
from tokstress.offload._grammar import compiles, rule_of

_parser = import_module("re._parser")  # it has no public name and no types

_SHORTHANDS = {
    f"CATEGORY_{negation}{name}": letter.upper() if negation else letter
    for name, letter in (("DIGIT", "d"), ("WORD", "w"), ("SPACE", "s"))
    for negation in ("", "NOT_")
}
_ANCHORS = {"AT_BEGINNING": "^", "AT_BEGINNING_STRING": "^", "AT_END": "$", "AT_END_STRING": "$"}
_LACKING = {
    "AT": r"word boundaries, \b and \B",
    "ATOMIC_GROUP": "atomic groups",
    "GROUPREF": "backreferences",
    "GROUPREF_EXISTS": "conditional groups",
}
_READINGS = int(re.ASCII | re.UNICODE)
_ASKS_FOR_UNICODE = re.compile(r"(?:\(\?[a-z]+\))*\(\?[a-z]*u[a-z]*\)")
_ESCAPE_COMMENT_OR_CLASS = r"(?s)\\.|\(\?#[^)]*\)|(\[\^?\]?(?:\\.|[^\]])*\])"
_POSSESSIVE = "the engine lacks possessive quantifiers, and here one may change what matches; drop its +"


class _Part(NamedTuple):
    text: str = ""
    first: frozenset[Characters] = frozenset()
    may_be_empty: bool = True
    grasps: frozenset[Characters] = frozenset()
    """What a possessive repeat at its end would take next. If that cannot follow, it is a plain repeat."""


def regex_rule(pattern: Any) -> str:
    """The grammar of the texts that match as a whole."""
    flags = 0
    if isinstance(pattern, re.Pattern):
        pattern, flags = pattern.pattern, pattern.flags & ~int(re.UNICODE | re.DEBUG)
    if not isinstance(pattern, str):
        raise TypeError(f"expected a regex as a str, or compiled from one; got {pattern!r:.80}")
    return rule_of(translated(pattern, flags, is_whole=True))


@functools.lru_cache(maxsize=64)
def translated(pattern: str, flags: int = 0, *, is_whole: bool) -> str:
    """A schema's pattern is searched for, and is not whole."""
    try:
        try:
            tree = _parser.parse(pattern, flags)
        except (re.error, OverflowError) as error:
            return _in_rusts_dialect(pattern, error)
        _check_classes(pattern, is_verbose=bool(tree.state.flags & re.VERBOSE))
        flags = tree.state.flags if _ASKS_FOR_UNICODE.match(pattern) else tree.state.flags & ~int(re.UNICODE)
        return _sequence(tree, flags, is_whole).text or "(?:)"
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the regex {pattern!r:.80} cannot be used: {error}") from None


def _in_rusts_dialect(pattern: str, error: Exception) -> str:
    r"""For what `re` cannot read, such as `\p{L}`. `rule_of` drops a last backslash and escapes newlines."""
    if re.search(r"(?<!\\)(\\\\)*\\\Z", pattern):
        raise ValueError(str(error))
    if re.search(r"\(\?[a-zA-Z]*x", pattern) and re.search("[\t\n\r]", pattern):
        raise ValueError(f"with tabs or newlines in verbose mode it must be in Python's syntax: {error}")
    return pattern


def _check_classes(pattern: str, *, is_verbose: bool) -> None:
    """`re` takes these for plain characters, which is seldom what was meant, and warns that it may stop."""
    for found in filter(None, re.findall(_ESCAPE_COMMENT_OR_CLASS + r"|#[^\n]*" * is_verbose, pattern)):
        odd = re.search(r"\[|&&|--|~~", re.sub(r"(?s)\\.", "_", found[1:]))
        if odd and compiles(rule_of(pattern)):
            raise ValueError(
                f"Python and Rust read {odd[0]} in the class {found} differently. "
                "Escape it, or list the characters"
            )


def _sequence(items: Iterable[tuple[Any, Any]], flags: int, is_whole: bool) -> _Part:
    texts, whole = [], _Part()
    for op, value in items:
        part = _item(op.name, value, flags, is_whole)
        if overlap(whole.grasps, part.first):
            raise ValueError(_POSSESSIVE)
        texts.append(part.text)
        whole = _Part(
            first=whole.first | part.first if whole.may_be_empty else whole.first,
            may_be_empty=whole.may_be_empty and part.may_be_empty,
            grasps=whole.grasps | part.grasps if part.may_be_empty else part.grasps,
        )
    return whole._replace(text="".join(texts))


def _item(op: str, value: Any, flags: int, is_whole: bool) -> _Part:
    match op:
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            characters = _characters(op, value, flags)
            is_exact = op == "LITERAL" and not characters.flags & re.IGNORECASE
            text = escaped(value) if is_exact else characters.for_engine(ASCII if is_whole else ECMASCRIPT)
            return _Part(text, frozenset([characters]), may_be_empty=False)
        case "SUBPATTERN":
            _, added, removed, items = value
            flags &= ~_READINGS if added & _READINGS else -1
            return _sequence(items, (flags | added) & ~removed, is_whole)
        case "BRANCH":
            parts = [_sequence(each, flags, is_whole) for each in value[1]]
            texts, firsts, empties, grasps = zip(*parts, strict=True)
            union = frozenset[Characters]().union
            return _Part(f"(?:{'|'.join(texts)})", union(*firsts), any(empties), union(*grasps))
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, items = value
            body = _sequence(items, flags, is_whole)
            if most > 1 and overlap(body.grasps, body.first):
                raise ValueError(_POSSESSIVE)
            if op == "POSSESSIVE_REPEAT":
                if len(set(items.getwidth())) > 1:
                    raise ValueError(_POSSESSIVE)
                body = body._replace(grasps=body.first) if least < most else body
            text = f"(?:{body.text}){{{least},{'' if most == _parser.MAXREPEAT else most}}}"
            return body._replace(text=text, may_be_empty=body.may_be_empty or not least)
        case "AT" if value.name in _ANCHORS:
            if flags & re.MULTILINE and not is_whole and not value.name.endswith("STRING"):
                raise ValueError("the engine cannot search for the start or the end of a line")
            return _Part(_ANCHORS[value.name])
    raise ValueError(f"the engine lacks {_LACKING.get(op, 'look-ahead and look-behind')}")


def _characters(op: str, value: Any, flags: int) -> Characters:
    if op == "ANY":
        return Characters(((0, 0x10FFFF),)) if flags & re.DOTALL else Characters(((10, 10),), is_negated=True)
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
