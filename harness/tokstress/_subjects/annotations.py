"""Reads the annotations of a function's parameters."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

_OF_A_RECORD = ("model_fields", "_fields", "__attrs_attrs__", "__struct_fields__", "__required_keys__")


def annotation_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Each is resolved by itself, so that one that cannot be, such as the subject's, spoils no other."""
    is_routine = inspect.isroutine(function) or inspect.isclass(function)
    home = inspect.unwrap(function if is_routine else type(function).__call__)
    scope = getattr(home, "__globals__", None) or vars(inspect.getmodule(home) or typing)
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    return typing.get_type_hints(holder, dict(scope), {}, include_extras=True)["it"]


def is_record(annotation: Any) -> bool:
    """A dataclass, a pydantic model, a named tuple or the like."""
    if not inspect.isclass(annotation):
        return False
    return dataclasses.is_dataclass(annotation) or any(hasattr(annotation, each) for each in _OF_A_RECORD)


def takes_records(function: Callable[..., Any]) -> bool:
    """Whether a parameter is annotated with a record or an enum, or with a list or union of them."""
    for parameter in _parameters(function):
        with suppress(Exception):
            classes = classes_in(annotation_of(function, parameter))
            if any(is_record(each) or issubclass(each, Enum) for each in classes):
                return True
    return False


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return [
            each
            for each in inspect.signature(function).parameters.values()
            if each.annotation is not each.empty
        ]
    except (TypeError, ValueError):
        return []


def classes_in(annotation: Any, seen: frozenset[type] = frozenset()) -> Iterator[type]:
    """Those that a value of this type is made of, short of what is inside a record that has a constructor."""
    for each in typing.get_args(annotation):
        yield from classes_in(each, seen)
    if inspect.isclass(cls := typing.get_origin(annotation) or annotation) and cls not in seen:
        yield cls
        for each in typing.get_type_hints(cls).values() if typing.is_typeddict(cls) else ():
            yield from classes_in(each, seen | {cls})


def is_plain_data(cls: type) -> bool:
    """Making one runs no code of the user's."""
    homes = ("builtins", "collections", "collections.abc", "types", "typing")
    return cls.__module__ in homes or issubclass(cls, Enum) or typing.is_typeddict(cls)
