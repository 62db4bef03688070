"""Keeps a matcher for each sequence, and finds it by the sequence's tokens, never by its row.

A mask depends on the grammar and the generated ids alone. The matchers kept here only save replaying those
ids, so any of them may be lost: to a pickle, a fork, an exception or another thread.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from tokstress.offload._grammar import Compiled, Grammar, compiled, complaint, in_engine
from tokstress.offload._ids import ID, shared_length, unpacked

_SPARE_PLACES = 32


class _State(NamedTuple):
    compiled: Compiled
    matcher: Any
    consumed: int
    """Fewer than the sequence has, if it went on to a stop token or a banned one."""

    def copy(self) -> "_State":
        return _State(self.compiled, self.matcher.deep_copy(), self.consumed)


@dataclass(frozen=True, eq=False)
class _Place:
    ids: bytes
    allowed: bytes
    held: list[_State]
    """Whoever pops the state owns the matcher. Nobody else may so much as copy it."""

    def take(self) -> _State | None:
        try:
            state = self.held.pop()
        except IndexError:
            return None
        return state if state.compiled.is_usable else None


class _EngineError(ValueError):
    """The engine gave up, perhaps only because other requests had filled the lexer that it shares."""


class Sequences:
    """There is no lock. Each change to `_places` is one operation on a dict; see also `_Place.held`."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._places: dict[_Place, None] = {}

    def allowed(self, rows: list[bytes]) -> list[bytes]:
        """For each row of generated ids, a bit for each token that may come next."""
        known = list(self._places.copy())
        known_ids = [place.ids for place in known]
        starts = {row: _nearest(row, known, known_ids) for row in rows}
        waiting = Counter(place for place, _ in starts.values())
        reached = {}
        with in_engine():
            for row, (place, shared) in starts.items():
                waiting[place] -= 1
                if place and place.ids == row:
                    reached[row] = place
                    continue
                state = place.take() if place else None
                if place and state:
                    # A sibling still needs it, or we branch off and its own sequence may yet go on.
                    if waiting[place] or shared * ID < len(place.ids):
                        original, state = state, state.copy()
                        place.held.append(original)
                    else:
                        self._places.pop(place, None)
                reached[row] = new = self._reach(row, state, shared)
                self._places[new] = None
        for place in list(self._places.copy())[: -len(rows) - _SPARE_PLACES]:
            self._places.pop(place, None)
        return [reached[row].allowed for row in rows]

    def _reach(self, ids: bytes, state: _State | None, shared: int) -> _Place:
        try:
            return self._advance(ids, state or self._start(afresh=False), shared if state else 0)
        except _EngineError:
            pass
        try:
            return self._advance(ids, self._start(afresh=True), 0)
        except _EngineError as error:
            raise ValueError(f"the grammar cannot go on after {len(ids) // ID} tokens: {error}") from None

    def _start(self, *, afresh: bool) -> _State:
        grammar = compiled(self.grammar, afresh=afresh)
        return _State(grammar, grammar.start.deep_copy(), 0)

    def _advance(self, ids: bytes, state: _State, shared: int) -> _Place:
        grammar, matcher, consumed = state
        if shared <= consumed:  # otherwise both sequences ended at the same token
            if shared < consumed:
                matcher.rollback(consumed - shared)
            stop_ids, new = self.grammar.stop_ids, unpacked(ids[shared * ID :])
            text = list(takewhile(lambda token: 0 <= token < grammar.size and token not in stop_ids, new))
            consumed = shared + (matcher.try_consume_tokens(text) if text and not matcher.is_stopped() else 0)
        has_ended = consumed * ID < len(ids)
        allowed = grammar.only_stop if has_ended else matcher.compute_bitmask()
        grammar.masks_made += 1  # a count lost to a race only delays the next compilation
        if matcher.is_error():  # it then allows the stop token, as if the text were complete
            raise _EngineError(complaint(matcher))
        return _Place(ids, allowed, [_State(grammar, matcher, consumed)])


def _nearest(row: bytes, known: list[_Place], known_ids: list[bytes]) -> tuple[_Place | None, int]:
    """The place that shares most ids with `row`, and how many."""
    for ids in (row, row[:-ID]):
        if ids in known_ids:
            return known[known_ids.index(ids)], len(ids) // ID
    shared = [shared_length(row, ids) for ids in known_ids]
    most = max(shared, default=0)
    return (known[shared.index(most)] if most else None), most
