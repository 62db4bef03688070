"""What a schema lets through is valid, or the schema is refused with the reason."""

import datetime
import enum
import ipaddress
import json
import math
import random
import uuid
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")
pytest.importorskip("jsonschema")

import pydantic
from json_walks import BOUNDS, DRAFTS, FORMATS, STRADDLERS, drawn_schema, validator, walk
from offload_loops import judge, next_tokens

from tokstress.offload import Guided
from tokstress.offload._ids import packed
from tokstress.offload._json_guard import DEEPEST
from tokstress.offload._sequences import allows
from tokstress.scenarios import builtin_tokenizer

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:multipleOf")]
INEXACT = 2**53 + 1
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


@pytest.fixture(scope="module")
def tok():
    tok = builtin_tokenizer("bpe")
    tok.add_tokens(STRADDLERS)
    return tok


def check_walks(guided, schema, seed, count):
    """Returns how many of them ended. A dead end raises."""
    rng, is_valid = random.Random(seed), validator(schema)
    texts = [text for _ in range(count) if (text := walk(guided, rng))]
    assert [each for each in texts if not is_valid(each)] == [], schema
    return len(texts)


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 3000), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_whatever_is_written_under_a_drawn_schema_is_valid(tok, seeds):
    written = 0
    for seed in seeds:
        try:
            guided = Guided.json_schema(tok, schema := drawn_schema(seed))
        except ValueError:
            continue
        written += check_walks(guided, schema, seed, count=4)
    assert written > 2.5 * len(seeds)


@pytest.mark.parametrize("name", FORMATS)
def test_whatever_is_written_under_a_format_is_valid(tok, name):
    schema = {"type": "string", "format": name}
    assert check_walks(Guided.json_schema(tok, schema), schema, seed=0, count=25) > 20


def test_the_dates_that_can_be_written_are_those_of_the_calendar(tok):
    is_taken = judge(tok, Guided.json_schema(tok, {"type": "string", "format": "date"}))
    days = [(year, 2, 29) for year in (*range(0, 10_000, 100), *range(1996, 2101))]
    days += [
        (year, month, day) for year in (0, 1, 2023) for month in range(14) for day in (0, 1, *range(28, 33))
    ]
    for year, month, day in days:
        try:
            exists = bool(datetime.date(year, month, day))
        except ValueError:
            exists = False
        assert is_taken(f'"{year:04}-{month:02}-{day:02}"') == exists, (year, month, day)


KEYED = [
    {"type": "object"},
    {"type": "object", "minProperties": 3, "properties": {"a": INTEGER}},
    {"type": "object", "additionalProperties": {"type": "object", "additionalProperties": INTEGER}},
    {"type": "object", "patternProperties": {"^[ab]$": INTEGER}, "additionalProperties": False},
    {"type": "object", "patternProperties": {"^(a|b+|é)$": {}}, "additionalProperties": False},
    {"type": "object", "propertyNames": {"enum": ["", "a", "ab", 'a"', "é"]}, "minProperties": 4},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "x-guidance": {"item_separator": ",\\n  "}},
]


@pytest.mark.parametrize("schema", KEYED, ids=str)
def test_no_key_repeats_and_no_walk_is_left_without_a_key(tok, schema):
    assert check_walks(Guided.json_schema(tok, schema), schema, seed=0, count=40) > 35


@pytest.mark.parametrize("schema", KEYED, ids=str)
def test_a_token_is_allowed_if_and_only_if_its_bytes_are_one_by_one(tok, schema):
    guided, by_the_byte, rng = (
        Guided.json_schema(tok, schema),
        Guided.json_schema(tok, schema),
        random.Random(1),
    )
    can_start = judge(tok, by_the_byte, is_whole=False)
    straddlers = {tok.convert_tokens_to_ids(each): each for each in STRADDLERS}
    for text in filter(None, (walk(guided, rng, steps=15) for _ in range(3))):
        for start in (text[:length] for length in range(min(len(text), 40))):
            [bits] = guided._sequences.allowed([packed(tok.encode(start))])
            expected = {each for each in STRADDLERS if can_start(start + each)}
            assert {each for token, each in straddlers.items() if allows(bits, token)} == expected, start


