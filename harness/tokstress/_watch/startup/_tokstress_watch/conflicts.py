"""Finds calls that want different things of one tokenizer, and whether anything keeps them apart.

The method is TSVD's (Li et al., SOSP 2019). After a near miss, a call is held back at the tokenizer's door.
If the other comes in meanwhile, the race is real. If it keeps coming just after, something orders them.
"""

from __future__ import annotations

import atexit
import os
import random
import sys
import threading
import weakref
from collections import Counter
from itertools import count
from time import monotonic, sleep  # bound now, since tests replace them
from typing import Any

from . import note, order, setting, stacks
from .order import Caller

Wants = tuple[Any, ...]
"""A call's truncation, padding and handling of special tokens; empty if it depends on none of them."""
Change = tuple[str, int]
"""The state that is written, and the id of the Python object that has it; 0 for the backend."""

STATES = ("backend.truncation", "backend.padding", "backend.encode_special_tokens")
_IS_PASSIVE, _KEEPS_TEXT = ("passive:" in (words := setting.partition(os.sep)[0])), "text:" in words
_ALL_PAUSES, _PAUSES_OF_A_PAIR = 1.9, 1.3
_PAUSE = 0.04, 0.16
"""Drawn anew each time, so that paced requests cannot fall into step with it."""
_NEAR, _JUST_AFTER, _LONG_FOR_A_LOOP = 2.0, 0.01, 0.025
_PROOFS = 3
_LOCKED_PAUSES = 2
_LOCK_SAMPLES = 50
_RELOADS = 5
_MOST_CALLS, _MOST_PAIRS = 64, 2000

_lock = threading.Lock()
"""Guards every tokenizer's `calls`, the pairs and the totals. No code of the program's runs under it."""
_pairs: dict[object, _Pair] = {}
_told: set[object] = set()
_dropped: Counter[stacks.Line] = Counter()
_inside: set[Call] = set()
_random = random.Random(os.urandom(8))
_paused, _calls, _overlaps, _serials = 0.0, 0, 0, count(1)
_generation, _forked_at = 0, ("?", 0, "?")
"""How many forks lie behind this process, and the line of the last."""
_cut_short: set[Call] = set()
"""Those that other threads were inside at a fork. They will never end here."""


class Shared:
    """What is known of one backend, or of a slow tokenizer. It holds neither, and dies with it."""

    def __init__(self, *, is_new: bool = False) -> None:
        frame = sys._getframe(1)
        self.line = line_of(frame, order.me())
        variable, maker, instance = stacks.origin(frame, self.line) if is_new else ("", "", None)
        self.made: dict[str, Any] = {"line": self.line, "variable": variable, "maker": maker, "paths": {}}
        self.made["is_new"] = is_new
        self.maker = weakref.ref(instance) if type(instance).__weakrefoffset__ else lambda: None
        self.is_replica = stacks.is_in_our_pool(frame)
        self.calls: dict[object, Call] = {}
        self.values: dict[Change, object] = {}
        """As they were last written: to write the same again is no change."""
        self.wants: Wants = ()
        self.is_contested = self.is_used = False
        self.generation = _generation

    def holds(self, holder: object, tokenizer: object) -> bool:
        """Notes the path from there, once for each class."""
        paths, name = self.made["paths"], type(holder).__name__
        if name not in paths:
            self.made["paths"] = paths = {**paths, name: stacks.path_to(tokenizer, holder)}
        return bool(paths[name])

    def __del__(self) -> None:
        if self.is_used and not self.is_replica and _dropped is not None and len(_dropped) < _MOST_PAIRS:
            _dropped[self.line] += 1


