"""What a tokenizer is made of: the parts that a copy must not share, and whether any has changed."""

import operator
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from tokstress.wrappers import _backends

WARNINGS_GIVEN = "deprecation_warnings"
"""All replicas share this record. Data collators edit it for each batch, which must not count as a change."""
_LARGE = 256
"""The items of a larger container are compared, but not looked into."""
_LEAVES = {str, bytes, int, float, bool, type(None), type, ModuleType}
_FOREIGN = ("logging", "threading", "concurrent", "asyncio", "abc", "re", "enum", "torch", "jinja2")


def is_transformers(value: Any) -> bool:
    return any(base.__name__ == "PreTrainedTokenizerBase" for base in type(value).__mro__)


def _parts(value: Any) -> Iterable[Any]:
    cls = type(value)
    if issubclass(cls, dict):
        return [*value, *value.values()]
    if issubclass(cls, list | tuple | set | frozenset | deque):
        return list(value)
    if cls is FunctionType:
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                cells.append(cell.cell_contents)
        return cells
    if cls is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if cls is GeneratorType:
        return list(value.gi_frame.f_locals.values()) if value.gi_frame else []
    if cls is MethodType or cls is type(len):
        return [value.__self__]
    if (
        issubclass(cls, type)
        or cls.__module__.partition(".")[0] in _FOREIGN
        or hasattr(cls, "_tokstress_pool")
    ):
        return []
    slots = [name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]
    attributes = getattr(value, "__dict__", {})
    return [*attributes, *attributes.values(), *(getattr(value, name, None) for name in slots)]


class Anatomy:
    """One look at everything that an object can reach."""

    def __init__(self, root: Any) -> None:
        self.backends: list[Any] = []
        self.tokenizers: list[Any] = []
        """Those of transformers."""
        self.constants: list[Any] = []
        """Tables that a fast tokenizer was built from and never touches again."""
        self.items: list[Any] = []
        seen, pending = {id(root)}, [root]
        while pending:
            value = pending.pop()
            if _backends.is_backend(value):
                self.backends.append(value)
                continue
            if is_transformers(value):
                self.tokenizers.append(value)
                self.constants += (tables := _tables_of(value))
                seen.update(map(id, [*tables, vars(value).get(WARNINGS_GIVEN)]))
            parts = list(_parts(value))
            self.items += parts
            if len(parts) <= 2 * _LARGE:
                new = {id(part): part for part in parts if type(part) not in _LEAVES and id(part) not in seen}
                seen.update(new)
                pending += new.values()

    def managed(self, backend: Any) -> bool:
        """Whether transformers sets this backend's truncation and padding for each call."""
        return any(vars(tokenizer).get("_tokenizer") is backend for tokenizer in self.tokenizers)


def _tables_of(tokenizer: Any) -> list[Any]:
    attributes = vars(tokenizer)
    if not _backends.is_backend(attributes.get("_tokenizer")):
        return []
    tables = [attributes.get(name) for name in ("_vocab", "_merges", "_vocab_scores")]
    tables += attributes.get("init_kwargs", {}).values()
    return [table for table in tables if isinstance(table, list | dict) and len(table) > _LARGE]


class Settings:
    """The attributes of a tokenizer and the settings of its backends, to put back later."""

    def __init__(self, holders: list[Any], backends: list[Any]) -> None:
        self._attributes = [(vars(each), dict(vars(each))) for each in holders if hasattr(each, "__dict__")]
        self._backends = [
            (each, _backends.per_call_settings(each), {n: getattr(each, n) for n in _backends.COMPONENTS})
            for each in backends
        ]

    def restore(self) -> None:
        for attributes, saved in self._attributes:
            for name in attributes.keys() - saved.keys():
                del attributes[name]
            attributes.update(saved)
        for backend, settings, components in self._backends:
            _backends.set_components(backend, components)
            _backends.set_per_call_settings(backend, settings)


class Fingerprint:
    """Tells whether an object is still as it was, apart from what transformers sets for each call."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self.anatomy = anatomy = Anatomy(root)
        self._native = [
            (_backends.lasting_state(each), anatomy.managed(each) or _backends.per_call_settings(each))
            for each in anatomy.backends
        ]

    def holds(self) -> bool:
        now = Fingerprint(self._root)
        old, new = self.anatomy.items, now.anatomy.items
        return len(old) == len(new) and all(map(operator.is_, old, new)) and self._native == now._native
