"""Watches the state that a subject can reach, and names what changes.

It only reads. The explorer asks after every line, so "did anything change?" is one flat comparison by
identity, and the object graph is walked again only when the answer is yes.
"""

import operator
import reprlib
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from tokstress._signatures import positional
from tokstress._tracing import files, graph
from tokstress._tracing.anatomy import (
    ATOMS,
    is_compiled,
    is_tokenizer_class,
    is_uncompiled,
    slots_of,
    unwrapped,
)
from tokstress._tracing.frames import Owner, is_wrapper_code, owner, subject_file
from tokstress.wrappers._backends import COMPONENTS, component_state
from tokstress.wrappers._hooks import Cured
from tokstress.wrappers._pool import Pool
from tokstress.wrappers._replicas import Replica

Change = tuple[str, str, str]
"""The state's name, and its value before and after."""

factory: Callable[[], Any] | None = None
"""The user's factory, if the target is one."""
FILE = "a file"
"""The state's name for any file. A path would make the ids of findings differ between machines."""
BOOKKEEPING = "tokstress."
"""The prefix of the names of states that are our pools' own records."""
_LARGE = 256
"""A container with more items, such as a vocabulary, is watched by its length alone."""
_LARGE_COMPONENT = 16_384
_MOST_OBJECTS = 2000
_HOLDER_MODULES = {"queue", "types", "argparse", "collections", "_thread", "_threading_local"}
_CONTAINERS = (dict, list, set, deque, tuple)
_MISSING = "<unset>"
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 70
_brief.maxlevel = 2