class Call:
    """The calls that one thread makes from one line with one set of options, as of the latest."""

    def __init__(
        self, shared: Shared, tokenizer: Any, line: stacks.Line, wants: Wants, change: Change | None
    ):
        frame, thread = sys._getframe(1), threading.current_thread()
        self.line, self.wants, self.change, self.owner = line, wants, change, id(tokenizer)
        self.thread, self.is_main = order.me().number, thread is threading.main_thread()
        self.made = shared.made
        self.told: dict[str, Any] = {"line": line, "stack": stacks.lines(frame), "thread": thread.name}
        self.told |= {"wants": wants, "change": change and change[0]}
        shared.holds(shared.maker(), tokenizer)
        held = (type(each).__name__ for each in stacks.holders(frame) if shared.holds(each, tokenizer))
        self.told["holder"] = next(held, "")
        self.is_pooled = stacks.is_in_our_pool(frame)
        self.locks, self.samples = stacks.held_locks(frame), 0
        self.serial = self.count = 0
        self.started = self.ended = self.paused = 0.0
        self.text: Any = None
        if not change:
            shared.made.setdefault("name", str(vars(tokenizer).get("name_or_path", "")))


class _Pair:
    def __init__(self) -> None:
        self.paused, self.pauses, self.proofs, self.has_met = 0.0, 0, 0, False


def line_of(frame: Any, me: Caller) -> stacks.Line:
    return stacks.users_line(frame) or me.handed_at or next(iter(stacks.lines(frame)), ("?", 0, "?"))


def _conflict(one: Call, other: Call) -> list[str]:
    for change in filter(None, (one.change, other.change)):
        if not change[1] or one.owner == other.owner:
            return [change[0]]
    return [state for state, a, b in zip(STATES, one.wants, other.wants) if a != b]  # noqa: B905


def begin(shared: Shared, tokenizer: Any, wants: Wants, change: Change | None, text: Any, me: Caller) -> Call:
    global _calls
    frame = sys._getframe(2)
    line = stacks.users_line(frame) or line_of(frame, me)
    key = line, wants, change, me.number, id(tokenizer)
    if (call := shared.calls.get(key)) is None:
        call = Call(shared, tokenizer, line, wants, change)
    elif not shared.is_contested and shared.generation == _generation and not _KEEPS_TEXT:
        # Most calls end here, with no lock. A first conflicting one sets the flag and then looks for those
        # inside, and this one goes inside and then looks at the flag: at least one sees the other.
        call.started, call.count, me.calls = monotonic(), me.calls + 1, me.calls + 1
        _inside.add(call)
        if not shared.is_contested:
            call.serial = _calls = next(_serials)
            if _calls & (_calls - 1) == 0:
                tell_totals()
            return call
    elif shared.is_contested and call.samples < _LOCK_SAMPLES:
        call.locks, call.samples = stacks.held_locks(frame), call.samples + 1
    if _KEEPS_TEXT:
        call.text = repr(text)[:200]
    if shared.generation != _generation:
        _after_a_fork(shared, call)
    with _lock:
        me.calls, _calls, pause = me.calls + 1, next(_serials), 0.0
        before, call.serial, call.count, call.started = call.serial, _calls, me.calls, monotonic()
        if key not in shared.calls:
            _admit(shared, key, call)
        if shared.is_contested:
            pause = _meet(shared, call, before, me)
        _inside.add(call)
        if _calls & (_calls - 1) == 0:
            tell_totals()
    call.paused = pause
    if pause:
        sleep(pause)
    return call


def _admit(shared: Shared, key: object, call: Call) -> None:
    shared.wants, shared.is_used = shared.wants or call.wants, True
    shared.is_contested |= bool(call.change) or call.wants not in ((), shared.wants)
    if len(shared.calls) >= _MOST_CALLS:
        del shared.calls[
            min(shared.calls, key=lambda k: (shared.calls[k] in _inside, shared.calls[k].serial))
        ]
    shared.calls[key] = call
    if _dropped[shared.line] >= _RELOADS:
        _tell("reloaded", call, key=shared.line)


