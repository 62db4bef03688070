"""Finds the whole numbers in a processor's state and code, which may be widths, token ids or lengths."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tokstress._core.jobs import Build
from tokstress._subjects.profile import quietly
from tokstress._tracing.anatomy import ATOMS, is_array, is_tokenizer_class
from tokstress._tracing.frames import is_wrapper_code
from tokstress._tracing.graph import parts, walk
from tokstress._tracing.state import Watch, next_id

_MOST_LOOKED_AT = 2000
_MOST_ITEMS = 64
_TOKEN = re.compile(r"(eos|stop|trigger|(?<!max_)(?<!new_)(?<!num_)token|_ids?\b)[^.]*$", re.IGNORECASE)
_WIDTH = re.compile(r"\.\w*(vocab(_?size|_?len)?|width)$", re.IGNORECASE)


@dataclass(frozen=True)
class Numbers:
    widths: tuple[int, ...]
    """The numbers that look like the size of a vocabulary, the likeliest first."""
    tokens: tuple[int, ...]
    """The ids in attributes that are named like tokens, and the stop tokens of the processor's tokenizers."""
    others: tuple[int, ...]
    """All other numbers, which may be ids or lengths."""


def of_the_subject(build: Build) -> Numbers:
    return numbers_in(build())


def numbers_in(subject: Any) -> Numbers:
    watch, found = Watch(subject), list[tuple[str, Any]]()
    for path, value in islice(walk(subject, _with_closures), _MOST_LOOKED_AT):
        found += [(path, value), *((f".{name}", each) for name, each in _constants(value))]
    whole = [(path, n) for path, value in found for n in _whole_numbers(value) if 0 <= n < 1 << 21]
    held = [quietly(len, each) or 0 for each in watch.tokenizers] + list(map(next_id, watch.backends))
    widths = [*sorted((n for path, n in whole if _WIDTH.search(path)), reverse=True), *held]
    named = sorted((each for each in whole if _TOKEN.search(each[0])), key=lambda each: "[" in each[0])
    stops = [quietly(getattr, each, "eos_token_id") for each in watch.tokenizers]
    tokens = [*(n for _, n in named), *(each for each in stops if type(each) is int)]
    return Numbers(
        widths=tuple(dict.fromkeys(each for each in widths if 1 < each < 1 << 21)),
        tokens=tuple(dict.fromkeys(tokens)),
        others=tuple(dict.fromkeys(n for _, n in whole if n not in tokens and n not in widths)),
    )


def _with_closures(value: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(value):
        yield from (
            (f".{name}", each)
            for name, each in getattr(quietly(inspect.getclosurevars, value), "nonlocals", {}).items()
        )
    elif issubclass(type(value), set | frozenset):
        yield from (("[...]", each) for each in islice(value, _MOST_ITEMS))
    elif not is_tokenizer_class(type(value)):
        yield from islice(parts(value), _MOST_ITEMS)
        if issubclass(type(value), dict):
            yield from (("[...]", each) for each in islice(value, _MOST_ITEMS))


def _constants(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the values that a callable's class holds, and those that its own code names or spells out."""
    members = [(name, each) for cls in type(value).__mro__[:-1] for name, each in vars(cls).items()]
    if type(value) in ATOMS or not callable(value) or is_tokenizer_class(type(value)):
        return
    yield from members
    for function in filter(inspect.isfunction, [value, *(each for _, each in members)]):
        if is_wrapper_code(code := function.__code__) and not function.__module__.startswith("tokstress."):
            yield from ((name, function.__globals__.get(name)) for name in code.co_names)
            yield from (("", each) for each in (*code.co_consts, *(function.__defaults__ or ())))


def _whole_numbers(value: Any) -> list[int]:
    if is_array(value) and "int" in str(value.dtype):
        return quietly(lambda: value.reshape(-1)[:_MOST_ITEMS].tolist()) or []
    items = value[:_MOST_ITEMS] if type(value) in (list, tuple) else [value]
    return [each for each in items if type(each) is int]
