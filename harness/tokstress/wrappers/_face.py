"""The replica that attributes are read from.

It serves no calls, so what it lends out, such as `backend_tokenizer` or `model_input_names`, cannot be
disturbed by them. What was lent may be edited in place, and the pool asks before each call whether it was.
"""

import copy
import threading
from itertools import starmap
from typing import Any, NamedTuple

from tokstress.wrappers import _backends
from tokstress.wrappers._anatomy import WARNINGS_GIVEN, is_transformers
from tokstress.wrappers._blueprint import Blueprint

ABSENT = object()
_MOST_KNOWN = 256


class Lent(NamedTuple):
    """What was handed out, and how each thing looked when the pool last took it in."""

    containers: list[Any]
    copies: list[Any]
    backends: list[tuple[Any, int, list[str]]]
    """Each with what `_outline` needs."""
    outlines: list[Any]

    def was_edited(self) -> bool:
        if self.containers != self.copies:
            return True
        return bool(self.backends) and list(starmap(_outline, self.backends)) != self.outlines

    def as_it_is_now(self) -> "Lent":
        backends = [_watched(backend) for backend, *_ in self.backends]
        return Lent(
            self.containers,
            list(map(copy.copy, self.containers)),
            backends,
            list(starmap(_outline, backends)),
        )

    def holds(self, value: Any) -> bool:
        return any(value is each for each in (*self.containers, *(backend for backend, *_ in self.backends)))


class Face:
    """`lock` guards the replica. `lent` is only ever replaced whole, so it is read without the lock."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.lock = threading.RLock()
        self.lent: Lent | None = None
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
            attributes = getattr(tokenizer, "__dict__", {})
            if type(value).__module__.startswith("tokenizers"):  # the backend, or a part of it
                for backend in filter(_backends.is_backend, [tokenizer, value, *attributes.values()]):
                    self._lend(backend)
            elif (
                name != WARNINGS_GIVEN
                and type(value) in (list, dict, set)
                and any(value is e for e in (attributes, *attributes.values()))
            ):
                self._lend(value)
            if not callable(value) and attributes.get(name, ABSENT) is value:
                self.known[name] = value
            return value

    def _lend(self, value: Any) -> None:
        lent = self.lent or Lent([], [], [], [])
        if lent.holds(value):
            return
        if _backends.is_backend(value):
            watched = _watched(value)
            self.lent = lent._replace(
                backends=[*lent.backends, watched], outlines=[*lent.outlines, _outline(*watched)]
            )
        else:
            self.lent = lent._replace(
                containers=[*lent.containers, value], copies=[*lent.copies, copy.copy(value)]
            )

    def follow(self, blueprint: Blueprint) -> None:
        """Show the changed tokenizer. A backend that was lent stays the backend, so its holders keep up."""
        old = getattr(self._tokenizer, "__dict__", {}).get("_tokenizer")
        is_held = self.lent is not None and self.lent.holds(old)
        self._blueprint, self._tokenizer, self.lent, self.known = blueprint, None, None, {}
        if not is_held or blueprint.obstacle:
            return
        new = vars(self.tokenizer)["_tokenizer"]
        if _backends.lasting_state(_backends.furnish(old, new)) == _backends.lasting_state(new):
            vars(self.tokenizer)["_tokenizer"] = old
            self._lend(old)


def _watched(backend: Any) -> tuple[Any, int, list[str]]:
    return backend, _backends.next_id(backend), _backends.small_components(backend)


def _outline(backend: Any, next_id: int, components: list[str]) -> list[Any]:
    """As much of a backend's state as is quick enough to read before every call."""
    states = [_backends.component_state(backend, name) for name in components]
    return [backend.id_to_token(next_id), type(backend.normalizer), *states]