def _meet(shared: Shared, call: Call, before: int, me: Caller) -> float:
    """Sets a call against those since its thread's last one like it. Returns how long to pause."""
    global _paused, _overlaps
    pause = 0.0
    for other in shared.calls.values():
        is_inside = other in _inside
        if not (is_inside or other.serial > before) or other is call or not _conflict(call, other):
            continue
        key = shared.line, frozenset((call.line, other.line)), *_conflict(call, other)
        pair = _pairs.setdefault(key, _Pair()) if key in _pairs or len(_pairs) < _MOST_PAIRS else _Pair()
        is_locked = bool(call.locks & other.locks)
        if is_inside:
            pair.has_met, _overlaps = True, _overlaps + 1
            _tell("met", other, call, key)
        elif other.thread != call.thread:
            if not is_locked and me.seen.get(other.thread, 0) < other.count:
                _tell("apart", other, call, key)
            if other.paused and call.started - other.ended < _JUST_AFTER:
                other.paused, pair.proofs = 0.0, pair.proofs + 1
                if pair.proofs >= _PROOFS:
                    _tell("ordered", other, call, key)
        # A pool's worker may have had both calls only because none overlapped, so it is paused too.
        is_near = call.started - other.ended < _NEAR and not (call.is_main and other.is_main)
        is_settled = pair.has_met or pair.proofs >= _PROOFS or pair.paused > _PAUSES_OF_A_PAIR
        is_settled |= (is_locked or call.is_pooled) and pair.pauses >= _LOCKED_PAUSES
        if is_near and not (pause or is_settled or _IS_PASSIVE) and _paused < _ALL_PAUSES:
            pause = min(_random.uniform(*_PAUSE), _ALL_PAUSES - _paused)
            _paused, pair.paused, pair.pauses = _paused + pause, pair.paused + pause, pair.pauses + 1
    return pause


def end(call: Call) -> None:
    call.ended = now = monotonic()
    _inside.discard(call)
    if (seconds := now - call.started - call.paused) > _LONG_FOR_A_LOOP and order.is_on_a_loop():
        _tell("stalled", call, key=call.line, seconds=round(seconds, 3))


def overwritten(ours: Call, theirs: Call) -> None:
    with _lock:
        _tell("overwritten", ours, theirs, key=(ours.line, theirs.line))


def borrowed(shared: Shared, call: Call) -> None:
    """The backend has raised "Already borrowed"."""
    with _lock:
        others = [each for each in shared.calls.values() if each.thread != call.thread]
        _tell("borrowed", call, max(others, key=lambda each: (each in _inside, each.ended), default=None))


def _tell(event: str, one: Call, other: Call | None = None, key: object = None, **fields: object) -> None:
    """Once for each key."""
    key = event, key or (one.made["line"], one.line)
    if key in _told:
        return None
    if len(_told) >= 4 * _MOST_PAIRS:
        return _overflow()
    _told.add(key)
    calls = [{**each.told, "text": each.text} for each in (one, other) if each]
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    states = _conflict(one, other) if other else []
    return note(event, made={**one.made}, calls=calls, states=states, test=test, **fields)


def _overflow() -> None:
    if "overflow" not in _told:
        _told.add("overflow")
        note("broken", error="the program has more conflicting lines than can be followed")


def tell_totals() -> None:
    if _calls:
        note("totals", process=os.getpid(), count=_calls, overlaps=_overlaps, paused=round(_paused, 3))


def _before_a_fork() -> None:
    global _forked_at
    _forked_at = line_of(sys._getframe(), me := order.me())
    for call in list(_inside):
        if call.thread != me.number and not call.is_pooled:  # our pools start afresh in the child
            _tell("fork", call, key=_forked_at, at=_forked_at)


def _in_the_child() -> None:
    global _lock, _paused, _calls, _overlaps, _serials, _generation
    _serials = count(1)
    _lock, _paused, _calls, _overlaps, _generation = threading.Lock(), 0.0, 0, 0, _generation + 1
    _cut_short.update(each for each in _inside if each.thread != order.me().number)
    _inside.clear()


def _after_a_fork(shared: Shared, call: Call) -> None:
    """Its calls so far were another process's."""
    for other in _cut_short.intersection(shared.calls.values()):
        _tell("forked", other, call, at=_forked_at)
    shared.calls, shared.generation = {}, _generation


atexit.register(tell_totals)
os.register_at_fork(before=_before_a_fork, after_in_child=_in_the_child)