def test_old_keys_are_remembered_and_forgotten_however_far_a_sequence_goes_back(tok):
    guided, [quote] = Guided.json_object(tok), tok.encode('"')
    start, filler = '{"x":0,"y":[', "1," * 300
    for text, may_close in [
        (start + filler + '1],"y', False),
        (start + '{"y', True),
        (start + filler + '1],"z":0,"z', False),
        (start + filler + '1],"z', True),
        (start + '],"x', False),
        ('{"y', True),
    ]:
        assert (quote in next_tokens(guided, tok.encode(text))) == may_close, text


def test_after_a_repeated_key_only_the_stop_token_is_allowed(tok):
    assert next_tokens(Guided.json_object(tok), tok.encode('{"x":1,"x":')) == [tok.eos_token_id]


def test_nothing_nests_deeper_than_parsers_go(tok):
    is_taken = judge(tok, Guided.json_schema(tok, {}))
    assert is_taken("[" * DEEPEST + '"[["' + "]" * DEEPEST)
    assert not is_taken("[" * DEEPEST + "{}" + "]" * DEEPEST)
    assert validator({})("[" * DEEPEST + "]" * DEEPEST)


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


def test_a_drawn_range_takes_no_number_outside_it_and_those_inside_as_python_spells_them(tok):
    rng, served = random.Random(0), 0
    for _ in range(150):
        schema, near = numeric(rng)
        try:
            is_taken, is_valid = judge(tok, Guided.json_schema(tok, schema)), validator(schema)
        except ValueError:
            continue
        served += 1
        floats = [math.nextafter(each, side) for each in near[::3] for side in (-math.inf, math.inf)]
        for text in {*map(plain, near), *map(repr, floats)}:
            for spelling in (text, f"-{text}", f"{text}.", f"{text}1", f"{text}e1", f"{text}.{'9' * 20}"):
                assert not is_taken(spelling) or is_valid(spelling), (schema, spelling)
            # A whole number with a point or an exponent is not written as an integer.
            is_a_whole_float = "e" in text or text.endswith(".0")
            if "multipleOf" not in str(schema) and not (is_a_whole_float and "integer" in str(schema)):
                assert is_taken(text) == is_valid(text), (schema, text)
    assert served > 80


@pytest.mark.parametrize("divisor", [0.01, 0.1, 0.05, 0.25, 0.4, 1.5, 2.5, 7, 500])
def test_a_multiple_is_one_as_a_decimal_and_as_a_float(tok, divisor):
    schema, rng = {"type": "number", "multipleOf": divisor}, random.Random(0)
    is_taken, is_valid = judge(tok, Guided.json_schema(tok, schema)), validator(schema)
    counts = [rng.choice([1, -1]) * int(10 ** rng.uniform(0, 9)) for _ in range(400)]
    texts = [json.dumps(float(Decimal(repr(divisor)) * count)) for count in counts]
    valid, taken = set(filter(is_valid, texts)), set(filter(is_taken, texts))
    assert taken <= valid
    assert len(taken) > 0.9 * len(valid)


def test_multiples_that_validators_reject_are_banned_with_a_warning(tok):
    with pytest.warns(UserWarning, match=r"multipleOf 0\.01 .* such as 0\.07"):
        guided = Guided.json_schema(tok, {"multipleOf": 0.01, "minimum": 0, "maximum": 0.09})
    assert list(filter(judge(tok, guided), ["0.06", "0.07", "0.08"])) == ["0.06", "0.08"]


def beside_id(draft):
    """`$ref` leads to the number if `$id` counts beside it, and to the string if it does not."""
    return {
        "$schema": DRAFTS[draft],
        "$id": "https://example.com/outer/",
        "definitions": {"a": {"$id": "value", **STRING}, "b": {"$id": "/inner/value", **INTEGER}},
        "allOf": [{"$id": "https://example.com/inner/", "$ref": "value"}],
    }


