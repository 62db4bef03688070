"""The jobs of a `Contest`: finding where a call can be paused, and making calls in one order."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tokstress._data.calls import Call
from tokstress._data.plans import Schedule
from tokstress._engine import pulse, tracing
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.invoke import perform
from tokstress._engine.outcomes import outcome_of
from tokstress._engine.stage import on_thread_a


def survey(build: Build, emit: Emit, schedule: Schedule) -> None:
    """Emit the `Trace` of A, in the wrapper's lines alone."""
    tracing.follow_new_threads()
    subject = build()

    def traced() -> tracing.Surveyor:
        for call in schedule.before:
            perform(subject, call)
        surveyor = tracing.WrapperSurveyor(subject)
        surveyor.open()
        with tracing.listening(surveyor):
            perform(subject, schedule.a)
        surveyor.close()
        return surveyor

    emit(on_thread_a(traced).trace())


def in_turns(build: Build, emit: Emit, turns: Sequence[tuple[bool, Call]]) -> None:
    """Emit the outcomes, and their CPU seconds. A turn says whether it is B's: settings may go by thread."""
    subject, threads, outcomes = build(), (ThreadPoolExecutor(1), ThreadPoolExecutor(1)), []
    started = time.process_time()
    for step, (is_b, call) in enumerate(turns):
        pulse.mark(step)
        outcomes.append(outcome_of(threads[is_b].submit(perform, subject, call).result()))
    emit((outcomes, time.process_time() - started))
