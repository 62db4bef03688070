"""What an object is made of. Each value is of one kind, which says how it is copied and how it is watched."""

import gc
import os
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable
from enum import Enum, auto
from functools import lru_cache, partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    TracebackType,
)
from typing import Any, TypeVar

from tokstress.wrappers._state import _backends

T = TypeVar("T")
WARNINGS_GIVEN = "deprecation_warnings"
"""All replicas share this record. Data collators edit it for each batch, which must not count as a change."""
ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
UNSET = object()
_TABLES = ("_vocab", "_merges", "_vocab_scores")
_LARGE_TABLE = 256
_LARGE_ARRAY = 1 << 20
_CONTAINERS = (OrderedDict, dict, list, set, deque)
_FIXED = (tuple, frozenset, FunctionType, MethodType, BuiltinFunctionType, partial, weakref.ref)
_STATELESS = (type, ModuleType, Enum, os.PathLike, CodeType, FrameType, TracebackType)
_RESOURCES = {"_thread", "threading", "queue", "concurrent", "multiprocessing", "logging", "jinja2", "typing"}
_CELL = (CellType, "cell_contents")
_HEAP_TYPE, _BASE_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 10, 1 << 8


def per_class(function: Callable[..., T]) -> Callable[..., T]:
    return lru_cache(maxsize=4096)(function)


class Kind(Enum):
    LEAF = auto()
    """It has no state, or none that a copy could carry: a number, a class, a lock."""
    SHARED = auto()
    """Every copy has this very object, so a change to it needs no passing on."""
    FIXED = auto()
    """It cannot be edited, but what it holds can: a tuple, a function."""
    PLAIN = auto()
    """A container or an instance, whose contents can be read and written."""
    OPAQUE = auto()
    """Native. It can be compared by its pickle, and not written."""
    BACKEND = auto()
    TOKEN = auto()
    COMPONENT = auto()
    """A handle on a part of some backend, such as its normalizer."""


@per_class
def kind_of(cls: type) -> Kind:
    package = str(cls.__module__).partition(".")[0]
    if cls is object or package in ("asyncio", "_asyncio"):
        return Kind.SHARED
    if cls in ATOMS or issubclass(cls, _STATELESS) or package in _RESOURCES:
        return Kind.LEAF
    if issubclass(cls, _FIXED):
        return Kind.FIXED
    if hasattr(cls, "_tokstress_pool"):
        return Kind.OPAQUE
    native = [base for base in cls.__mro__[:-1] if _is_native(base)]
    if all(issubclass(base, (*_CONTAINERS, CellType)) or base.__module__ == "types" for base in native):
        return Kind.PLAIN
    names = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("tokenizers")}
    if names & {"Normalizer", "PreTokenizer", "PostProcessor", "Decoder", "Model"}:
        return Kind.COMPONENT
    if names & {"Tokenizer", "AddedToken"}:
        return Kind.BACKEND if "Tokenizer" in names else Kind.TOKEN
    # What is hashed by its value cannot change: a date, a pattern, a dtype.
    is_value = cls.__hash__ not in (None, object.__hash__) and not isinstance(cls.__hash__, FunctionType)
    return Kind.LEAF if is_value else Kind.OPAQUE


def _is_native(cls: type) -> bool:
    if cls.__module__ in ("typing", "abc"):
        return False
    flags = cls.__flags__ & (_HEAP_TYPE | _BASE_TYPE | _IMMUTABLE_TYPE)
    own = (each for each in vars(cls).values() if type(each) is MethodDescriptorType)
    has_native_code = any(each.__objclass__ is cls for each in own)
    has_native_code |= isinstance(vars(cls).get("__new__"), BuiltinFunctionType)
    return flags != _HEAP_TYPE | _BASE_TYPE or has_native_code


@per_class
def layout(cls: type) -> tuple[Any, tuple[Any, ...]]:
    """The container that a plain class extends, if any; and the descriptors of all its other fields."""
    fields = {
        name if name == "__dict__" else each: each
        for base in reversed(cls.__mro__)
        for name, each in vars(base).items()
        if name != "__weakref__"
        and (type(each) is MemberDescriptorType or name == "__dict__" or (base, name) == _CELL)
    }
    return next((base for base in _CONTAINERS if issubclass(cls, base)), None), tuple(fields.values())


@per_class
def slots_of(cls: type) -> tuple[str, ...]:
    """The names of those fields that `__slots__` made, private ones as they are mangled."""
    members = (each for each in layout(cls)[1] if type(each) is MemberDescriptorType)
    return tuple(each.__name__ for each in members if "__slots__" in vars(each.__objclass__))


def contents(node: Any) -> list[Any]:
    """Of a plain node: its class, its fields, and then its items. None of its own code runs."""
    base, fields = layout(cls := type(node))
    found: list[Any] = [cls]
    for each in fields:
        try:
            found.append(each.__get__(node))
        except (AttributeError, ValueError):
            found.append(UNSET)
    if base in (dict, OrderedDict):
        found += chain.from_iterable(list(base.items(node)))
    elif base:
        found += list(base.__iter__(node))
    return found