A_IS_INTEGER = {"type": "object", "properties": {"a": INTEGER}}
EDGES = [
    (A_IS_INTEGER, '{"a":1,"b":"x"}', r'{"a":1,"\u0061":"x"}'),
    (A_IS_INTEGER, '{"b":{"a":"x"}}', '{"a":1,"a":2}'),
    ({"properties": {"é": INTEGER}}, r'{"\u00e9":1}', r'{"\u00e9":"x"}'),
    ({"patternProperties": {"^é": INTEGER}}, r'{"\u00e9a":1}', r'{"\u00e9a":"x"}'),
    ({"patternProperties": {"^a": INTEGER}}, '{"ab":1}', r'{"\u0061b":"x"}'),
    ({"patternProperties": {r"^\w$": INTEGER}}, '{"-":"x"}', '{"é":"x"}'),
    ({"patternProperties": {"^a$": INTEGER}}, '{"ab":"x"}', r'{"a\n":"x"}'),
    ({"patternProperties": {"a": INTEGER, "b": {"minimum": 5}}}, '{"ab":5,"a":1}', '{"ab":1}'),
    ({"patternProperties": {"^é": INTEGER}, "propertyNames": {"enum": ["é"]}}, '{"é":1}', '{"é":[]}'),
    ({"patternProperties": {"(?x) ^ a # c\n b": {"const": 1}}}, '{"ab":1,"a":2}', '{"ab":2}'),
    ({"minProperties": 2}, '{"b":1,"c":2}', '{"b":1,"b":2}'),
    ({"minProperties": 2}, r'{"é":1,"\u00e8":2}', r'{"é":1,"\u00e9":2}'),
    ({"minProperties": 2}, r'{"\ud83d\ude00":1,"\n":2}', r'{"\ud83d\ude00":1,"😀":2}'),
    ({"minProperties": 2, "properties": {"a": {}, "b": {}}}, '{"b":1,"c":2}', '{"b":1}'),
    ({"type": "number"}, "1.7976931348623157e+308", "1e999"),
    ({"type": "number"}, "5e-324", "1e-999"),
    ({}, "[1e308]", "[1.8e308]"),
    (INTEGER, "9" * 308, "9" * 400),
    ({"exclusiveMaximum": 1}, "0.9999999999999999", "0.99999999999999999"),
    ({"exclusiveMinimum": 0, "maximum": 0.5}, "1e-05", "0.0"),
    ({"exclusiveMaximum": -3, "allOf": [{"minimum": -3.5}]}, "-3.0001", "-3"),
    ({"minimum": INEXACT}, str(INEXACT), f"{INEXACT}.0"),
    ({"const": INEXACT}, str(INEXACT), str(INEXACT - 1)),
    ({"const": -(2**63)}, str(-(2**63)), str(1 - 2**63)),
    ({"const": math.pi}, str(math.pi), "3.14"),
    ('{"enum": [0.1000000000000000000001]}', "0.1000000000000000000001", "0.1"),
    ({"type": "integer", "minimum": 0, "exclusiveMaximum": 2**63}, str(2**63 - 1), str(2**63)),
    ({"properties": {"a": {"multipleOf": 397}, "b": {"multipleOf": 389}}}, '{"a":-794}', '{"a":389}'),
    ({"multipleOf": 3600, "minimum": 0, "maximum": 86400}, "7200", "90000"),
    ({"multipleOf": 250, "minimum": 1100}, "1250", "1000"),
    ({"maxLength": 1}, r'"\ud83d\ude00"', r'"\ud83d"'),
    ({"minLength": 2}, r'"😀\u00e9"', r'"\ud83d\ude00"'),
    ({"const": 1, "default": {"not": {}}, "$defs": {"unused": {"pattern": "(?=a)"}}}, "1", "2"),
    ({"const": {"pattern": r"\d", "minimum": 1}}, r'{"pattern":"\\d","minimum":1}', "{}"),
    ({"enum": ["\x85\u2028\x7f/ #"]}, '"\x85\u2028\x7f/ #"', '""'),
    ({"maxLength": 2**40, "maxItems": 2**40, "maxProperties": 2**40, "minItems": 2}, '["a",{"b":1}]', "[1]"),
    ({"oneOf": [{"enum": [{"a": 1}, 1]}, {"const": 2}]}, '{"a":1}', '{"a":2}'),
    ({"enum": [True, [0]]}, "[0]", "[false]"),
    ({"$schema": DRAFTS[4], "exclusiveMinimum": True, "allOf": [{}], "minimum": 1}, "2", "1"),
    ({"$schema": DRAFTS[4], "type": "integer", "enum": [1.0]}, "1", "1.0"),
    ({"$schema": DRAFTS[7], "items": [{}], "allOf": [{}], "additionalItems": False}, "[1]", "[1,2]"),
    ({"$schema": DRAFTS[7], "prefixItems": [{}], "items": INTEGER}, "[1]", '["x"]'),
    ({"prefixItems": [{"const": 1}], "additionalItems": False}, "[1,2]", "[2]"),
    (beside_id(7), '"x"', "1"),
    (beside_id(2019), "1", '"x"'),
    ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", **INTEGER}}}, "1", '"x"'),
    ({"$ref": "#/components/a~1b%25", "components": {"a/b%": INTEGER}}, "1", '"x"'),
    ({"properties": {"a": {"$ref": "#", "maxProperties": 1}}}, '{"a":{"a":{}}}', '{"a":{"a":{},"b":1}}'),
    ({"oneOf": [{"type": "number", "maximum": 0}, {"type": "integer", "minimum": 1}]}, "-0.5", "1.5"),
    ({"anyOf": [{"const": f"n{each}"} for each in range(2100)]}, '"n2099"', '"n2100"'),
]  # fmt: skip


