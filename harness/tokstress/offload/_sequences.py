"""This module keeps a matcher for each sequence, and finds it by the sequence's tokens, never by its row.

A mask depends only on the grammar and the generated ids. The matchers that are kept here only save replaying
those ids, so any of them may safely be lost to a pickle, a fork, an exception or another thread.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from tokstress.offload._grammar import Compiled, Grammar, compiled, complaint, in_engine
from tokstress.offload._ids import ID, shared_length, unpacked
from tokstress.offload._json_guard import DEEPEST, JsonGuard

_SPARE_PLACES = 32
_COPIED_PER_REPLAYED = 32
"""Copying a matcher that has read this many tokens takes about as long as feeding it one more token."""


class _State(NamedTuple):
    """A matcher and its guard, after they have read a sequence's tokens."""

    compiled: Compiled
    matcher: Any
    guard: JsonGuard | None
    consumed: int
    """The number of tokens read.

    It is less than the sequence's length if that has a stop or a banned token.
    """

    def copy(self) -> "_State":
        return self._replace(matcher=self.matcher.deep_copy(), guard=self.guard and self.guard.copy())


@dataclass(frozen=True, eq=False)
class _Place:
    """The result for one sequence of ids: its mask, and the matcher state that produced the mask."""

    ids: bytes
    allowed: bytes
    has_ended: bool
    held: list[_State]
    """A list of at most one state.

    Only the thread that pops the state may use its matcher, or even copy it.
    """

    def take(self) -> _State | None:
        try:
            state = self.held.pop()
        except IndexError:
            return None
        return state if state.compiled.is_usable else None

    def copied(self) -> _State | None:
        if (state := self.take()) is None:
            return None
        copy = state.copy()
        self.held.append(state)
        return copy


class _EngineError(ValueError):
    """llguidance gave up on a step, perhaps only because other requests had filled their shared lexer."""


class Sequences:
    """The matchers of the recent sequences under one grammar, which compute the mask for each next token.

    Threads may share this without a lock: each change to `_places` is one operation on a dict, and
    `_Place.held` gives each matcher one owner.
    """

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._places: dict[bytes, _Place] = {}

    def allowed(self, rows: list[bytes]) -> list[bytes]:
        """Return, for each row of generated ids, a bitmask of the tokens that may come next."""
        return [place.allowed for place in self._places_for(rows)]

    def _places_for(self, rows: list[bytes]) -> list[_Place]:
        """Return the place of each row, advancing the nearest known matcher for a row that is new."""
        known = self._places.copy()
        starts = {row: _nearest(row, known) for row in rows}
        waiting = Counter(place for place, _ in starts.values())
        unwanted = [place for place in known.values() if place not in waiting]
        reached = {}
        with in_engine():
            for row, (place, shared) in starts.items():
                waiting[place] -= 1
                if place and place.ids == row:
                    reached[row] = place
                    continue
                state = None
                if place and waiting[place] and (dropped := _dropped_beam(row, unwanted)):
                    place, shared = dropped
                    unwanted.remove(place)
                    state = self._take_state(place)
                elif place:
                    # Copy the matcher if another row of this batch still needs it, or if this row branches
                    # off a sequence that may yet go on.
                    is_needed = waiting[place] or shared * ID < len(place.ids)
                    state = place.copied() if is_needed else self._take_state(place)
                reached[row] = self._places[row] = self._advance_or_restart(row, state, shared)
        for ids in list(self._places.copy())[: -len(rows) - _SPARE_PLACES]:
            self._places.pop(ids, None)
        return [reached[row] for row in rows]

    def has_ended(self, ids: bytes) -> bool:
        """Return whether the sequence has taken a stop token or a banned token."""
        return (self._places.get(ids) or self._places_for([ids])[0]).has_ended

    def _take_state(self, place: _Place) -> _State | None:
        self._places.pop(place.ids, None)
        return place.take()

    def _advance_or_restart(self, ids: bytes, state: _State | None, shared: int) -> _Place:
        """Advance a matcher to `ids`. If llguidance gives up, try once more on a newly compiled grammar."""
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
        return _State(grammar, grammar.start, grammar.guard, 0).copy()

    def _advance(self, ids: bytes, state: _State, shared: int) -> _Place:
        """Roll the matcher back to the first `shared` ids, feed it the rest, and compute the mask."""
        grammar, matcher, guard, consumed = state
        # Otherwise both sequences ended at the same token, and the matcher is already there.
        if shared <= consumed:
            if shared < consumed:
                matcher.rollback(consumed - shared)
                if guard:
                    guard.rollback(consumed - shared)
            stop_ids, new = self.grammar.stop_ids, unpacked(ids[shared * ID :])
            text = list(takewhile(lambda token: 0 <= token < grammar.size and token not in stop_ids, new))
            taken = matcher.try_consume_tokens(text) if text and not matcher.is_stopped() else 0
            # A lexer that is full rejects every token, and says so only when asked for a mask.
            if taken < len(text) and allows(matcher.compute_bitmask(), text[taken]):
                raise _EngineError("the engine rejected a token that its own mask allows")
            kept = guard.consume(text[:taken]) if guard else taken
            if kept < taken:
                matcher.rollback(taken - kept)
            consumed = shared + kept
        has_ended = consumed * ID < len(ids)
        allowed = grammar.only_stop if has_ended else matcher.compute_bitmask()
        grammar.masks_made += 1  # a count lost to a race only delays the next compilation
        # A matcher that has failed allows the stop token, as if the text were complete.
        if matcher.is_error():
            raise _EngineError(complaint(matcher))
        if guard and not has_ended:
            allowed = _guarded(allowed, guard)
        if guard and guard.has_failed:
            raise _EngineError("the engine reached a limit")
        return _Place(ids, allowed, has_ended, [_State(grammar, matcher, guard, consumed)])


def _guarded(allowed: bytes, guard: JsonGuard) -> bytes:
    narrowed = guard.narrowed(allowed)
    if narrowed is not allowed and narrowed == bytes(len(narrowed)):
        raise _EngineError(f"every token would repeat a key, or nest more than {DEEPEST} levels deep")
    return narrowed


def allows(bits: bytes, token: int) -> bool:
    """Return whether a bitmask allows the token."""
    return 0 <= token < 8 * len(bits) and bool(bits[token // 8] >> token % 8 & 1)


def _nearest(row: bytes, known: dict[bytes, _Place]) -> tuple[_Place | None, int]:
    """Return the known place that has the longest common prefix with `row`, and that prefix's length."""
    if place := known.get(row) or known.get(row[:-ID]):
        return place, len(place.ids) // ID
    return _closest(row, known.values())


def _closest(row: bytes, places: Iterable[_Place]) -> tuple[_Place | None, int]:
    scored = [(place, shared_length(row, place.ids)) for place in places]
    return max([(None, 0), *scored], key=lambda pair: pair[1])


def _dropped_beam(row: bytes, unwanted: list[_Place]) -> tuple[_Place, int] | None:
    """Return a dropped beam whose matcher is cheaper to reuse for `row` than a copy, and their shared length.

    Whenever one beam splits, another is dropped. The cost of reusing its matcher depends on how far the two
    differ, while the cost of a copy grows with the whole length.
    """
    place, shared = _closest(row, [each for each in unwanted if len(each.ids) == len(row) - ID])
    length = len(row) // ID
    return (place, shared) if place and (length - shared) * _COPIED_PER_REPLAYED <= length else None
