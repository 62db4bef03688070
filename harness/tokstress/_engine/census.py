"""Counts the copies of its tokenizer that a subject keeps after threads have come and gone.

Copies are counted, and not bytes, so the answer is the same for a small vocabulary and a large one.
"""

import gc
import os
import weakref
from typing import Any

import psutil

from tokstress._data.audits import Crowd
from tokstress._data.calls import Outcome
from tokstress._data.history import Census
from tokstress._engine import holding
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.outcomes import outcome_of
from tokstress._engine.state import Watch
from tokstress.wrappers import _versions

_TRIAL = 6
"""Copies can be costly, so a few are tried first: a subject that lets those go needs no more."""
_QUIET = 0.3
_THREADS_PER_COPY = 2


def take_census(build: Build, emit: Emit, plan: Crowd, longest: float, room: int) -> None:
    """Stop at a bound, at more copies than any bound allows, or once memory has grown by `room`."""
    holding.catch_new_threads()
    subject = build()
    limit = max(64, 2 * (os.cpu_count() or 1)) + 8
    watch, process = Watch(subject), psutil.Process()
    originals = watch.backends + watch.tokenizers
    start = process.memory_info().rss
    copies: list[weakref.ref[Any]] = []
    outcomes: list[Outcome] = []
    place, caught = None, 0
    full = False

    def alive() -> int:
        return sum(ref() is not None for ref in copies)

    def note(replica: Any) -> None:
        if replica is not None and not any(replica is each for each in originals):
            witness = _versions.witness(replica)
            if not any(witness is ref() for ref in copies):
                copies.append(weakref.ref(witness))

    for goal in (_TRIAL, limit):
        inside: list[holding.Held] = []
        made = len(copies)
        for _ in range(_THREADS_PER_COPY * (limit if plan.together else goal)):
            inside.append(held := holding.Held(subject, plan.call, _QUIET, longest))
            place, caught = held.hold.place or place, caught + held.inside
            note(held.hold.replica)
            held.hold.replica = None
            full = process.memory_info().rss - start > room
            if not plan.together:
                outcomes.append(outcome_of(inside.pop().finish()))
            if held.waiting or full or len(copies) - made >= goal or alive() >= limit:
                break
        for each in inside:
            each.hold.release()
        outcomes += [outcome_of(each.finish()) for each in inside]
        gc.collect()
        if full or alive() < _TRIAL - 1:
            break
    grown = process.memory_info().rss - start
    emit(Census(caught, len(copies), alive(), grown, limit, full, tuple(outcomes), place))
