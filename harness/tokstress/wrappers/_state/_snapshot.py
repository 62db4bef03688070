"""The whole state of some nodes at one moment: to tell whether any has changed, and to put them back."""

import operator
import pickle
from collections import OrderedDict, deque
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from tokstress.wrappers._state import _backends, _edits
from tokstress.wrappers._state._anatomy import ATOMS, Kind, contents, fill, is_array, kind_of, layout

_BYTES_PER_VALUE = 64
_BLIND = 1 << 30
"""The size of what cannot be read at all."""


class Saved(NamedTuple):
    node: Any
    kind: Kind
    state: Any


def read(node: Any) -> Any:
    kind = kind_of(type(node))
    if kind is Kind.PLAIN:
        return contents(node)
    if kind is Kind.BACKEND:
        return _backends.state_of(node)
    if kind is Kind.TOKEN:
        _edits.install()
        return node.__getstate__()
    if hasattr(type(node), "_tokstress_pool"):
        return node._tokstress_pool.master.current()
    try:
        return pickle.dumps((node.dtype, node.tolist()) if is_array(node, "torch") else node)
    except Exception:
        return None


def write(node: Any, state: Any) -> None:
    """An opaque node stays as it is."""
    kind = kind_of(type(node))
    if kind is Kind.PLAIN:
        fill(node, state)
    elif kind is Kind.BACKEND:
        _backends.restore(node, state)
    elif kind is Kind.TOKEN:
        node.__setstate__(state)


class Snapshot:
    """It never changes. `holds` is asked around calls, so it is one flat comparison by identity."""

    def __init__(self, saved: Iterable[Saved]) -> None:
        self.saved = {id(each.node): each for each in saved}
        self._views: list[Any] = []
        self._others: list[Saved] = []
        self._tokens: list[Saved] = []
        rows = []
        self.size = 0
        """About how many values `holds` compares."""
        for each in self.saved.values():
            node, cls = each.node, type(each.node)
            if cls in (dict, OrderedDict):
                self._views += node, node.values()
                items = each.state[1 + len(layout(cls)[1]) :]
                rows += [items[::2], items[1::2]]
            elif cls in (list, deque, set):
                self._views.append(node)
                rows.append(each.state[1:])
            elif each.kind is Kind.TOKEN:
                self._tokens.append(each)
            else:
                self._others.append(each)
                self.size += _size(each)
        self._lengths, self._values = list(map(len, rows)), list(chain.from_iterable(rows))
        self.size += len(self._values)
        self._parts_stamp: object = None

    @classmethod
    def of(cls, nodes: Iterable[Any]) -> "Snapshot":
        kinds = ((node, kind_of(type(node))) for node in nodes)
        return cls(Saved(node, kind, read(node)) for node, kind in kinds if kind is not Kind.FIXED)

    def only(self, ids: Iterable[int]) -> "Snapshot":
        return Snapshot(self.saved[key] for key in ids if key in self.saved)

    def holds(self) -> bool:
        if self._parts_stamp is not (stamp := _edits.parts_stamp):
            if not all(map(_is_as_saved, self._tokens)):
                return False
            self._parts_stamp = stamp
        try:
            return (
                list(map(len, self._views)) == self._lengths
                and all(map(operator.is_, chain.from_iterable(self._views), self._values))
                and all(map(_is_as_saved, self._others))
            )
        except RuntimeError:  # another thread is editing it
            return False

    def as_values(self) -> tuple[list[Any], list[Any]]:
        """Two lists that are equal while its nodes hold equal values; never equal, unless all are plain."""
        plain = [each for each in self.saved.values() if type(each.node) in (dict, list)]
        copies = [
            dict(zip(state[1::2], state[2::2], strict=True)) if type(node) is dict else state[1:]
            for node, _, state in plain
        ]
        return [each.node for each in plain], copies if len(plain) == len(self.saved) else [*copies, None]

    def changed(self) -> list[Saved]:
        return [] if self.holds() else [each for each in self.saved.values() if not _is_as_saved(each)]

    def restore(self) -> bool:
        """Also wipes what the last call left on the backends. False if something could not be put back."""
        changed = self.changed()
        for each in changed:
            write(each.node, each.state)
        for each in self._others:
            if each.kind is Kind.BACKEND:
                _backends.calm(each.node)
        return not changed or self.holds()


def _size(saved: Saved) -> int:
    if saved.kind is Kind.PLAIN:
        return len(saved.state)
    if saved.state is None:
        return _BLIND
    return len(saved.state) // _BYTES_PER_VALUE if type(saved.state) is bytes else 1


def _is_as_saved(saved: Saved) -> bool:
    now = read(saved.node)
    if saved.kind is not Kind.PLAIN:
        return bool(now == saved.state)
    if issubclass(type(saved.node), set):
        return set(map(id, now)) == set(map(id, saved.state))
    return len(now) == len(saved.state) and all(map(operator.is_, now, saved.state))


def is_equal(one: Any, other: Any) -> bool:
    """They are one object, or the same plain data."""
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) in (list, tuple):
        return len(one) == len(other) and all(map(is_equal, one, other))
    return type(one) in ATOMS and bool(one == other)
