"""Rewrites a JSON schema wherever the engine would take it to mean something else, or has it refused."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tokstress.offload._dialect import _numbers
from tokstress.offload._dialect._regex import translated
from tokstress.offload._grammar import REFUSED

# Given free whitespace, a weak model can write nothing else until it runs out of tokens.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_APPLICATORS = {"allOf", "anyOf", "oneOf", "$ref"}
_MEETING = {*_APPLICATORS, *_numbers.BOUNDS, "multipleOf", "properties", "additionalProperties", "items"}


def schema_rule(schema: Any) -> str:
    """The grammar of the JSON texts that are valid."""
    if isinstance(schema, Mapping) or schema is True:
        schema = json.dumps(schema, allow_nan=False, default=_as_dict)
    if not isinstance(schema, str | bytes):
        raise TypeError(f"expected a JSON schema as a dict or as JSON text, got {schema!r:.80}")
    return _rule(schema)


@functools.lru_cache(maxsize=32)
def _rule(text: str | bytes) -> str:
    schema = _parsed(text)
    parts = list(_subschemas(schema))
    for part in parts:
        _numbers.settle_flags(part)
    # Which parts apply to one value is known only to the engine. Where any may, take it that all do.
    merged = parts if any(map(_merges, parts)) else None
    bounds = merged and _found(merged, *_numbers.BOUNDS)
    divisors = merged and _found(merged, "multipleOf")
    has_integers = any("integer" in _types(each) for each in parts)
    for part in parts:
        try:
            _check_numbers(part, divisors or _found([part], "multipleOf"), has_integers)
            _numbers.exclude_whole_bounds(part, bounds or _found([part], *_numbers.BOUNDS))
            _translate_patterns(part)
            _settle_items(part)
        except ValueError as error:
            # The engine reports this only if it comes here, so an unused definition or an example is no harm.
            part["type"] = f"{REFUSED}{error}"
    return f"%json {json.dumps(schema, ensure_ascii=False)}"


def _parsed(text: str | bytes) -> dict[str, Any]:
    try:
        schema = json.loads(text, parse_float=_numbers.read_float)
        json.dumps(schema, allow_nan=False)  # `loads` takes NaN and Infinity
    except ValueError as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    schema = {} if schema is True else schema
    if not isinstance(schema, dict) or not isinstance(options := schema.get("x-guidance", {}), dict):
        raise TypeError(f"expected a JSON schema as a dict or as JSON text, got {schema!r:.80}")
    return {**schema, "x-guidance": {**_LAYOUT, **options}}


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a JSON schema cannot hold {value!r:.80}")
    return dict(value)


def _subschemas(value: Any) -> Iterator[dict[str, Any]]:
    """Also what is under an unknown keyword, since `$ref` may point there."""
    if isinstance(value, list):
        for each in value:
            yield from _subschemas(each)
    elif isinstance(value, dict):
        yield value
        for key, each in value.items():
            if key in _BY_NAME and isinstance(each, dict):
                yield from _subschemas(list(each.values()))
            elif key not in ("const", "enum"):
                yield from _subschemas(each)


def _merges(part: dict[str, Any]) -> bool:
    has_siblings = part.keys() & _APPLICATORS and len(part.keys() & {*_MEETING, "prefixItems"}) > 1
    return bool(has_siblings or part.keys() & {"allOf", "patternProperties"})


def _found(parts: list[dict[str, Any]], *keys: str) -> list[float]:
    return sorted({each for part in parts for each in _numbers.numbers_at(part, keys).values()})


def _types(part: dict[str, Any]) -> list[Any]:
    types = part.get("type", "number")
    return types if isinstance(types, list) else [types]


def _check_numbers(part: dict[str, Any], divisors: list[float], has_integers: bool) -> None:
    _numbers.check_constants([part.get("const"), part.get("enum")], meets_integer=has_integers)
    if "number" in _types(part):
        _numbers.check_bounds(part, "number")
    if has_integers and ("number" in _types(part) or "integer" in _types(part)):
        _numbers.check_bounds(part, "integer")
    if "multipleOf" in part:
        _numbers.check_divisors(divisors)


def _translate_patterns(part: dict[str, Any]) -> None:
    if isinstance(part.get("pattern"), str):
        part["pattern"] = translated(part["pattern"], is_whole=False)
    if isinstance(part.get("patternProperties"), dict):
        patterns = {translated(key, is_whole=False): each for key, each in part["patternProperties"].items()}
        if len(patterns) < len(part["patternProperties"]):
            raise ValueError("two patternProperties match the same keys")
        part["patternProperties"] = patterns


def _settle_items(part: dict[str, Any]) -> None:
    """The engine drops `prefixItems` beside `additionalItems`, and that in turn if `$ref` or the like parts
    it from `items`."""
    if "additionalItems" in part:
        additional = part.pop("additionalItems")
        if isinstance(part.get("items"), list):
            part["items"], part["additionalItems"] = part.pop("items"), additional
    if "prefixItems" in part and isinstance(part.get("items"), list):
        raise ValueError("beside prefixItems, items must be one schema and not a list")
