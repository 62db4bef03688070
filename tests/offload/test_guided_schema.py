"""What a schema lets through is valid, or the schema is refused with the reason."""

import json
import math
import random
from decimal import Decimal

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")
pytest.importorskip("jsonschema")

import jsonschema
from offload_loops import judge

from tokstress.offload import Guided

pytestmark = pytest.mark.torch
BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{each}/schema#" for each in "47")
NO_ESCAPES = {"x-guidance": {"json_allowed_escapes": 'nrbtf"\\'}}
INEXACT = 2**53 + 1


def validator(schema):
    """It reads fractions as decimals, as JSON Schema defines them."""
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    check = jsonschema.validators.validator_for(exact)(exact)
    return lambda text: check.is_valid(json.loads(text, parse_float=Decimal))


def plain(number):
    return f"{Decimal(repr(number)):f}".removesuffix(".0")


def numeric(rng):
    """A schema, and the numbers at its edges."""
    centre = rng.choice([0, 0, 0, 1, 10, 99, 10**15, 2**53, 10**18, 2**63, 10**22]) * rng.choice([1, -1])
    steps = [0, 0, 1, 2, 3] + [0.5, 0.25, 0.05, rng.random()] * (abs(centre) < 100)
    near = [centre + sign * step for step in steps for sign in (1, -1)]
    parts = [{key: rng.choice(near)} for key in rng.sample(BOUNDS, rng.randint(0, 2))]
    parts += rng.choice([[], [], [{"const": rng.choice(near)}], [{"enum": rng.sample(near, 3)}]])
    parts += [{"multipleOf": rng.choice([2, 3, 0.5, 0.25, 0.01])} for _ in range(rng.choice([0, 0, 0, 1, 2]))]
    parts += [{"type": rng.choice(["integer", "number"])}]
    schema = {"allOf": parts} if rng.random() < 0.4 else {k: v for each in parts for k, v in each.items()}
    return schema, near


def compare_numbers(tok, seed, count):
    rng, served = random.Random(seed), 0
    for _ in range(count):
        schema, near = numeric(rng)
        try:
            is_taken, is_valid = judge(tok, Guided.json_schema(tok, schema)), validator(schema)
        except ValueError:
            continue
        served += 1
        for text in map(plain, near):
            for spelling in (text, f"-{text}", f"{text}.", f"{text}1", f"{text}e1"):
                assert not is_taken(spelling) or is_valid(spelling), (schema, spelling)
            if "." not in text:
                assert is_taken(text) == is_valid(text), (schema, text)
    return served


def test_a_drawn_range_takes_no_number_outside_it_and_every_whole_one_inside(tok):
    assert compare_numbers(tok, seed=0, count=500) > 200


LEAVES = [None, True, 0, 1, 2, 1.5, "", "a", "b", "ab", "é\n"]


def drawn_value(rng, depth=2):
    kind = rng.random() if depth else 0
    if kind < 0.4:
        return rng.choice(LEAVES)
    if kind < 0.7:
        return [drawn_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {key: drawn_value(rng, depth - 1) for key in rng.sample("abc", rng.randint(0, 2))}


def drawn_schema(rng, depth):
    def inner():
        return drawn_schema(rng, depth - 1) if rng.random() < 0.8 else rng.random() < 0.5

    def some():
        return [inner() for _ in range(rng.randint(1, 2))]

    sizes = [side + each for side in ("min", "max") for each in ("Length", "Items", "Properties")]
    makers = dict.fromkeys([*sizes, *BOUNDS], lambda: rng.randint(0, 2)) | {
        "type": lambda: rng.sample(["null", "boolean", "integer", "number", "string", "array", "object"], 2),
        "const": lambda: drawn_value(rng, 1),
        "enum": lambda: [drawn_value(rng, 1) for _ in range(3)],
        "pattern": lambda: rng.choice(["a", "^b", r"^\w*$"]),
        "required": lambda: rng.sample("abc", 1),
    }
    nested = dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], some) | {
        "items": inner,
        "additionalItems": inner,
        "additionalProperties": inner,
        "properties": lambda: {key: inner() for key in rng.sample("abc", 2)},
        "patternProperties": lambda: {rng.choice(["a", "^[bc]"]): inner()},
        "$ref": lambda: "#/$defs/shared",
    }
    chosen = rng.sample(list(makers), rng.randint(0, 2)) + rng.sample(list(nested), 3 if depth > 1 else depth)
    return {key: (makers | nested)[key]() for key in rng.sample(chosen, len(chosen))}


