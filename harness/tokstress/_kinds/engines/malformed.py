"""Parameters that a careless client might send, made from good ones. Every engine lets these through."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

_UNKNOWN = {"another_processors_key": 1}


def malformed(good: Sequence[str], checked: Collection[str], width: int) -> list[str]:
    """As JSON, each with one key spoilt or left out. The engine validates the keys in `checked` itself."""
    found, seen = [_UNKNOWN], set[str]()
    for params in map(json.loads, good):
        for key in (each for each in params if each not in checked and each not in seen):
            seen.add(key)
            found.append({name: value for name, value in params.items() if name != key} or _UNKNOWN)
            found += [params | {key: value} for value in _in_place_of(params[key], width)]
    return list(dict.fromkeys(map(json.dumps, found)))


def _in_place_of(value: Any, width: int) -> Iterator[Any]:
    """Other types, empty values, and ids beyond the vocabulary."""
    if isinstance(value, str):
        yield value[: (len(value) + 1) // 2]
    yield from ("?", "", 0, -1, 0.5, width, [], ["?"], [width])