@pytest.mark.parametrize(("schema", "taken", "banned"), EDGES, ids=lambda each: f"{each!a:.60}")
def test_a_schema_is_kept_to_at_its_edges(tok, schema, taken, banned):
    before = json.dumps(schema)
    is_taken, is_valid = judge(tok, Guided.json_schema(tok, schema)), validator(schema)
    for check in (is_taken, is_valid):
        assert (check(taken), check(banned)) == (True, False)
    assert json.dumps(schema) == before


@pytest.mark.parametrize(
    ("schema", "taken", "banned"),
    [
        ({"pattern": r"^\S$"}, ["é", "😀"], ["\ufeff", "\x1c", "\x85"]),
        ({"pattern": r"^\s$"}, [" ", "\xa0"], ["\ufeff", "\x1c", "\x85"]),
        ({"pattern": r"^[^\s,]$"}, ["é"], ["\ufeff", "\x1f"]),
        ({"pattern": "^.$"}, ["\t", "😀"], ["\r", "\u2028", "a\n"]),
        ({"pattern": r"^\w\D$"}, ["aé"], ["éé", "a٣"]),
        ({"pattern": "(?i:i)"}, ["I"], ["\u0131"]),
        ({"pattern": r"^(?<name>\p{Lu})[\w-.\p{Han}]\u{1F600}$"}, ["É-😀", "A猫😀"], ["é-😀", "A,😀"]),
        ({"pattern": r"^[^\p{L}]\P{L}$"}, ["1😀"], ["1é", "\U000e0fff1", "1\U000e0fff"]),  # it is unassigned
        ({"pattern": "(^|,)a(,|$)"}, ["a", "b,a", "a,b"], ["ba", "ab"]),
        ({"format": "date-time"}, ["2024-02-29T23:59:59.5+01:00"], ["2023-02-29T00:00:00Z"]),
        ({"format": "time"}, ["23:59:59Z"], ["12:00:60Z", "24:00:00Z", "12:00:00"]),
        ({"format": "hostname"}, ["a-b.c", "a" * 63], ["a" * 64, "a." * 127 + "a", "xn--x", "a-"]),
        ({"format": "email"}, ["a.b+c@example.com"], ["a..b@c.d", "a" * 65 + "@b.c"]),
        ({"contentEncoding": "base64"}, ["", "YQ==", "YWJj"], ["YQ", "%%%%"]),
    ],
    ids=ascii,
)
def test_a_string_keeps_to_what_every_dialect_and_validator_takes(tok, schema, taken, banned):
    is_taken = judge(tok, Guided.json_schema(tok, schema))
    for ensure_ascii in (True, False):
        assert [
            each for each in taken + banned if is_taken(json.dumps(each, ensure_ascii=ensure_ascii))
        ] == taken


