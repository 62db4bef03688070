"""This module reads a schema's `x-guidance` options, which control whitespace and escapes in the output."""

from typing import Any, NamedTuple

from tokstress.offload._dialect._strings import ESCAPES, Spelling
from tokstress.offload._grammar import Language, compiles, rule_of

_SPACE = r"[\x20\t\n\r]*"
# Whitespace is limited by default, because a weak model may write nothing else until it runs out of tokens.
_DEFAULTS: dict[str, Any] = {
    "whitespace_flexible": False,
    "whitespace_pattern": "",
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allowed_escapes": ESCAPES,
    "json_allow_general_unicode_escapes": True,
    "lenient": False,
    "coerce_one_of": False,
}
_SHAPES = {
    "whitespace_pattern": _SPACE,
    "item_separator": f"{_SPACE},{_SPACE}",
    "key_separator": f"{_SPACE}:{_SPACE}",
}


class Layout(NamedTuple):
    """The rules for writing a JSON text's punctuation and strings."""

    marks: dict[str, str]
    """Maps each of `{}[],:` to the source of a lexeme for that mark and the whitespace around it."""
    spelling: Spelling


def layout_of(given: Any) -> Layout:
    if not isinstance(given, dict):
        raise ValueError(f"x-guidance must be an object, and is {given!r:.80}")
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        _check(name, value)
    options = _DEFAULTS | given
    pattern = options["whitespace_pattern"] or (_SPACE if options["whitespace_flexible"] else "")
    space = f" {rule_of(pattern)}? " if pattern else ""
    marks = {
        **{each: f'"{each}"{space}' for each in "{["},
        **{each: f'{space}"{each}"' for each in "}]"},
        ",": space + rule_of(options["item_separator"]) + space,
        ":": space + rule_of(options["key_separator"]) + space,
    }
    escapes = options["json_allowed_escapes"]
    wide_as_escape = "u" in escapes and options["json_allow_general_unicode_escapes"]
    return Layout(marks, Spelling(escapes, wide_as_escape=wide_as_escape))


def _check(name: str, value: Any) -> None:
    if name not in _DEFAULTS:
        raise ValueError(f"x-guidance has no option {name!r:.80}. Remove it")
    if type(value) is not type(_DEFAULTS[name]):
        raise ValueError(f"x-guidance's {name} must be a {type(_DEFAULTS[name]).__name__}")
    if name in ("lenient", "coerce_one_of") and value:
        raise ValueError(f"x-guidance's {name} would let invalid values through. Remove it")
    if name == "json_allowed_escapes" and not set(value) <= set(ESCAPES):
        raise ValueError(f"x-guidance's {name} may have only these letters: {ESCAPES}")
    if name in _SHAPES and (value or name != "whitespace_pattern"):
        # A "!" is put in front, because `Language` cannot handle the empty text.
        texts, shape = f'"!" {rule_of(value or "(?:)")}', f"/!{_SHAPES[name]}/"
        if (
            not compiles(texts)
            or Language(f"({texts})").is_empty()
            or not Language(f"({texts}) & ~{shape}").is_empty()
        ):
            raise ValueError(
                f"x-guidance's {name} must be a regex that keeps to {_SHAPES[name]}, as JSON does"
            )