class Watch:
    def __init__(self, subject: Any, *, past_pools: bool = False) -> None:
        """With `past_pools`, the replicas and records of our pools are left out."""
        self._subject, self._past_pools = subject, past_pools
        self._backend_type = getattr(sys.modules.get("tokenizers"), "Tokenizer", ())
        self._tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
        self._handles: dict[int, tuple[int, list[str]]] = {}
        self._walk()

    def changes(self) -> list[Change]:
        """Return what has changed since the last call."""
        try:
            items, sizes_and_settings = self._read()
            if (
                len(items) == len(self._items)
                and all(map(operator.is_, items, self._items))
                and sizes_and_settings == self._sizes_and_settings
                and files.written == self._files
                and all(tensor._version == version for _, tensor, version in self._tensors)
            ):
                return []
            found = list(self._differences())
            self._walk()
        except RuntimeError:  # another thread changed a container under us; the next look will see it
            return []
        return found

    def own_containers(self) -> list[Any]:
        """Return the small containers, apart from a tokenizer's own and any object's `__dict__`."""
        return [
            each for name, each, _ in self._small if not name.startswith("tokenizer.") and name[-1] != "."
        ]

    def _read(self) -> tuple[list[Any], list[Any]]:
        items = list(chain.from_iterable(self._views))
        items += [_slot(holder, slot) for _, holder, slot, _ in self._slots]
        sizes_and_settings: list[Any] = [len(container) for _, container, _ in self._large]
        return items, sizes_and_settings + [self._settings(backend) for backend in self._editable]

    def _settings(self, backend: Any) -> dict[str, Any]:
        if is_uncompiled(backend):
            return {"truncation": backend.truncation, "padding": backend.padding}
        next_id, components = self._handles[id(backend)]
        return {
            "truncation": backend.truncation,
            "padding": backend.padding,
            "encode_special_tokens": backend.encode_special_tokens,
            "added_token": backend.id_to_token(next_id),
            **{name: component_state(backend, name) or b"" for name in components},
        }

    def _differences(self) -> Iterator[Change]:
        for name, container, old in self._small:
            if name.endswith("."):  # attributes: each is a state of its own
                for key in old.keys() | container.keys():
                    if old.get(key, _MISSING) is not container.get(key, _MISSING):
                        yield (
                            f"{name}{key}",
                            _show(old.get(key, _MISSING)),
                            _show(container.get(key, _MISSING)),
                        )
            elif len(old) != len(container) or any(map(operator.is_not, _view(old), _view(container))):
                yield name, _show(old), _show(container)
        for name, holder, slot, old in self._slots:
            if _slot(holder, slot) is not old:
                yield name, _show(old), _show(_slot(holder, slot))
        for name, container, length in self._large:
            if len(container) != length:
                yield name.rstrip("."), f"{length} items", f"{len(container)} items"
        for path, times in list(files.written.items()):
            if times and times != self._files.get(path):
                yield FILE, path, "empty, and open for writing"
        for name, tensor, version in self._tensors:
            if tensor._version != version:
                yield name, f"<Tensor, version {version}>", f"<Tensor, version {tensor._version}>"
        for backend, old in zip(self._editable, self._sizes_and_settings[len(self._large) :], strict=True):
            for key, value in self._settings(backend).items():
                if value != old[key]:
                    yield f"backend.{key}", *_show_both(old[key], value)

    def _walk(self) -> None:
        self._files = dict(files.written)
        self.backends: list[Any] = []
        """The native tokenizers that can encode, of any version of tokenizers."""
        self._editable: list[Any] = []
        """The native tokenizers that have settings. From tokenizers 1.0 on, these cannot encode."""
        self.tokenizers: list[Any] = []
        self._small: list[tuple[str, Any, Any]] = []
        self._large: list[tuple[str, Any, int]] = []
        self._slots: list[tuple[str, Any, str, Any]] = []
        self._tensors: list[tuple[str, Any, int]] = []
        roots = [("subject", self._subject)]
        if positional(self._subject) is not None:  # what a factory hands to every request
            roots.append(("factory", factory))
        deque(graph.reach(roots, self._visit, _MOST_OBJECTS), maxlen=0)
        self._views = [_view(container) for _, container, _ in self._small]
        self._items, self._sizes_and_settings = self._read()

    def _visit(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        # `type`, not `isinstance`: a proxy may claim to be what it wraps.
        if (cls := type(value)) is ModuleType:  # only what a function names in it is followed
            return
        if is_compiled(value):
            self.backends.append(value)
        elif is_uncompiled(value):
            self._editable.append(value)
        elif issubclass(cls, self._backend_type):
            self.backends.append(value)
            self._editable.append(value)
            if id(value) not in self._handles:
                self._handles[id(value)] = next_id(value), _small_components(value)
        elif issubclass(cls, _CONTAINERS):
            yield from self._visit_container(name, value)
            if hasattr(value, "__dict__") and _is_subject_class(cls):
                yield from self._visit_instance(value)
        elif issubclass(cls, self._tensor_type) and not value.is_inference():
            self._tensors.append((name, value, value._version))  # which every write in place moves on
        elif cls is Pool:  # not its guard, whose records decide no answer
            yield name, value.backend
            if not self._past_pools:
                yield from ((f"{BOOKKEEPING}Pool", each) for each in (value.slots, value.shortcuts))
        elif cls is Replica:
            yield name, value.backend
        elif (target := unwrapped(value)) is not value:
            yield name, target
        elif cls is FunctionType:
            yield from self._visit_function(value)
        elif cls is MethodType:
            yield from ((name, value.__self__), (name, value.__func__))
        elif cls is partial:
            yield from ((name, part) for part in (value.func, value.args, value.keywords))
        elif cls in (property, staticmethod, classmethod):
            yield name, getattr(value, "fget", None) or getattr(value, "__func__", None)
        elif issubclass(cls, type):
            if issubclass(value, Cured):
                yield from ((name, base) for base in value.__bases__)
            elif is_users_class(value):
                yield from self._visit_container(f"{value.__name__}.", vars(value))
                yield from ((name, base) for base in value.__bases__)
        elif cls.__module__ in _HOLDER_MODULES or _is_subject_class(cls):
            yield from self._visit_instance(value, cls.__module__ == "queue" and name.startswith(BOOKKEEPING))
        elif cls.__module__ == "functools":  # lru_cache
            yield name, getattr(value, "__wrapped__", None)

    def _visit_container(self, name: str, container: Any) -> Iterator[tuple[str, Any]]:
        if len(container) > _LARGE:
            self._large.append((name, container, len(container)))
            return
        keyed = isinstance(container, Mapping)
        copy: Any = dict(container) if keyed else list(container)
        if not isinstance(container, tuple):
            self._small.append((name, container, copy))
        if name.endswith("."):
            skipped = _skipped_in_a_model(copy)
            yield from ((f"{name}{key}", item) for key, item in copy.items() if key not in skipped)
        else:
            yield from ((name, item) for item in _view(copy))

    def _visit_instance(self, instance: Any, belongs_to_a_pool: bool = False) -> Iterator[tuple[str, Any]]:
        cls = type(instance)
        prefix = "tokenizer." if is_tokenizer_class(cls) else f"{cls.__name__}."
        prefix = (
            BOOKKEEPING * (belongs_to_a_pool or cls.__module__.startswith("tokstress.wrappers.")) + prefix
        )
        self.tokenizers += [instance] * is_tokenizer_class(cls)
        with suppress(AttributeError):
            # A `threading.local` has a dictionary for each thread, which only its own lookup finds.
            lookup = getattr if cls.__module__ == "_thread" else object.__getattribute__
            yield from self._visit_container(prefix, lookup(instance, "__dict__"))
        for slot in slots_of(cls):
            self._slots.append((prefix + slot, instance, slot, _slot(instance, slot)))
            yield prefix + slot, _slot(instance, slot)
        yield prefix, cls

    def _visit_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        if not is_wrapper_code(code):
            return
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._slots.append((variable, cell, "cell_contents", _slot(cell, "cell_contents")))
            yield variable, _slot(cell, "cell_contents")
        if _is_ours(function.__module__):
            return
        scope = function.__globals__
        for variable in code.co_names:
            if variable in scope:
                self._slots.append((variable, scope, variable, scope[variable]))
                yield variable, scope[variable]
        for module in (scope[name] for name in code.co_names if _is_wrapper_module(scope.get(name))):
            for variable in vars(module).keys() & code.co_names:  # such as `settings.DEFAULTS`
                name = f"{module.__name__}.{variable}"
                self._slots.append((name, vars(module), variable, vars(module)[variable]))
                yield name, vars(module)[variable]
        yield from ((f"{function.__name__}() default", each) for each in function.__defaults__ or ())


def _skipped_in_a_model(attributes: dict[Any, Any]) -> Collection[Any]:
    """Name the hooks and pretrained layers of a torch module, which would use up our limit of objects."""
    if "_forward_hooks" not in attributes:
        return ()
    layers = ("_modules", "_parameters") if {"config", "name_or_path"} <= attributes.keys() else ()
    return {*layers, *(key for key in attributes if key.endswith(("_hooks", "_kwargs", "_called")))}


def next_id(backend: Any) -> int:
    """The id of the next token to be added. Asking whether it is taken is the quick way to notice one.

    `get_vocab_size()` is not: before tokenizers 0.23 it builds the whole vocabulary.
    """
    return int(max(backend.get_vocab_size(False), max(backend.get_added_tokens_decoder(), default=-1) + 1))


def _small_components(backend: Any) -> list[str]:
    """Name the components that are quick to serialise. A normalizer with a precompiled table is not."""
    return [name for name in COMPONENTS if len(component_state(backend, name) or b"") < _LARGE_COMPONENT]


def _is_ours(module: str | None) -> bool:
    """Whether the module is ours. Our classes and globals hold no state, so we do not walk them."""
    return (module or "").startswith("tokstress.")


def _is_subject_class(cls: type) -> bool:
    path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if path is None:  # native, or sent here by value
        return cls.__module__ not in sys.builtin_module_names
    return subject_file(path) is not None


def is_users_class(cls: type) -> bool:
    functions = [each for each in vars(cls).values() if type(each) is FunctionType]
    functions = [_beneath_our_hooks(each) for each in functions]
    if not functions:  # it may still hold defaults
        return _is_wrapper_module(sys.modules.get(cls.__module__))
    return not _is_ours(cls.__module__) and any(
        is_wrapper_code(each.__code__) and not _is_ours(each.__globals__.get("__name__"))
        for each in functions
    )


def _beneath_our_hooks(function: Any) -> Any:
    while (
        _is_ours(function.__globals__.get("__name__"))
        and type(getattr(function, "__wrapped__", None)) is FunctionType
    ):
        function = function.__wrapped__
    return function


def _is_wrapper_module(module: Any) -> bool:
    path = type(module) is ModuleType and not _is_ours(module.__name__) and vars(module).get("__file__")
    return bool(path and (file := subject_file(path)) and owner(file) is Owner.WRAPPER)


def _view(container: Any) -> Collection[Any]:
    return container.values() if isinstance(container, Mapping) else container


def _slot(holder: Any, slot: str) -> Any:
    if type(holder) is dict:
        return holder.get(slot, _MISSING)
    try:
        return holder.cell_contents if type(holder) is CellType else object.__getattribute__(holder, slot)
    except (AttributeError, ValueError):
        return _MISSING


def _show(value: Any) -> str:
    """Describe a value without its own repr, which is the subject's code and may take its locks."""
    cls = type(value)
    if value is _MISSING:
        return str(value)
    if cls in ATOMS:
        return _brief.repr(value)
    if not issubclass(cls, _CONTAINERS):
        return f"<{cls.__name__}>"
    flat = len(value) <= _LARGE and all(type(each) in ATOMS for each in chain(value, _view(value)))
    return _brief.repr(value) if flat and cls in (dict, list, set, tuple) else f"{len(value)} items"


def _show_both(old: Any, new: Any) -> tuple[str, str]:
    """Describe the old and new values of a backend setting, cut down to the part that differs."""
    if isinstance(old, bytes):
        start = next((i for i, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
        start = max(0, start - 20)
        before, after = (f"...{each[start : start + 50].decode(errors='replace')}..." for each in (old, new))
        return before, after
    if not isinstance(old, dict) and not isinstance(new, dict):
        return repr(old), repr(new)
    if old and new:
        keys = [key for key in old if old[key] != new.get(key)]
    else:
        keys = [key for key in ("max_length", "length", "pad_to_multiple_of") if (old or new).get(key)]
    before, after = (
        "None" if each is None else "{" + (", ".join(f"{k}: {each.get(k)}" for k in keys) or "longest") + "}"
        for each in (old, new)
    )
    return before, after
