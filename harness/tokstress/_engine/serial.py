"""Drivers with no threads: a call alone, and calls one after another."""

import time
from collections.abc import MutableMapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from tokstress._data.calls import Call, Outcome
from tokstress._data.history import Solo
from tokstress._engine import pulse, tracing
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.invoke import perform
from tokstress._engine.outcomes import outcome_of

_EDITED = 8


def alone(build: Build, emit: Emit, call: Call, traced: bool) -> None:
    """Emit the `Solo` of one call."""
    if traced:
        tracing.follow_new_threads()
    subject = build()
    surveyor = tracing.Surveyor(subject) if traced else None
    if surveyor:
        surveyor.open()
    lead = time.perf_counter() - time.process_time()
    with tracing.listening(surveyor) if surveyor else nullcontext():
        result = perform(subject, call)
    asleep = max(0.0, time.perf_counter() - time.process_time() - lead)
    if surveyor:
        surveyor.close()
    emit(Solo(outcome_of(result), asleep, surveyor.trace() if surveyor else None))


def in_order(build: Build, emit: Emit, calls: Sequence[Call], seconds: float) -> None:
    """Emit the outcomes of as many of the calls as start within `seconds`."""
    subject = build()
    end = time.monotonic() + seconds
    known: dict[Outcome, Outcome] = {}
    outcomes = []
    for step, call in enumerate(calls):
        if time.monotonic() > end:
            break
        pulse.mark(step)
        outcome = outcome_of(perform(subject, call))
        outcomes.append(known.setdefault(outcome, outcome))
    emit(outcomes)


def reused(build: Build, emit: Emit, calls: Sequence[Call], edits: bool) -> None:
    """Emit three outcomes for each call. A cache may hand out its own value on a miss, or only on a hit."""
    subject, outcomes = build(), []
    for step, call in enumerate(calls):
        pulse.mark(step)
        for _ in range(3):
            outcomes.append(outcome_of(result := perform(subject, call)))
            if edits:
                _edit(result)
    emit(outcomes)


def _edit(value: Any) -> None:
    if isinstance(value, MutableMapping | list | tuple):
        for each in list(value.values() if isinstance(value, MutableMapping) else value)[:_EDITED]:
            _edit(each)
    with suppress(Exception):  # a result that refuses an edit is safe from it
        if isinstance(value, MutableMapping):
            value.popitem()
        elif isinstance(value, list):
            value.append(value[-1] if value else 0)
        elif hasattr(value, "dtype") and value.shape:
            value += 1


def leftovers(build: Build, emit: Emit, calls: Sequence[Call]) -> None:
    """Emit the writes that these calls make, in order."""
    tracing.follow_new_threads()
    subject = build()
    scribe = tracing.Scribe(subject)
    for step, call in enumerate(calls, 1):
        scribe.turn_to(f"call {step}", None)
        with tracing.listening(scribe):
            perform(subject, call)
    scribe.look()
    emit(tuple(scribe.writes))
