"""The replica that attributes are read from.

It serves no calls, so what it lends out, such as `backend_tokenizer` or `model_input_names`, cannot be
disturbed by them. What was lent may be edited in place, and the pool asks before each call whether it was.
"""

import copy
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._anatomy import is_transformers
from tokstress.wrappers._blueprint import Blueprint

ABSENT = object()
_MOST_KNOWN = 256
_PLAIN = {str, int, float, bool, type(None)}
_LARGE_COMPONENT = 16_384
_Lent = dict[int, tuple[Any, Callable[[], Any], Any]]
"""By id: the object, how to read its state, and its state when last accepted."""


class Face:
    """`lock` guards the replica. `lent` is only ever replaced whole, so it is read without the lock."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.lock = threading.RLock()
        self.lent: _Lent = {}
        self.known: dict[str, Any] = {}
        """Plain attributes that were read before, or found `ABSENT`. Processors ask on every call."""
        self._blueprint = blueprint
        self._tokenizer: Any = None

    @property
    def tokenizer(self) -> Any:
        if self._tokenizer is None:
            self._tokenizer = self._blueprint.replica()[0]
        return self._tokenizer

    def read(self, name: str) -> Any:
        with self.lock:
            tokenizer = self.tokenizer
            try:
                value = getattr(tokenizer, name)
            except AttributeError:
                is_stable = is_transformers(tokenizer) and not hasattr(type(tokenizer), name)
                if is_stable and len(self.known) < _MOST_KNOWN:
                    self.known[name] = ABSENT
                raise
            if type(value) not in _PLAIN and id(value) not in self.lent:
                self._lend(tokenizer, value)
            if not callable(value) and getattr(tokenizer, "__dict__", {}).get(name, self) is value:
                self.known[name] = value
            return value

    def _lend(self, tokenizer: Any, value: Any) -> None:
        attributes = getattr(tokenizer, "__dict__", {})
        state: Callable[[], Any]
        if _backends.is_backend(value):
            sizes = {
                name: len(_backends.component_state(value, name) or b"") for name in _backends.COMPONENTS
            }
            state = partial(_outline, value, [name for name in sizes if sizes[name] < _LARGE_COMPONENT])
        elif type(value) in (list, dict, set) and any(value is e for e in (attributes, *attributes.values())):
            state = lambda: value  # noqa: E731
        elif type(value).__module__.startswith("tokenizers"):  # a component: part of a backend
            for backend in filter(_backends.is_backend, [tokenizer, *attributes.values()]):
                if id(backend) not in self.lent:
                    self._lend(tokenizer, backend)
            return
        else:
            return
        self.lent = {**self.lent, id(value): (value, state, copy.copy(state()))}

    def was_edited(self) -> bool:
        for _, state, accepted in self.lent.values():  # noqa: SIM110 - before every call; `any` is slower
            if state() != accepted:
                return True
        return False

    def look(self) -> _Lent:
        return {key: (value, state, copy.copy(state())) for key, (value, state, _) in self.lent.items()}

    def accept(self, seen: _Lent) -> None:
        self.lent, self.known = seen, {}

    def follow(self, blueprint: Blueprint) -> None:
        """Show the changed tokenizer. A backend that was lent stays the backend, so its holders keep up."""
        old = getattr(self._tokenizer, "__dict__", {}).get("_tokenizer")
        kept = self.lent.get(id(old))
        self._blueprint, self._tokenizer, self.lent, self.known = blueprint, None, {}, {}
        if kept is None or blueprint.obstacle:
            return
        new = vars(self.tokenizer)["_tokenizer"]
        if _backends.lasting_state(_backends.furnish(old, new)) == _backends.lasting_state(new):
            vars(self.tokenizer)["_tokenizer"] = old
            self._lend(self.tokenizer, old)


def _outline(backend: Any, components: list[str]) -> list[Any]:
    """Quick to read. Serialising a normalizer with a large table is not, so only its type is looked at."""
    states = [_backends.component_state(backend, name) for name in components]
    return [backend.get_vocab_size(), type(backend.normalizer), *states]
