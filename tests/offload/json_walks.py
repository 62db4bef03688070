"""Draws schemas, walks through their masks as a hostile model would, and judges what was written."""

import functools
import json
import math
import random
from decimal import Decimal, localcontext

import jsonschema
import numpy as np
import pydantic_core
import referencing

from tokstress.offload._ids import packed
from tokstress.offload._vocabulary import spellings

DRAFTS = {
    **{each: f"http://json-schema.org/draft-0{each}/schema#" for each in (4, 6, 7)},
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
# Tokens that cross from one part of the text into another, as those of large vocabularies do.
STRADDLERS = [
    *('":', '",', '"}', '{"', ',"', '":"', '","', '"},{"', '":[', "],", "},", '""', '"":', ',"":', "\\u00"),
    *(
        '"a',
        '"a"',
        'a"',
        'a":',
        ',"a',
        ',"b":',
        ', "a"',
        '{"a":1,"a"',
        'b":1,"b"',
        'b":0,',
        '},"a":',
        '\\"',
        "[[[",
    ),
]


def strictly_parsed(text):
    def members(pairs):
        assert len(dict(pairs)) == len(pairs), "a key repeats"
        return dict(pairs)

    def number(digits):
        assert math.isfinite(float(digits)), "a number overflows"
        assert float(digits) != 0 or Decimal(digits) == 0, "a number underflows"
        return json.loads(digits)

    pydantic_core.from_json(text, allow_inf_nan=False)  # it rejects lone surrogates and deep nesting
    return json.loads(text, object_pairs_hook=members, parse_float=number, parse_int=number)


def validator(schema):
    """Whether a text is valid, both when numbers are read as floats and when they are read as decimals."""
    source = schema if isinstance(schema, str) else json.dumps(schema)
    kind = jsonschema.validators.validator_for(json.loads(source))
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    options = {"format_checker": formats, "registry": referencing.Registry()}
    rounded, exact = (kind(json.loads(source, parse_float=each), **options) for each in (float, Decimal))

    def is_valid(text):
        try:
            value = strictly_parsed(text)
        except (AssertionError, ValueError):
            return False
        with localcontext(prec=800):
            return rounded.is_valid(value) and exact.is_valid(json.loads(text, parse_float=Decimal))

    return is_valid


_spellings = functools.cache(spellings)
_TEMPTATIONS = [
    *(b"9" * 30, b"0" * 30, b"0." + b"9" * 30, b"." + b"0" * 23 + b"1", b"e999", b"e-999", b"e308", b"e-324"),
    *(b"-02-29", b"-02-30", b"0000-", b"2100-02-29", b"23:59:60", b"\\ud800", b"\\udc00", b"\\ud83d\\ude00"),
    *(
        b"\\u0061",
        b"\\u00e9",
        b"\\u00E9",
        b"\\n",
        b"\\r",
        b"\\u001c",
        b"\\u007f",
        b"\x7f",
        b"\\/",
        b"xn--",
        b"..",
    ),
    *(each.encode() for each in "é\ufeff\x85\u2028٣😀\u0131"),
    *(b',"a":', b',"b":', b'"a"', b'"b"', b'"c"', b'""', b"[[", b'{"a":', b"1", b"-", b"null"),
]
_CLOSERS = b'"}]:,0123456789Z@a'


def walk(guided, rng, steps=40):
    """A finished text, or None if the walk could not find the end.

    It follows a temptation, or repeats itself, while the masks let it. After `steps` it tries to end.
    """
    table, stop = _spellings(guided._sequences.grammar.table), guided._sequences.grammar.stop_ids[0]
    ids, text, wanted = [], b"", b""
    while len(ids) < steps + 400:
        [bits] = guided._sequences.allowed([packed(ids)])
        allowed = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")).tolist()
        is_late = len(ids) > steps
        if stop in allowed:
            allowed.remove(stop)
            if is_late or not allowed or rng.random() < 0.15:
                return text.decode()
        if is_late:
            closers = [each for each in allowed if table[each] in _CLOSERS]
            closers.sort(key=lambda each: _CLOSERS.index(table[each]))
            choices = closers[: rng.choice([1, 1, 2, 99])] if rng.random() < 0.9 else []
        else:
            if not wanted and rng.random() < 0.6:
                starts = [index for index, byte in enumerate(text) if byte in b'",']
                is_echo = starts and rng.random() < 0.5
                wanted = text[rng.choice(starts) :][:24] if is_echo else rng.choice(_TEMPTATIONS)
            choices = [each for each in allowed if wanted.startswith(table[each])]
            if not choices and rng.random() < 0.5:
                choices = [each for each in allowed if any(mark in table[each] for mark in b'",[{')]
        ids.append(rng.choice(choices or allowed))
        spelt = table[ids[-1]]
        text, wanted = text + spelt, wanted[len(spelt) :] if wanted.startswith(spelt) else b""
    return None


BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"]
_KEYS = ["a", "b", "c", "é", "", '"', "\n"]
_LEAVES = [None, True, False, 0, 1, 2, 1.0, 1.5, 1e-7, "", "a", "b", "ab", "é\n", "😀", "2024-02-29"]
_PATTERNS = ["a", "^b", r"^\w*$", r"^\S$", "^[ab]$", "^.{1,2}$", r"\d$", r"^(a|b+)$", r"[^\s]", "^é", r"^\W"]
_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def drawn_value(rng, depth=2):
    kind = rng.random() if depth else 0
    if kind < 0.5:
        return rng.choice(_LEAVES)
    if kind < 0.75:
        return [drawn_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {key: drawn_value(rng, depth - 1) for key in rng.sample(_KEYS[:4], rng.randint(0, 2))}


def drawn_subschema(rng, depth, draft):
    def inner():
        is_boolean = draft > 4 and rng.random() < 0.15
        return rng.random() < 0.6 if is_boolean else drawn_subschema(rng, depth - 1, draft)

    def some():
        return [inner() for _ in range(rng.randint(1, 3))]

    def size():
        return rng.randint(0, 3)

    def bound():
        return rng.choice([0, 1, -1, 2, 0.1, 1.5, 1e-7, 1e22, 2**53 + 1])

    by_type = {
        "string": {
            **dict.fromkeys(["minLength", "maxLength"], size),
            "pattern": lambda: rng.choice(_PATTERNS),
            "format": lambda: rng.choice(FORMATS),
        },
        "number": {
            **dict.fromkeys(BOUNDS if draft > 4 else BOUNDS[:2], bound),
            "multipleOf": lambda: rng.choice([2, 3, 0.5, 1.5, 0.1]),
        },
        "array": dict.fromkeys(["minItems", "maxItems"], size),
        "object": {
            **dict.fromkeys(["minProperties", "maxProperties"], size),
            "required": lambda: rng.sample(_KEYS, rng.randint(1, 2)),
            "propertyNames": lambda: rng.choice(
                [{"maxLength": 1}, {"enum": _KEYS[:4]}, {"pattern": "^[ab]+$"}]
            ),
        },
    }
    general = {
        "const": lambda: drawn_value(rng, 1),
        "enum": lambda: [drawn_value(rng, 1) for _ in range(4)],
    }
    if depth:
        by_type["array"] |= {"prefixItems": some, "additionalItems": inner}
        by_type["array"]["items"] = some if draft < 2020 and rng.random() < 0.5 else lambda: inner() or {}
        by_type["object"] |= {
            "additionalProperties": lambda: rng.random() < 0.6 and inner(),
            "properties": lambda: {key: inner() for key in rng.sample(_KEYS, 2)},
            "patternProperties": lambda: {key: inner() for key in rng.sample(_PATTERNS, rng.randint(1, 2))},
        }
        general |= dict.fromkeys(["allOf", "anyOf", "oneOf"], some)
    general["$ref"] = lambda: rng.choice(["#", "#/definitions/shared", "#/definitions/shared"])
    kind = rng.choice([*by_type, "object", "object"] if depth else [*by_type])
    makers = dict(rng.sample(list(by_type[kind].items()), rng.randint(0, min(depth + 2, len(by_type[kind])))))
    makers |= rng.sample(list(general.items()), rng.choice([0, 0, 1] if depth else [0, 0, 0, 1]))
    if rng.random() < 0.7:
        makers["type"] = lambda: kind if rng.random() < 0.8 else rng.sample(_TYPES, 2)
    schema = {key: makers[key]() for key in rng.sample(list(makers), len(makers))}
    if isinstance(schema.get("items"), bool):  # `jsonschema` raises on this beside `additionalItems`
        schema["items"] = {}
    return schema


def drawn_schema(seed):
    rng = random.Random(seed)
    draft = rng.choice([*DRAFTS, 2020, 2020])
    schema = drawn_subschema(rng, 2, draft) | {"definitions": {"shared": drawn_subschema(rng, 1, draft)}}
    layout = {"x-guidance": {"whitespace_flexible": True}} if rng.random() < 0.1 else {}
    return {"$schema": DRAFTS[draft], **schema, **layout}
