"""This module walks an object's attributes and items, to name the part that does not survive a round trip."""

import reprlib
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from tokstress._core.history import Write
from tokstress._tracing.anatomy import ATOMS, is_tokenizer_class, slots_of, unwrapped
from tokstress.wrappers import _backends
from tokstress.wrappers._hooks import Cured
from tokstress.wrappers._pool import Pool

CONTAINERS = (dict, list, tuple, deque, set, frozenset)
_LARGE = 256
_MOST_DESCRIBED = 3000
_MOST_SEARCHED = 200_000
_brief = reprlib.Repr()
_brief.maxstring = 60

Visit = Callable[[str, Any], Iterable[tuple[str, Any]]]
Edges = Callable[[Any], Iterator[tuple[str, Any]]]


def reach(roots: Iterable[tuple[str, Any]], visit: Visit, most: int) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of everything that is reachable from `roots`, breadth first.

    `visit` is called once for each object, and returns the named values that the object holds. The search
    ends after `most` objects.
    """
    seen: dict[int, Any] = {}
    pending = deque(roots)
    while pending and len(seen) < most:
        name, value = pending.popleft()
        yield name, value
        if type(value) not in ATOMS and id(value) not in seen:
            seen[id(value)] = value
            pending.extend(visit(name, value))


def walk(root: Any, edges: Edges) -> Iterator[tuple[str, Any]]:
    """Yield the attribute path and value of everything that `edges` can reach from `root`.

    Each of our proxies is followed by the object that it stands for, under the same path.
    """

    def visit(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        with suppress(RuntimeError):  # another thread changed it
            yield from ((path + step, part) for step, part in edges(unwrapped(value)))

    for path, value in reach([("", root)], visit, _MOST_SEARCHED):
        yield path, value
        if (target := unwrapped(value)) is not value:
            yield path, target


def parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each item and attribute of `value`, with the step that leads to it, such as `.x` or `[0]`.

    None of the value's own code is run.
    """
    cls = type(value)
    if issubclass(cls, type | ModuleType | FunctionType):
        return
    if issubclass(cls, dict):
        for key, item in list(dict.items(value)):
            if type(key) not in ATOMS:
                yield ".keys()", key
            yield f"[{_brief.repr(key) if type(key) in ATOMS else '...'}]", item
    elif issubclass(cls, set | frozenset):
        yield from (("[...]", item) for item in list(value) if type(item) not in ATOMS)
    elif issubclass(cls, CONTAINERS):
        yield from ((f"[{index}]", item) for index, item in enumerate(list(value)))
    names = {MethodType: ("__self__", "__func__"), partial: ("func", "args", "keywords")}.get(cls, ())
    for name in (*names, *slots_of(cls), "__dict__"):
        with suppress(AttributeError):
            held = object.__getattribute__(value, name)
            for key, item in list(held.items()) if name == "__dict__" else [(name, held)]:
                yield ("._tokenizer", item.backend) if type(item) is Pool else (f".{key}", item)


def parts_and_code(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the objects that a value holds, and the classes, closures and globals that it refers to.

    cloudpickle may send any of those by value. Plain values such as numbers and strings are left out.
    """
    yield from ((step, part) for step, part in parts(value) if type(part) not in ATOMS)
    cls = type(value)
    if issubclass(cls, type):
        yield from ((f".{name}", member) for name, member in list(vars(value).items()))
        yield from ((f".__bases__[{index}]", base) for index, base in enumerate(value.__bases__))
    elif cls is FunctionType:
        for index, cell in enumerate(value.__closure__ or ()):
            with suppress(ValueError):  # not yet assigned
                yield f".__closure__[{index}].cell_contents", cell.cell_contents
        scope = value.__globals__
        yield from ((f".__globals__[{n!r}]", scope[n]) for n in value.__code__.co_names if n in scope)
        yield ".__defaults__", value.__defaults__
    elif cls in (staticmethod, classmethod):
        yield "", value.__func__
    elif cls is property:
        yield ".fget", value.fget
    elif cls not in CONTAINERS:
        yield ".__class__", value.__class__ if issubclass(cls, Cured) else cls


def full_name(definition: Any) -> str:
    return f"{getattr(definition, '__module__', '')}.{getattr(definition, '__qualname__', '')}"


def describe(root: Any) -> dict[str, str]:
    """Map each path within `root` to a short description, which is the same in every process."""
    state: dict[str, str] = {}
    for path, value in islice(walk(root, _small_parts), _MOST_DESCRIBED):
        state[path] = _describe_value(value)
        if _backends.is_backend(value):
            state |= {f"{path}.{name}": words for name, words in _backend_settings(value).items()}
    return state


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[Write, ...]:
    """Return the outermost differences between two results of `describe`."""
    found: list[Write] = []
    for path in {**old, **new}:
        before, after = (state.get(path, "<missing>") for state in (old, new))
        if before != after and not any(path.startswith((f"{e.state}.", f"{e.state}[")) for e in found):
            found.append(Write(path, before, after, None))
    return tuple(found)


def _small_parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Return the value's parts, unless it is a large container, a logger or a resource such as a lock."""
    cls = type(value)
    if issubclass(cls, CONTAINERS):
        return parts(value) if len(value) <= _LARGE else iter(())
    # These two attributes record the tokenizer's history, and do not affect its results.
    if is_tokenizer_class(cls):
        return (edge for edge in parts(value) if edge[0] not in (".init_kwargs", ".deprecation_warnings"))
    return iter(()) if is_resource(cls) or cls.__module__.startswith("logging") else parts(value)


def is_resource(cls: type) -> bool:
    """Return whether the class is one of the standard library's locks, queues, threads, files or the like."""
    homes = "_thread threading queue _queue concurrent asyncio _asyncio multiprocessing _io socket sqlite3"
    return cls.__module__.partition(".")[0] in (*homes.split(), "subprocess", "weakref", "_contextvars")


def _describe_value(value: Any) -> str:
    cls = type(value)
    if cls in ATOMS:
        return _brief.repr(value)
    if issubclass(cls, type | FunctionType):
        return full_name(value)
    if cls in CONTAINERS:
        return f"{len(value)} items"
    return f"<{full_name(value.__class__ if issubclass(cls, Cured) else cls)}>"


def _backend_settings(backend: Any) -> dict[str, str]:
    names = ("truncation", "padding", "encode_special_tokens")
    settings = dict(zip(names, map(_setting, _backends.settings_of(backend)), strict=True))
    settings["get_added_tokens_decoder()"] = f"{len(backend.get_added_tokens_decoder())} items"
    for name in _backends.COMPONENTS:
        digest = zlib.crc32(_backends.component_state(backend, name) or b"")
        settings[name] = f"{type(getattr(backend, name)).__name__} {digest:08x}"
    return settings


def _setting(value: Any) -> str:
    if not isinstance(value, dict):
        return repr(value)
    return "{" + ", ".join(f"{key}: {value[key]}" for key in ("max_length", "length") if key in value) + "}"


def tensors(root: Any) -> list[Any]:
    """Return the torch tensors that `root` holds."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return [v for _, v in walk(root, _small_parts) if issubclass(type(v), tensor)] if tensor else []
