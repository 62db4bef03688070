"""One unchanging version of a tokenizer, and the cheapest way to copy it that can be shown to be exact."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokstress.wrappers._state import _backends, _edits
from tokstress.wrappers._state._anatomy import (
    ATOMS,
    WARNINGS_GIVEN,
    Anatomy,
    Kind,
    is_array,
    kind_of,
    parts,
)
from tokstress.wrappers._state._snapshot import Snapshot

_Clone = Callable[[Any], Any]
_Copy = tuple[Any, dict[int, Any], list[Any]]


@dataclass(frozen=True, slots=True)
class Replica:
    root: Any
    blueprint: "Blueprint"
    twins: Mapping[int, Any]
    """Its nodes, by the ids of the original's."""
    snapshot: Snapshot

    def weight_marks(self) -> list[Any]:
        """Of the tensors that it shares. Each write in place moves a version on."""
        anatomy = self.blueprint.anatomy
        tensors = (each for each in (*anatomy.weights, *anatomy.arrays) if is_array(each, "torch"))
        return [(each.data_ptr(), each.is_inference() or each._version) for each in tensors]


class Blueprint:
    """`source` is never called and never changed, so any number of threads may copy it at once.

    The exception is a tokenizer that cannot be copied at all: it is `in_place`, and its own source.
    """

    def __init__(self, original: Any, *, cheap: bool, proxies: Mapping[int, Any]) -> None:
        """`proxies` are the pool's own. One that was stored in the tokenizer is shared, and not copied."""
        self.anatomy = Anatomy(original, stop=proxies)
        for each in self.anatomy.backends:
            _edits.log_of(each).is_stirred = False
        self.snapshot = Snapshot.of(self.anatomy.nodes.values())
        """Of the original, taken first, so that an edit made during the copy is noticed."""
        self.obstacle = ""
        """Why replicas may not run side by side; empty if they may."""
        self.answers: dict[str, Any] = {}
        self.source = original
        self.twins: dict[int, Any] = {}
        """The source's nodes, by the ids of the original's."""
        self._shared = self.anatomy.shared | self.anatomy.stopped
        if not cheap:  # the baseline copies the tables too
            self._shared = {k: v for k, v in self._shared.items() if not isinstance(v, list | dict)}
        ways: list[_Clone] = [_backends.sharing_vocabulary] * (cheap and bool(self.anatomy.backends))
        # A component written in Python can still be shared, by replicas that take turns.
        in_turns = partial(_backends.sharing_vocabulary, share_components=True)
        ways += _backends.deep_copy, in_turns
        for self._clone in ways:
            try:
                self.source, self.twins = self._checked_copy(original)
            except Exception as error:
                self.obstacle = str(error) if type(error) is _Unlike else f"{type(error).__name__}: {error}"
            else:
                self.obstacle *= self._clone is in_turns
                break
        self.in_place = self.source is original
        self.shares_vocabulary = self._clone is _backends.sharing_vocabulary
        self.held = {*map(id, self.twins.values()), *self._shared}
        """The ids of all that the source holds."""
        if self.in_place:
            return
        self.snapshot = self.snapshot.only(self.twins)
        for each in self.anatomy.tokenizers:
            # The source keeps a copy, or its pickled bytes would change whenever a call gave a warning.
            if (record := vars(each).get(WARNINGS_GIVEN)) is not None:
                vars(self.twins[id(each)])[WARNINGS_GIVEN] = kept = copy.copy(record)
                self._shared[id(kept)] = record
                self.held.add(id(kept))

    def _copy(self, root: Any, backends: Iterable[Any], shared: Mapping[int, Any]) -> _Copy:
        memo = {**shared, **{id(each): self._clone(each) for each in backends}}
        new = copy.deepcopy(root, memo)
        return new, *_paired(root, new, memo, {*self.anatomy.shared, *shared})

    def _checked_copy(self, original: Any) -> tuple[Any, dict[int, Any]]:
        if self.anatomy.of(Kind.COMPONENT):
            raise _Unlike("it holds a part of a backend, which a copy would detach")
        new, twins, same = self._copy(original, self.anatomy.backends, self._shared)
        # Such as a closure's cells. That is sound, unless it is a second way to something that was copied.
        reach = Anatomy(*same, stop={*twins, *self._shared})
        if new is original or reach.tokenizers or reach.backends or reach.stopped.keys() & twins.keys():
            raise _Unlike("its copies still use the original")
        for each in self.anatomy.backends:
            if aspect := _backends.difference(each, twins[id(each)]):
                raise _Unlike(f"its copies differ from it in the backend's {aspect}")
        return new, twins

    def replica(self) -> Replica:
        # A write to a shared array would outlive a lease, or a call that fails.
        views = {id(each): _read_only(each) for each in self.anatomy.arrays if is_array(each, "numpy")}
        backends = [self.twins[id(each)] for each in self.anatomy.backends]
        root, mine, _ = self._copy(self.source, backends, self._shared | views)
        twins = {key: mine[id(each)] for key, each in self.twins.items() if id(each) in mine}
        return Replica(root, self, twins, Snapshot.of(twins.values()))


def _read_only(array: Any) -> Any:
    (view := array.view()).flags.writeable = False
    return view


class _Unlike(Exception):
    pass


def _paired(
    original: Any, new: Any, memo: Mapping[int, Any], shared: set[int]
) -> tuple[dict[int, Any], list[Any]]:
    """Each node's twin in a copy, and the nodes that it has in common with it. Raises if anything differs."""
    twins: dict[int, Any] = {}
    same = []
    pending = deque([("itself", original, new)])
    while pending:
        name, ours, theirs = pending.popleft()
        kind = kind_of(type(ours))
        if id(ours) in shared or kind is Kind.SHARED:
            continue
        if ours is theirs:
            same.append(ours)
        elif type(ours) is not type(theirs) or (type(ours) in ATOMS and ours != theirs):
            raise _Unlike(f"its copies differ from it in {name}")
        elif kind is Kind.LEAF:
            continue
        elif id(ours) not in twins:
            twins[id(ours)] = theirs
            pending += (each for each in _pairs(name, ours, theirs, memo) if not _is_same_atom(*each[1:]))
        elif twins[id(ours)] is not theirs and kind is not Kind.FIXED:
            raise _Unlike(f"its copies have two of {name}")
    return twins, same


def _is_same_atom(ours: Any, theirs: Any) -> bool:
    return ours is theirs and type(ours) in ATOMS


def _pairs(name: str, ours: Any, theirs: Any, memo: Mapping[int, Any]) -> Iterable[tuple[str, Any, Any]]:
    if type(ours) is dict and all(type(key) is str for key in ours):  # `__setstate__` may add and reorder
        return [(key, value, theirs.get(key, _Unlike)) for key, value in list(ours.items())]
    if isinstance(ours, set | frozenset):
        members = {each: each for each in theirs}
        return [(name, each, members.get(memo.get(id(each), each), _Unlike)) for each in list(ours)]
    left, right = parts(ours), parts(theirs)
    if kind_of(type(ours)) is Kind.OPAQUE:  # how it keeps things is its own affair
        return [(name, each, memo[id(each)]) for each in left if id(each) in memo]
    if len(left) != len(right):
        raise _Unlike(f"its copies differ from it in {name}")
    return [(name, *pair) for pair in zip(left, right, strict=True)]