def compare_values(tok, seed, count):
    rng, taken = random.Random(seed), 0
    texts = sorted({json.dumps(drawn_value(rng), ensure_ascii=False) for _ in range(150)})
    for _ in range(count):
        schema = drawn_schema(rng, 2) | {"$defs": {"shared": drawn_schema(rng, 0)}}
        try:
            is_taken, is_valid = judge(tok, Guided.json_schema(tok, schema)), validator(schema)
        except ValueError:
            continue
        for text in filter(is_taken, texts):
            assert is_valid(text), (schema, text)
            taken += 1
    return taken


def test_what_a_drawn_schema_takes_is_valid(tok):
    assert compare_values(tok, seed=0, count=120) > 1000


@pytest.mark.parametrize(
    "schema",
    [
        {"const": INEXACT},
        {"enum": [1, {"id": [-INEXACT]}]},
        {"const": 10**20, "type": "integer"},
        {"const": -(2**63)},
        {"type": "integer", "maximum": -1e19},
        {"const": 0.9999999999999999},
        '{"const": 9007199254740993.0}',
        '{"enum": [0.1000000000000000000001]}',
        {"type": "integer", "maximum": INEXACT},
        {"type": "integer", "exclusiveMinimum": 2**53},
        {"type": "number", "minimum": 0, "maximum": 2**60},
        {"properties": {"const": {"anyOf": [{"type": "null"}, {"minimum": INEXACT, "maximum": INEXACT}]}}},
        {"$ref": "#/components/id", "components": {"id": {"const": INEXACT}}},
        {"multipleOf": 10**9 + 7},
        {"allOf": [{"multipleOf": 65537}, {"multipleOf": 65539}]},
    ],
    ids=str,
)
def test_a_number_that_the_engine_cannot_hold_is_refused(tok, schema):
    with pytest.raises(
        ValueError, match=r"cannot be used: (the engine cannot hold the number|multipleOf) -?\d"
    ):
        Guided.json_schema(tok, schema)


@pytest.mark.parametrize(
    ("schema", "taken", "banned"),
    [
        ({"const": 2**53}, 2**53, INEXACT),
        ({"const": 10**20}, 10**20, 10**20 + 1),
        ({"const": math.pi}, math.pi, 3.14),
        ({"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1}, 2**53 - 1, 2**53),
        ({"type": ["integer", "null"], "minimum": 0, "maximum": 2**63 - 1}, 2**63 - 1, 2**63),
        ({"type": "integer", "minimum": 0, "exclusiveMaximum": 2**63}, 2**63 - 1, 2**63),
        ({"const": 1, "default": {"const": INEXACT}, "$defs": {"unused": {"pattern": "(?=a)"}}}, 1, 2),
        ({"properties": {"a": {"multipleOf": 65537}, "b": {"multipleOf": 65539}}}, {"a": 65537}, {"a": 1}),
        ({"exclusiveMinimum": 0, "maximum": 0.5}, 0.0001, 0),
        ({"exclusiveMaximum": -3, "allOf": [{"minimum": -3.5}]}, -3.0001, -3),
        ({"$schema": DRAFT_4, "exclusiveMinimum": True, "allOf": [{}], "minimum": 1}, 2, 1),
        ({"$schema": DRAFT_7, "items": [{}], "allOf": [{}], "additionalItems": False}, [1], [1, 2]),
        ({"prefixItems": [{"const": 1}], "additionalItems": False}, [1], [2]),
        ({"const": {"pattern": r"\d", "minimum": 1}}, {"pattern": r"\d", "minimum": 1}, {}),
        ({"patternProperties": {"(?x) ^ a # c\n b": {"const": 1}}}, {"ab": 1, "a": 2}, {"ab": 2}),
    ],
    ids=str,
)
def test_a_schema_at_the_engines_edges_is_kept_to(tok, schema, taken, banned):
    before = json.dumps(schema)
    is_taken, is_valid = judge(tok, Guided.json_schema(tok, schema)), validator(schema)
    for check in (is_taken, is_valid):
        assert (check(json.dumps(taken)), check(json.dumps(banned))) == (True, False)
    assert json.dumps(schema) == before


@pytest.mark.parametrize(
    ("schema", "text", "cure"),
    [
        ({"properties": {"a": {}}}, '{"b":1,"b":2}', {"additionalProperties": False}),
        ({"properties": {"a": {"const": 1}}}, r'{"a":1,"\u0061":2}', {"additionalProperties": False}),
        ({"properties": {"a": {"const": 1}}}, r'{"\u0061":2}', NO_ESCAPES),
        ({"format": "date"}, '"2023-02-29"', {"pattern": "^.{5}(0[^2]|1|02-([01]|2[^9]))"}),
    ],
)  # fmt: skip
def test_the_limits_in_the_manual_are_real_and_so_are_their_cures(tok, schema, text, cure):
    assert judge(tok, Guided.json_schema(tok, schema))(text)
    assert not judge(tok, Guided.json_schema(tok, schema | cure))(text)
