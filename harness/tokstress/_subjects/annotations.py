"""Reads the annotations of a function's parameters."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

_RECORD_ATTRIBUTES = ("model_fields", "_fields", "__attrs_attrs__", "__struct_fields__", "__required_keys__")


def annotation_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve one parameter's annotation on its own, so that another that cannot be resolved does no harm."""
    is_routine = inspect.isroutine(function) or inspect.isclass(function)
    home = inspect.unwrap(function if is_routine else type(function).__call__)
    scope = getattr(home, "__globals__", None) or vars(inspect.getmodule(home) or typing)
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    return typing.get_type_hints(holder, dict(scope), {}, include_extras=True)["it"]


def is_record(annotation: Any) -> bool:
    """Return whether the annotation is a dataclass, a pydantic model, a named tuple or a similar class."""
    if not inspect.isclass(annotation):
        return False
    return dataclasses.is_dataclass(annotation) or any(
        hasattr(annotation, each) for each in _RECORD_ATTRIBUTES
    )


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
    """Yield the classes that make up a type.

    The fields of a TypedDict count, but not those of other records.
    """
    for each in typing.get_args(annotation):
        yield from classes_in(each, seen)
    if inspect.isclass(cls := typing.get_origin(annotation) or annotation) and cls not in seen:
        yield cls
        if typing.is_typeddict(cls):
            for each in typing.get_type_hints(cls).values():
                yield from classes_in(each, seen | {cls})


def is_plain_data(cls: type) -> bool:
    """Return whether an instance of the class can be made without running any of the user's code."""
    homes = ("builtins", "collections", "collections.abc", "types", "typing")
    return cls.__module__ in homes or issubclass(cls, Enum) or typing.is_typeddict(cls)
