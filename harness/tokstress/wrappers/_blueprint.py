"""One unchanging version of a tokenizer, and the cheapest sound way to copy it."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._anatomy import WARNINGS_GIVEN, Anatomy, Settings

_Clone = Callable[[Any], Any]


class Blueprint:
    """`source` is never called and never changed, so any number of threads may copy it at once.

    The exception is a tokenizer that cannot be copied at all: it is `in_place`, and its own only replica.
    """

    def __init__(self, tokenizer: Any, *, owned: bool = False, cheap: bool = True) -> None:
        """An `owned` tokenizer is nobody else's, so it can be the source itself."""
        self.obstacle = ""
        """Why replicas may not run side by side; empty if they may."""
        self.in_place = False
        self.answers: dict[str, Any] = {}
        self.source, self._anatomy = tokenizer, Anatomy(tokenizer)
        self._clone: _Clone = _backends.deep_copy
        self._constants = self._anatomy.constants if cheap else []
        self._records: dict[int, Any] = {}
        """The record of warnings that replicas share, by the id of the source's own."""
        first = self._first_sound(_backends.sharing_vocabulary) if cheap else None
        self.shares_vocabulary = first is not None and bool(self._anatomy.backends)
        if first is None and (self._anatomy.backends or not cheap):
            first = self._first_sound(_backends.deep_copy)
        if first is None:
            # A component written in Python can still be shared, by replicas that take turns.
            obstacle = self.obstacle
            first = self._first_sound(partial(_backends.sharing_vocabulary, share_components=True))
            self.obstacle, self.in_place = obstacle, first is None
        if first is not None and not owned:
            self.source, self._anatomy = first, Anatomy(first)
        for each in [] if self.in_place else self._anatomy.tokenizers:
            # The source keeps a copy, or its pickled bytes would change whenever a call gave a warning.
            if (record := vars(each).get(WARNINGS_GIVEN)) is not None:
                vars(each)[WARNINGS_GIVEN] = kept = copy.copy(record)
                self._records[id(kept)] = record

    def _first_sound(self, clone: _Clone) -> Any:
        self._clone = clone
        try:
            replica = self._copy()[0]
            theirs, ours = self._anatomy, Anatomy(replica)
        except Exception as error:
            self.obstacle = f"{type(error).__name__}: {error}"
            return None
        shared = {*map(id, theirs.backends + theirs.tokenizers)} & {*map(id, ours.backends + ours.tokenizers)}
        if shared or replica is self.source:
            self.obstacle = "its copies still use the original"
        elif clone is not _backends.deep_copy and _states(theirs) != _states(ours):
            self.obstacle = "its copies differ from it"
        else:
            self.obstacle = ""
        return None if self.obstacle else replica

    def _copy(self) -> tuple[Any, Settings]:
        anatomy = self._anatomy
        backends = list(map(self._clone, anatomy.backends))
        memo = dict(zip(map(id, anatomy.backends + self._constants), backends + self._constants, strict=True))
        memo |= self._records
        replica = copy.deepcopy(self.source, memo)
        return replica, Settings(list(map(memo.get, map(id, anatomy.tokenizers))), backends)

    def replica(self) -> tuple[Any, Settings]:
        """A new replica, and how to put it back as it is now."""
        if self.in_place:
            anatomy = Anatomy(self.source)
            return self.source, Settings(anatomy.tokenizers, anatomy.backends)
        return self._copy()


def _states(anatomy: Anatomy) -> list[Any]:
    return [(_backends.lasting_state(each), _backends.per_call_settings(each)) for each in anatomy.backends]
