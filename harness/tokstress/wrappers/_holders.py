"""Makes an object again around other tokenizers. Only what leads to one is copied, so no weights are."""

import threading
from collections import defaultdict
from collections.abc import Callable, Container
from functools import lru_cache, partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

from tokstress.wrappers._state._anatomy import (
    Anatomy,
    Kind,
    contents,
    fill,
    is_any_tokenizer,
    kind_of,
    layout,
    parts,
)


def tokenizers_in(holder: Any, others: Container[int] = ()) -> tuple[dict[int, Any], dict[int, Any]]:
    """By id: the outermost tokenizers, among which count `others`; and all on the way to one of them."""
    nodes, found = Anatomy(holder).nodes, dict[int, Any]()
    holders_of: dict[int, list[Any]] = defaultdict(list)
    pending = [holder]
    while pending:
        for part in parts(node := pending.pop()):
            if id(part) not in nodes:
                continue
            if id(part) in others or is_any_tokenizer(part):
                found[id(part)] = part
            elif id(part) not in holders_of and part is not holder:
                pending.append(part)
            holders_of[id(part)].append(node)
    ways, pending = dict[int, Any](), list(found.values())
    while pending:
        new = {id(each): each for each in holders_of[id(pending.pop())] if id(each) not in ways}
        ways |= new
        pending += new.values()
    return found, ways


def around(holder: Any, wrap: Callable[[Any], object], others: Container[int] = ()) -> Any:
    """A new holder with `wrap(each)` for each tokenizer, even in a closure. All else is shared."""
    found, ways = tokenizers_in(holder, others)
    made = {key: wrap(each) for key, each in found.items()}
    plain = {key: each for key, each in ways.items() if kind_of(type(each)) is Kind.PLAIN}
    made |= {key: _blank(each) for key, each in plain.items()}
    for key, node in list(plain.items()):
        if "__dict__" in dir(type(node)):
            plain[id(vars(node))], made[id(vars(node))] = vars(node), vars(made[key])

    def new(node: Any) -> Any:
        if id(node) in ways and id(node) not in made:
            made[id(node)] = _rebuilt(node, new)
        return made.get(id(node), node)

    # Sets and dictionaries last, since they hash what they are given.
    for key, node in sorted(plain.items(), key=lambda item: layout(type(item[1]))[0] is not None):
        for each in contents(node):
            owner = getattr(getattr(each, "_target", None), "__self__", None) if _is_running(each) else None
            if owner is not None and id(owner) in ways:
                raise _refusal("a thread of its own")
        fill(made[key], list(map(new, contents(node))))
    return new(holder)


def _is_running(value: Any) -> bool:
    return issubclass(type(value), threading.Thread) and value.is_alive()


def _blank(node: Any) -> Any:
    cls = type(node)
    native: Any = next(base for base in cls.__mro__ if "__new__" in vars(base) and base.__module__ in _NATIVE)
    return CellType() if cls is CellType else native.__new__(cls)


_NATIVE = ("builtins", "types", "collections")


def _rebuilt(node: Any, new: Callable[[Any], Any]) -> Any:
    """What cannot be filled once it is made."""
    if type(node) is FunctionType:
        cells = node.__closure__ and tuple(map(new, node.__closure__))
        function = FunctionType(node.__code__, node.__globals__, None, new(node.__defaults__), cells)
        function.__kwdefaults__, function.__qualname__ = new(node.__kwdefaults__), node.__qualname__
        vars(function).update(vars(node))
        return function
    if type(node) is MethodType:
        return MethodType(new(node.__func__), new(node.__self__))
    if type(node) is partial:
        options = {name: new(each) for name, each in node.keywords.items()}
        return partial(new(node.func), *map(new, node.args), **options)
    if isinstance(node, tuple):
        return tuple.__new__(type(node), map(new, node))
    if hasattr(node, "cache_parameters"):
        return lru_cache(**node.cache_parameters())(new(node.__wrapped__))
    if type(node) is BuiltinFunctionType:
        return getattr(new(node.__self__), node.__name__)
    raise _refusal(f"a {type(node).__name__}")


def _refusal(what: str) -> TypeError:
    return TypeError(
        f"{what} would go on using the original tokenizer; "
        "build this object around make_thread_safe(tokenizer) instead"
    )