def test_references_that_double_at_each_level_are_followed_once(tok):
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    guided = Guided.json_schema(tok, {"$ref": "#/$defs/0", "$defs": {**levels, "40": INTEGER}})
    assert list(filter(judge(tok, guided), ["1", "1.5"])) == ["1"]


TAGGED = [{"type": "object", "properties": {"k": {"const": each}}, "required": ["k"]} for each in "ab"]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"items": {"uniqueItems": True}}, "uniqueItems at #/items is not supported. Remove"),
        *(({"$schema": DRAFTS[7], each: {}}, each) for each in ("not", "if", "contains", "dependentSchemas")),
        ({"dependencies": {"a": ["b"]}}, "dependencies"),
        ({"$dynamicRef": "#a"}, r"\$dynamicRef"),
        ({"format": "iri"}, "format at # is 'iri'"),
        ({"$schema": DRAFTS[7], "contentMediaType": "application/json"}, "contentMediaType"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft 3"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "oneOf at # has branches"),
        ({"oneOf": [{"format": "date", **STRING}, {"format": "uuid", **STRING}]}, "oneOf"),
        ({"oneOf": [{"const": INEXACT - 1}, {"const": float(INEXACT - 1)}]}, "oneOf"),
        ({"$schema": DRAFTS[4], "oneOf": TAGGED}, "oneOf"),  # it has no `const`
        (
            {
                "$schema": DRAFTS[7],
                "definitions": {"any": {}},
                "oneOf": [STRING, {"$ref": "#/definitions/any", "type": "null"}],
            },
            "oneOf",
        ),
        ({"$ref": "https://example.com/a"}, "not in the schema"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, "leads back to itself"),
        ({"$ref": "a", "$defs": {"a": {"$id": "a"}, "b": {"$id": "a"}}}, "Make each unique"),
        ({"$ref": "#/x/a", "x": {"a": {"$id": "a", "items": {"$ref": "#"}}}}, r"Remove the \$id"),
        ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no value"),
        ({"type": "string", "format": "date", "maxLength": 9}, "no value"),
        ({"type": "object", "propertyNames": {"enum": ["a"]}, "minProperties": 2}, "minProperties"),
        ({"multipleOf": 10**9 + 7}, "multipleOf 1000000007 .* Give a minimum and a maximum"),
        ({"allOf": [{"multipleOf": 65537}, {"multipleOf": 65539}]}, "multipleOf 65537 with 65539"),
        ({"multipleOf": 0.3}, r"multipleOf 0\.3 can be kept to only"),
        ({"multipleOf": 0}, "multipleOf at # must be above zero"),
        ('{"maximum": 1e999}', "1e999 is beyond the range"),
        ({"const": "\ud800"}, "lone surrogate"),
        ({"pattern": "[]a]"}, "read .. differently"),
        ({"pattern": r"[^\ud83d\ude00]"}, "surrogate pair"),
        ({"maxLength": "3"}, "maxLength at # must be a number"),
        ({"type": "float"}, "type at # is 'float'"),
        ({"x-guidance": {"lenient": True}}, "lenient would let invalid values through"),
        ({"x-guidance": {"coerce_one_of": True}}, "coerce_one_of"),
        ({"x-guidance": {"whitespace": True}}, "no option 'whitespace'"),
        ({"x-guidance": {"item_separator": "[,;]"}}, "item_separator must be"),
        ({"x-guidance": {"key_separator": ":?"}}, "key_separator must be"),
        ({"x-guidance": {"whitespace_pattern": r"\s+"}}, "whitespace_pattern must be"),
        ({"items": {"x-guidance": {}}}, "x-guidance at #/items would have no effect"),
    ],
    ids=lambda each: f"{each!a:.60}",
)
def test_a_schema_that_cannot_be_kept_to_is_refused_with_the_reason(tok, schema, words):
    with pytest.raises(ValueError, match=words):
        Guided.json_schema(tok, schema)


