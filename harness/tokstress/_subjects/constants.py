"""Finds the string constants in a subject's own code, such as "</think>".

A text that contains such a string may take another path through that code.
"""

from collections.abc import Iterator
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from tokstress._tracing import graph
from tokstress._tracing.anatomy import is_any_tokenizer
from tokstress._tracing.frames import is_wrapper_code
from tokstress._tracing.state import is_users_class

_MOST_LOOKED_AT = 2000
_MOST_ITEMS = 32
_LONGEST_STRING = 32
_MOST_STRINGS = 24


def strings_in(subject: Any) -> tuple[str, ...]:
    """Return the short strings in the subject's code, markers first. Whole sentences are left out."""
    found: dict[str, None] = {}
    for _, value in islice(graph.walk(subject, _own_parts), _MOST_LOOKED_AT):
        if type(value) is not str or not 0 < len(value) <= _LONGEST_STRING:
            continue
        if value.count(" ") < 2 and value.isascii():
            found[value] = None
    return tuple(sorted(found, key=lambda each: not is_marker(each))[:_MOST_STRINGS])


def is_marker(string: str) -> bool:
    """Return whether the string looks like markup, such as "</think>", and not like plain words."""
    return len(string) > 1 and not string.replace(" ", "").replace(".", "").isidentifier()


def _own_parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parts of a value that may lead to the user's own code and its constants."""
    cls = type(value)
    if cls is FunctionType:
        if is_wrapper_code(code := value.__code__) and not str(value.__module__).startswith("tokstress."):
            yield from (("", each) for each in (code, value.__defaults__))
            yield from (("", value.__globals__.get(name)) for name in code.co_names)
            yield from graph.parts_and_code(value)
    elif cls is CodeType:
        yield from (("", each) for each in value.co_consts)
    elif cls is frozenset or cls is set:
        yield from (("", each) for each in sorted(islice(value, _MOST_ITEMS), key=repr))
    elif issubclass(cls, graph.CONTAINERS):
        keys = list(islice(value, _MOST_ITEMS)) if issubclass(cls, dict) else []
        yield from (*(("", each) for each in keys), *islice(graph.parts(value), _MOST_ITEMS))
    elif issubclass(cls, type):
        members = vars(value).items() if is_users_class(value) else ()
        yield from (("", each) for name, each in members if callable(each) or not name.startswith("__"))
        yield from (("", each) for each in value.__bases__)
    elif cls in (staticmethod, classmethod, property):
        yield from graph.parts_and_code(value)
    elif is_users_class(cls) or any(map(is_users_class, cls.__mro__)):
        yield from (("", cls), *(() if is_any_tokenizer(value) else graph.parts(value)))
