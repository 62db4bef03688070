"""This module splits the subschemas that apply to one value into cases that have no choice or reference left.

A value is valid if it is valid in any one case. What a case asks of a value's members stays a list of
subschemas, and is split only when it is reached, so recursive schemas need no special care.
"""

import json
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tokstress.offload._dialect._characters import Reading
from tokstress.offload._dialect._document import Subschema
from tokstress.offload._dialect._numbers import Bound, Numbers
from tokstress.offload._dialect._strings import Spelling
from tokstress.offload._grammar import Language

Subschemas = tuple[Subschema, ...]
"""Several subschemas that all apply to the same value."""

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "number": (int, Decimal),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_ASSERTIONS = {
    *("type", "enum", "minLength", "maxLength", "pattern", "format", "contentEncoding"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("items", "prefixItems", "minItems", "maxItems", "minProperties", "maxProperties"),
    *("properties", "patternProperties", "additionalProperties", "propertyNames", "required"),
}
_UNSUPPORTED = {
    *("not", "if", "contains", "uniqueItems", "unevaluatedItems", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
}
_BOUND_KEYWORDS = (
    ("minimum", "exclusiveMinimum", operator.ge, operator.gt),
    ("maximum", "exclusiveMaximum", operator.le, operator.lt),
)
_MOST_CASES = 10_000


@dataclass(frozen=True)
class Case:
    """One way for a value to be valid: the subschemas that it must satisfy once every choice is made."""

    parts: Subschemas = ()
    """The subschemas whose own keywords apply.

    Their `$ref`, `allOf`, `anyOf` and `oneOf` are already expanded.
    """
    one_ofs: tuple[tuple[Subschema, int], ...] = ()
    """Each `oneOf` that led to this case, with the index of the branch taken. No other branch may hold."""
    types: list[str] = field(init=False, compare=False)
    """The JSON types that a valid value may have. An integer counts as a number."""

    def __post_init__(self) -> None:
        lists = [["number" if name == "integer" else name for name in each] for each in self._type_lists()]
        types = [name for name in _TYPES if all(name in each for each in lists) and all(self.enums(name))]
        object.__setattr__(self, "types", types)

    def __and__(self, other: "Case") -> "Case":
        parts, one_ofs = dict.fromkeys(self.parts + other.parts), dict.fromkeys(self.one_ofs + other.one_ofs)
        return Case(tuple(parts), tuple(one_ofs))

    def _type_lists(self) -> list[list[str]]:
        lists = []
        for part in self.having("type"):
            names = part.body["type"] if isinstance(part.body["type"], list) else [part.body["type"]]
            if unknown := [each for each in names if each not in (*_TYPES, "integer")]:
                raise part.refusal(
                    "type", f"is {unknown[0]!r:.80}. Use integer, or one of {', '.join(_TYPES)}"
                )
            lists.append(names)
        return lists

    def having(self, keyword: str) -> list[Subschema]:
        return [part for part in self.parts if keyword in part.body]

    def enums(self, name: str) -> list[list[Any]]:
        """Return, for each `enum` in this case, those of its values that have the JSON type `name`."""
        return [[v for v in part.body["enum"] if type(v) in _TYPES[name]] for part in self.having("enum")]

    def shared_values(self, name: str) -> list[Any] | None:
        """Return the values of the JSON type `name` that are in every `enum`.

        None means that the case has no `enum`. An empty list means that its enums have no such value in
        common.
        """
        if not (enums := self.enums(name)):
            return None
        shared = set.intersection(*map(set, enums))
        return [each for each in enums[0] if each in shared]

    def sizes(self, of: str) -> tuple[int, int | None]:
        """Return the tightest minimum and maximum, where `of` is "Length", "Items" or "Properties"."""
        least, most = ([_count(p, side + of) for p in self.having(side + of)] for side in ("min", "max"))
        return max(least, default=0), min(most, default=None)

    def numbers(self) -> Numbers:
        divisors = [part.get("multipleOf", int | Decimal) for part in self.having("multipleOf")]
        for part in self.having("multipleOf"):
            if part.body["multipleOf"] <= 0:
                raise part.refusal("multipleOf", "must be above zero")
        is_integer = any("number" not in each for each in self._type_lists())
        bounds = [bound for part in self.parts for bound in _bounds(part)]
        return Numbers(is_integer, bounds, divisors, self.enums("number"))

    def required(self) -> list[str]:
        for part in self.having("required"):
            if not all(isinstance(each, str) for each in part.get("required", list)):
                raise part.refusal("required", "must be an array of strings")
        return list(dict.fromkeys(name for part in self.having("required") for name in part.body["required"]))

    def keys_under(self, keyword: str) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.get(keyword, dict, {})))

    def for_key(self, name: str, *, beyond_doubt: bool = False) -> Subschemas:
        """Return the subschemas that apply to the value of the property `name`.

        Python and ECMA-262 may disagree on whether a pattern matches the name. Then the subschemas for both
        answers apply, or with `beyond_doubt` only those that apply under either answer.
        """
        patterns = self.keys_under("patternProperties")
        sure, possible = (
            {each for each in patterns if _pattern_matches_key(each, reading, name)}
            for reading in (Reading.SURE, Reading.POSSIBLE)
        )
        if beyond_doubt:
            return self.for_member(name, applying=sure, covering=possible)
        return self.for_member(name, applying=possible, covering=sure)

    def for_member(self, name: str | None, applying: set[str], covering: set[str]) -> Subschemas:
        """Return the subschemas that apply to a property's value, given the patterns that its key matches.

        The subschemas of the `applying` patterns are included. A `covering` pattern exempts the key from
        `additionalProperties`. `name` is None for a key that is not listed in `properties`.
        """
        found = []
        for part in self.parts:
            patterns = part.get("patternProperties", dict, {})
            if name in part.get("properties", dict, {}):
                found.append(part.child("properties", name))
            elif "additionalProperties" in part.body and not covering & patterns.keys():
                found.append(part.child("additionalProperties"))
            found += [part.child("patternProperties", each) for each in patterns if each in applying]
        return tuple(found)

    def prefix_length(self) -> int:
        lists = [part.body.get(keyword) for part in self.parts for keyword in ("items", "prefixItems")]
        return max((len(each) for each in lists if isinstance(each, list)), default=0)

    def for_item(self, index: int) -> Subschemas:
        """Return the subschemas that apply to an array's item at this index."""
        found = []
        for part in self.parts:
            is_in_prefix = index < len(part.get("prefixItems", list, []))
            if is_in_prefix:
                found.append(part.child("prefixItems", index))
            if isinstance(items := part.body.get("items"), list):
                if index < len(items):
                    found.append(part.child("items", index))
                elif "additionalItems" in part.body:
                    found.append(part.child("additionalItems"))
            # Before 2020 there was no `prefixItems` to exempt anything from `items`.
            elif "items" in part.body and (not is_in_prefix or part.oldest_draft() < 2020):
                found.append(part.child("items"))
        return tuple(found)


