"""Derives malformed request parameters from good ones. No engine rejects these before the processor."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

_UNKNOWN = {"another_processors_key": 1}


def malformed(good: Sequence[str], checked: Collection[str], width: int) -> list[str]:
    """Return JSON parameters that each have one bad or missing key. Keys in `checked` are left intact."""
    found, seen = [_UNKNOWN], set[str]()
    for params in map(json.loads, good):
        for key in (each for each in params if each not in checked and each not in seen):
            seen.add(key)
            found.append({name: value for name, value in params.items() if name != key} or _UNKNOWN)
            found += [params | {key: value} for value in _in_place_of(params[key], width)]
    return list(dict.fromkeys(map(json.dumps, found)))


def _in_place_of(value: Any, width: int) -> Iterator[Any]:
    """Yield bad replacements for a value: other types, empty values, and ids beyond the vocabulary."""
    if isinstance(value, str):
        yield value[: (len(value) + 1) // 2]
    yield from ("?", "", 0, -1, 0.5, width, [], ["?"], [width])