def fill(node: Any, new: list[Any]) -> None:
    """The reverse of `contents`."""
    old = contents(node)
    if old[0] is not new[0]:
        object.__setattr__(node, "__class__", new[0])
    base, fields = layout(new[0])
    for each, before, value in zip(fields, old[1:], new[1:], strict=False):
        if value is not before:
            each.__delete__(node) if value is UNSET else each.__set__(node, value)
    items = new[1 + len(fields) :]
    if base in (dict, OrderedDict):
        # Not emptied first: another thread may be reading it.
        keys, order = items[::2], list(base.keys(node))
        for key in set(order).difference(keys):
            base.__delitem__(node, key)
        for key, value in zip(keys, items[1::2], strict=True):
            base.__setitem__(node, key, value)
        for key in keys if list(base.keys(node)) != keys else ():
            base.__setitem__(node, key, base.pop(node, key))
    elif base is list:
        list.__setitem__(node, slice(None), items)
    elif base:
        base.clear(node)
        (set.update if base is set else deque.extend)(node, items)


def parts(node: Any) -> list[Any]:
    """All that it holds directly."""
    kind, cls = kind_of(type(node)), type(node)
    if kind is Kind.PLAIN:
        return contents(node)
    if cls is FunctionType:  # not its globals, which are no part of any one object
        return [*(node.__closure__ or ()), node.__defaults__, node.__kwdefaults__]
    if issubclass(cls, weakref.ref):
        return [node()]
    if issubclass(cls, tuple | frozenset):
        return list(node)
    if kind not in (Kind.FIXED, Kind.OPAQUE) or hasattr(cls, "_tokstress_pool"):
        return []
    if is_array(node):  # a view is a way to edit what it shows
        return [getattr(node, "base", None) if is_array(node, "numpy") else node._base]
    return gc.get_referents(node)


def is_array(value: Any, *libraries: str) -> bool:
    classes = {"numpy": "ndarray", "torch": "Tensor"}
    return any(
        issubclass(type(value), getattr(sys.modules.get(name), classes[name], ()))
        for name in libraries or classes
    )


@per_class
def extends(cls: type, name: str) -> bool:
    return any(base.__name__ == name for base in cls.__mro__)


def is_tokenizer_class(cls: type) -> bool:
    return extends(cls, "PreTrainedTokenizerBase")


def is_transformers(value: Any) -> bool:
    return is_tokenizer_class(type(value))


def is_any_tokenizer(value: Any) -> bool:
    """Of transformers, tokenizers, tiktoken or sentencepiece; or one of our pools."""
    homes = {(str(base.__module__).partition(".")[0], base.__name__) for base in type(value).__mro__}
    others = {
        ("tokenizers", "Tokenizer"),
        ("tiktoken", "Encoding"),
        ("sentencepiece", "SentencePieceProcessor"),
    }
    return is_transformers(value) or bool(homes & others) or hasattr(type(value), "_tokstress_pool")


class Anatomy:
    """One look at everything that the roots can reach, however deep."""

    def __init__(self, *roots: Any, stop: Container[int] = ()) -> None:
        self.nodes: dict[int, Any] = {}
        """By id, all that is neither a leaf nor shared."""
        self.shared: dict[int, Any] = {}
        self.stopped: dict[int, Any] = {}
        self.weights: list[Any] = []
        """Those of the shared that belong to a model."""
        self.arrays: list[Any] = []
        """Those of the shared that are just too large to copy."""
        pending = deque(roots)
        while pending:
            value = pending.popleft()
            key, kind = id(value), kind_of(type(value))
            if kind is Kind.LEAF or key in self.nodes or key in self.shared:
                continue
            if key in stop:
                self.stopped[key] = value
            elif kind is Kind.SHARED:
                self.shared[key] = value
            elif kind is Kind.OPAQUE and is_array(value) and extends(type(value), "Parameter"):
                self._share([value], self.weights)
            elif kind is Kind.OPAQUE and is_array(value) and value.nbytes >= _LARGE_ARRAY:
                self._share([value], self.arrays)
            else:
                self.nodes[key] = value
                if is_transformers(value):
                    self._share([*_tables_of(value), vars(value).get(WARNINGS_GIVEN)], [])
                elif kind is Kind.PLAIN and extends(type(value), "Module"):
                    self._share(vars(value).get("_buffers", {}).values(), self.weights)
                pending += [each for each in parts(value) if type(each) not in ATOMS]
        self.tokenizers = list(filter(is_transformers, self.nodes.values()))
        self.backends = self.of(Kind.BACKEND)

    def of(self, kind: Kind) -> list[Any]:
        return [each for each in self.nodes.values() if kind_of(type(each)) is kind]

    def _share(self, values: Iterable[Any], among: list[Any]) -> None:
        for each in values:
            if each is not None and id(each) not in self.shared:
                self.shared[id(each)] = each
                among.append(each)


def _tables_of(tokenizer: Any) -> list[Any]:
    """What a fast tokenizer was built from, and never reads again."""
    attributes = vars(tokenizer)
    if not _backends.is_backend(attributes.get("_tokenizer")):
        return []
    tables = [*map(attributes.get, _TABLES), *attributes.get("init_kwargs", {}).values()]
    in_use = {id(value) for name, value in attributes.items() if name not in _TABLES}
    return [t for t in tables if isinstance(t, list | dict) and len(t) > _LARGE_TABLE and id(t) not in in_use]