def cases_of(subschemas: Iterable[Subschema], *, beyond_doubt: bool = False) -> list[Case]:
    """Return the cases in which a value satisfies all the subschemas.

    A keyword that the schema's draft ignores is still applied, since its author meant it. With
    `beyond_doubt`, such a keyword is ignored, as a validator would ignore it.
    """
    known: dict[Subschema, list[Case] | None] = {}  # The value is None while that subschema is being split.

    def split(schema: Subschema) -> list[Case]:
        if schema not in known:
            known[schema] = None
            known[schema] = _split(schema, split, beyond_doubt)
        if (cases := known[schema]) is None:
            raise schema.refusal("$ref", "leads back to itself for the same value. Remove the loop")
        return cases

    return _product(map(split, subschemas))


def _product(factors: Iterable[list[Case]]) -> list[Case]:
    """Return every way to combine one case from each factor, leaving out those that no type can satisfy."""
    cases = [Case()]
    for factor in factors:
        if len(cases) * len(factor) > _MOST_CASES:
            raise ValueError(f"anyOf, oneOf and enum make over {_MOST_CASES:,} cases of one value. Use fewer")
        cases = [both for both in dict.fromkeys(a & b for a in cases for b in factor) if both.types]
    return cases


def _split(schema: Subschema, split: Callable[[Subschema], list[Case]], beyond_doubt: bool) -> list[Case]:
    keywords = list(schema.body)
    if beyond_doubt and "$ref" in keywords and schema.oldest_draft() <= 7:
        keywords = ["$ref"]
    if beyond_doubt and "const" in keywords and schema.oldest_draft() == 4:
        keywords.remove("const")

    def branches(keyword: str) -> list[list[Case]]:
        children = [schema.child(keyword, index) for index in range(len(schema.get(keyword, list)))]
        return [split(each) for each in children]

    # The order of the factors is the order in which properties are written.
    factors = []
    for keyword in keywords:
        if keyword in _UNSUPPORTED and not (keyword == "uniqueItems" and schema.body[keyword] is False):
            raise schema.refusal(keyword, "is not supported. Remove it, and check for it after parsing")
        # Later drafts say that this only describes a string.
        if keyword == "contentMediaType" and schema.draft == 7 and schema.body[keyword] == "application/json":
            raise schema.refusal(
                keyword, "is not supported in draft 7. Remove it, and parse the string yourself"
            )
        if keyword == "x-guidance" and schema is not schema.root:
            raise schema.refusal(keyword, "would have no effect. Move it to the top of the schema")
        if keyword == "$ref":
            factors.append(split(schema.target()))
        elif keyword == "allOf":
            factors += branches(keyword)
        elif keyword == "anyOf":
            factors.append([case for branch in branches(keyword) for case in branch])
        elif keyword == "oneOf":
            numbered = enumerate(branches(keyword))
            factors.append([case & Case((), ((schema, n),)) for n, branch in numbered for case in branch])
        elif keyword == "const":
            factors.append(_constants(schema, keyword, [schema.body[keyword]]))
        elif keyword == "enum":
            factors.append(_constants(schema, keyword, schema.get(keyword, list)))
        elif keyword == "properties":
            factors.append([Case((schema,))])
    if _ASSERTIONS.intersection(keywords):
        factors.append([Case((schema,))])
    return _product(factors)