@pytest.mark.parametrize(
    ("options", "taken", "banned"),
    [
        ({}, '{"a": [1, 2],"b":3}', '{"a":[1,  2]}'),
        ({"whitespace_flexible": True}, json.dumps({"a": [1, {}], "b": 2}, indent=2), '{"a":1 2}'),
        ({"whitespace_pattern": " {1,2}"}, '{  "a" : 1 }', '{   "a":1}'),
        ({"item_separator": ",", "key_separator": ": "}, '{"a": 1,"b": 2}', '{"a":1}'),
        ({"json_allowed_escapes": 'nrbtf"\\'}, r'"é\n"', r'"\u00e9"'),
        ({"json_allow_general_unicode_escapes": False}, r'"é\u0000"', r'"\u00e9"'),
    ],
    ids=lambda each: f"{each!a:.40}",
)
def test_each_layout_option_has_its_effect(tok, options, taken, banned):
    is_taken = judge(tok, Guided.json_schema(tok, {"x-guidance": options}))
    assert (is_taken(taken), is_taken(banned)) == (True, False)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel, extra="forbid"):
    kind: Literal["dog"]
    friends: list["Dog"] = []


class Colour(enum.Enum):
    GREY = "gris foncé"
    RED = "red"


class Everyday(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=30, pattern=r"^\S.*$")
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]
    counts: dict[str, int]
    by_colour: dict[Colour, float]
    share: float = pydantic.Field(gt=0, lt=1)
    born: datetime.date
    seen: pydantic.AwareDatetime | None
    lasted: datetime.timedelta
    key: uuid.UUID
    site: pydantic.HttpUrl
    address: ipaddress.IPv6Address
    point: tuple[float, int]
    anything: Any


EVERYDAY = Everyday(
    name='Zoë "猫" 😀',
    pets=[Cat(kind="cat", lives=9), Dog(kind="dog", friends=[Dog(kind="dog")])],
    counts={"é": -1, "éé": 10**20, "": 0, "a\\b": 2},
    by_colour={Colour.RED: -0.0, Colour.GREY: 6.02e23},
    share=1.5e-7,
    born="2024-02-29",
    seen="2001-12-31T23:59:59.25-08:00",
    lasted=datetime.timedelta(days=1, hours=2),
    key=uuid.UUID(int=2**100),
    site="https://example.com:8080/a%20b?c=d#e",
    address="2001:db8::1",
    point=(0.1 + 0.2, 3),
    anything=[{"a": {"a": None}, "b": [True, "\x00\n\x7f/"]}, {"a": 1e-300}],
)


@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_an_everyday_model_can_be_written_as_json_dumps_spells_it(tok, ensure_ascii, separators):
    text = json.dumps(EVERYDAY.model_dump(mode="json"), ensure_ascii=ensure_ascii, separators=separators)
    ids = [*tok.encode(text), tok.eos_token_id]
    for guided in (Guided.json_schema(tok, Everyday.model_json_schema()), Guided.json_object(tok)):
        masks = (guided._sequences.allowed([packed(ids[:length])])[0] for length in range(len(ids)))
        assert all(map(allows, masks, ids))


def test_whatever_is_written_under_an_everyday_model_is_valid(tok):
    schema = Everyday.model_json_schema()
    assert check_walks(Guided.json_schema(tok, schema), schema, seed=0, count=10) > 3
