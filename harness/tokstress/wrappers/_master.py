"""The one copy that stands for the tokenizer. Callers are lent parts of it, and every change ends up in it.

So a reference that was lent stays true for good, as it would on the tokenizer itself. Replicas are made from
a blueprint, and a new one is published whenever the master differs from the snapshot in the last. There are
three ways to make it differ, and none goes unseen:

- through a Python object that was lent, or that a caller stored in it: those are compared before each call
- through a native object: `_edits` hears of it
- through the pool, which looks afterwards
"""

import logging
import threading
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tokstress.wrappers._blueprint import Blueprint
from tokstress.wrappers._state import _backends, _edits
from tokstress.wrappers._state._anatomy import ATOMS, Anatomy, Kind, kind_of
from tokstress.wrappers._state._snapshot import Snapshot

MOST_COMPARED = 4096
"""Values, for each call. Beyond that, taking turns is quicker."""
_TRIES = 3


class Master:
    """`lock` guards `root`, and every replacement of the other fields. Readers only load those."""

    def __init__(self, tokenizer: Any, *, cheap: bool, guard: Callable[[Any], Any]) -> None:
        """`guard` makes the proxy for a part that is not safe to call."""
        self.lock = threading.RLock()
        self.turns = ""
        """Why calls run on the master itself, one at a time; empty while they do not."""
        self.undo: Snapshot | None = None
        """While it is being changed: how it was."""
        self.stamp: object = None
        """That of `_edits` when it was last compared in full. None asks for that."""
        self._cheap, self._guard = cheap, guard
        self.proxies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._lent: set[int] = set()
        self.watched: tuple[Blueprint, Snapshot | None, list[Any], list[Any]]
        """The blueprint, and what was lent as of then: exactly, and `as_values`. One field, so they agree."""
        self.handed: dict[int, Any] = {}
        """What `lend` gave for a node, since the last change."""
        first = Blueprint(tokenizer, cheap=cheap, proxies={})
        self.root, self.obstacle = first.source, first.obstacle
        self._adopt(first if first.in_place else Blueprint(self.root, cheap=cheap, proxies={}), set())

    def current(self) -> Blueprint:
        is_stale = self.stamp is not _edits.stamp
        blueprint, lent, _, _ = self.watched
        if is_stale or (lent and not lent.holds()):
            self.refresh()
            return self.blueprint
        return blueprint

    def current_by_value(self) -> Blueprint | None:
        """For a library's lookups, which go by values alone: those compare several times quicker.

        None if calls take turns.
        """
        is_fresh = self.stamp is _edits.stamp
        blueprint, _, lent, saved = self.watched
        try:
            if is_fresh and lent == saved:
                return blueprint
        except Exception:  # something new in there, such as an array, has no plain `==`
            pass
        return None if self.turns else self.current()

    def refresh(self, private: Sequence[int] = ()) -> None:
        """Publish what has changed. Any new node may be in a caller's hands, except the `private` ones."""
        with self.lock:
            stamp, old = _edits.stamp, self.blueprint
            if (
                any(_edits.log_of(each).is_stirred for each in old.anatomy.backends)
                or not old.snapshot.holds()
            ):
                for _ in range(_TRIES):
                    new = Blueprint(self.root, cheap=self._cheap, proxies=self.proxies)
                    if not new.obstacle or new.snapshot.holds():  # or it was only edited as it was copied
                        break
                strangers = new.snapshot.saved.keys() - old.snapshot.saved.keys() - set(private)
                self._adopt(new, strangers | self._lent)
            # Calls that take turns may change anything.
            self.stamp = None if self.turns else stamp

    def _adopt(self, blueprint: Blueprint, lent: set[int]) -> None:
        for each in blueprint.anatomy.backends:
            _edits.log_of(each).is_master = True
        if blueprint.in_place or (blueprint.obstacle and not self.obstacle):
            self.take_turns(f"it cannot be copied ({blueprint.obstacle})", quietly=bool(self.obstacle))
        self.blueprint, self.handed = blueprint, {}
        self._watch(lent)

    def _watch(self, ids: set[int]) -> None:
        saved = self.blueprint.snapshot.saved
        self._lent = {k for k in ids if k in saved and saved[k].kind not in (Kind.BACKEND, Kind.TOKEN)}
        lent = self.blueprint.snapshot.only(self._lent)
        if lent.size > MOST_COMPARED:
            self.take_turns("what it has lent out is too much to compare before each call")
        self.watched = self.blueprint, lent if self._lent and not self.turns else None, *lent.as_values()

    def take_turns(self, reason: str, *, quietly: bool = False) -> None:
        with self.lock:
            if not self.turns and not quietly:
                name = type(self.root).__name__
                logging.getLogger("tokstress").warning("calls of this %s now take turns: %s", name, reason)
            self.turns, self.stamp = self.turns or reason, None

    def lend(self, value: Any) -> Any:
        """The value itself, watched from now on; or a proxy, if it can call a tokenizer. Hold the lock."""
        if type(value) in ATOMS:
            return value
        if (known := self.handed.get(id(value))) is not None:
            return known
        reach = Anatomy(value, stop=ChainMap(self.blueprint.anatomy.shared, self.proxies))
        is_data = kind_of(type(value)) is Kind.BACKEND or type(value) in (dict, list, tuple)
        callable_parts = {*map(id, reach.tokenizers + ([] if is_data else reach.backends))}
        if not callable_parts <= self.blueprint.snapshot.saved.keys():
            self.refresh()
        saved = self.blueprint.snapshot.saved
        if callable_parts & saved.keys():
            handed = self._proxy_for(value)
        else:
            handed = value
            if not self.turns and (ours := reach.nodes.keys() & saved.keys()):
                self._watch(ours | self._lent)
        if id(value) in saved or id(value) in self.blueprint.anatomy.shared:
            self.handed[id(value)] = handed
        return handed

    def _proxy_for(self, part: Any) -> Any:
        known = (each for each in self.proxies.values() if each._tokstress_part is part)
        if (proxy := next(known, None)) is None:
            proxy = self._guard(part)
        return proxy

    def register(self, proxy: Any) -> None:
        with self.lock:
            self.proxies[id(proxy)] = proxy

    @contextmanager
    def changing(self, undo: Snapshot | None) -> Iterator[None]:
        """Use the master itself. If that fails, `undo` is restored."""
        with self.lock:
            outer, self.undo = self.undo, self.undo or undo
            try:
                yield
            except BaseException as error:
                if undo and not isinstance(error, StopIteration | StopAsyncIteration):
                    undo.restore()
                raise
            finally:
                self.undo, self.stamp = outer, None
                for each in self.blueprint.anatomy.backends if outer is None else ():
                    _backends.calm(each)

    def start_afresh(self) -> None:
        """After a fork. A thread that was changing the master is gone, and may hold a backend's own lock."""
        for each in self.blueprint.anatomy.backends:
            _edits.log_of(each).lock = threading.RLock()
        if self.lock.acquire(blocking=False):
            return self.lock.release()
        self.lock, undo, self.undo = threading.RLock(), self.undo, None
        if undo is None:
            return None
        undo.only(key for key, each in undo.saved.items() if each.kind is not Kind.BACKEND).restore()
        for tokenizer in self.blueprint.anatomy.tokenizers:
            if saved := undo.saved.get(id(vars(tokenizer).get("_tokenizer"))):
                vars(tokenizer)["_tokenizer"] = _backends.built_from(saved.state)
        return self.refresh()