def _constants(schema: Subschema, keyword: str, values: list[Any]) -> list[Case]:
    """Turn the values of an `enum` or `const` into cases.

    All the scalars share one case. Each array or object gets its own, with a schema that only that value
    matches.
    """
    bodies: list[dict[str, Any]] = [{"enum": [each for each in values if not isinstance(each, list | dict)]}]
    for value in values:
        if isinstance(value, list):
            sizes = {"minItems": len(value), "maxItems": len(value)}
            bodies.append({"type": "array", "prefixItems": [{"const": each} for each in value], **sizes})
        elif isinstance(value, dict):
            members = {name: {"const": each} for name, each in value.items()}
            closed = {"required": list(value), "additionalProperties": False}
            bodies.append({"type": "object", "properties": members, **closed})
    return [Case((schema.stand_in(f"{keyword}/{n}", body),)) for n, body in enumerate(bodies)]


def _count(part: Subschema, keyword: str) -> int:
    value = part.get(keyword, int | Decimal)
    if value < 0 or value != int(value):
        raise part.refusal(keyword, f"must be a whole number that is not negative, and is {value}")
    if value >= 2**31 and keyword.startswith("min"):
        raise part.refusal(keyword, "is too large for any output. Lower it")
    return min(int(value), 2**31 - 1)


def _bounds(part: Subschema) -> Iterator[Bound]:
    for inclusive, exclusive, reaches, passes in _BOUND_KEYWORDS:
        flag = part.body.get(exclusive)  # in draft 4, it is true or false
        if inclusive in part.body:
            yield passes if flag is True else reaches, part.get(inclusive, int | Decimal)
        if exclusive in part.body and not isinstance(flag, bool):
            yield passes, part.get(exclusive, int | Decimal)


@lru_cache(maxsize=1024)
def _pattern_matches_key(pattern: str, reading: Reading, text: str) -> bool:
    """Return whether the pattern is found in the text.

    We ask the engine, as `re` can take exponential time.
    """
    return bool(Language(Spelling().matching(pattern, reading)).among([json.dumps(text)]))
