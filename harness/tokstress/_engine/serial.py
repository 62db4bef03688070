"""Drivers with no threads: a call alone, and calls one after another."""

import sys
import threading
import time
from collections.abc import MutableMapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from tokstress._data.calls import Call, Outcome, Place
from tokstress._data.history import Edited, Solo, Write
from tokstress._data.wording import brief
from tokstress._engine import decoding, files, pulse, tracing
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.invoke import arguments_of, perform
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
    """Emit the outcomes of the calls. After `seconds` it stops as soon as each has been made once."""
    subject = build()
    end = time.monotonic() + seconds
    known: dict[Outcome, Outcome] = {}
    outcomes, unmade = [], set(calls)
    for step, call in enumerate(calls):
        if not unmade and time.monotonic() > end:
            break
        unmade.discard(call)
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


def with_kept_arguments(build: Build, emit: Emit, calls: Sequence[Call]) -> None:
    """Emit the `Edited` of each call."""
    tracing.follow_new_threads()
    subject, seen = build(), []
    for step, call in enumerate(calls):
        pulse.mark(step)
        kept, decoding.edits = arguments_of(call), []
        first = outcome_of(perform(subject, call, kept))
        writes = [Write("ids", *each, _first_line(subject, call), "the call") for each in decoding.edits[:1]]
        decoding.edits = None
        if outcome_of(kept) != outcome_of(arguments_of(call)):  # only now is it worth following each line
            scribe = tracing.Scribe(watched := arguments_of(call))
            with tracing.listening(scribe):
                perform(subject, call, watched)
            scribe.look()
            writes = [replace(each, state="an argument", by="the call") for each in scribe.writes]
            writes = writes or [
                Write("an argument", brief(arguments_of(call)), brief(kept), None, "the call")
            ]
        seen.append(Edited(first, outcome_of(perform(subject, call, kept)), tuple(writes)))
    emit(seen)


def _first_line(subject: Any, call: Call) -> Place | None:
    (surveyor := tracing.Surveyor(subject)).open()
    with tracing.listening(surveyor):
        perform(subject, call)
    places = [pause.place for pause in surveyor.trace().pauses]
    return next(
        (each for each in places if each.function in ("__call__", "forward")), next(iter(places), None)
    )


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


def makes_if_missing(build: Build, emit: Emit, call: Call, path: str) -> None:
    """Emit whether the call would write this file if it were not there. It is stopped before it can."""
    subject = build()

    def would_make() -> None:
        sys.setprofile(None)
        emit(True)
        threading.Event().wait()

    files.hide(path, would_make)
    perform(subject, call)
    sys.setprofile(None)
    emit(False)
