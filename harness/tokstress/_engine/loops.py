"""What a subject does to an event loop: whether it stalls it, and what cancelling a task does."""

import asyncio
import sys
import threading
import time
from concurrent.futures import Future
from typing import Any

from tokstress._data.audits import Cancel
from tokstress._data.calls import Call, Place
from tokstress._data.history import Awaited
from tokstress._engine import holding, invoke
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.holding import Hold, unseen
from tokstress._engine.idleness import comes_true
from tokstress._engine.outcomes import outcome_of
from tokstress._engine.tracing import line_of

_QUIET = 0.05
_STALL = 0.5
"""A loop that has nothing to compute and still does not turn for this long is blocked."""
_CANCELLATIONS = 72
"""More than any pool has replicas, so that one that loses them runs dry."""


def _start(subject: Any, call: Call) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(invoke.perform_on_loop(subject, call), invoke.event_loop())


def _loop_turns(longest: float) -> bool:
    turned = asyncio.run_coroutine_threadsafe(_a_few_turns(), invoke.event_loop())
    return comes_true(turned.done, _STALL, longest)


async def _a_few_turns() -> None:
    for _ in range(5):  # a cancellation needs several to reach the innermost await
        await asyncio.sleep(0)


def _caught(hold: Hold, running: Future[Any], quiet: float, longest: float) -> bool:
    comes_true(lambda: hold.caught.is_set() or running.done(), quiet, longest)
    return hold.caught.is_set()


def _where_the_loop_is() -> Place | None:
    thread = next(each for each in threading.enumerate() if each.name == invoke.LOOP_THREAD)
    line = line_of(sys._current_frames().get(thread.ident or 0))
    return Place(*line) if line else None


def stall(build: Build, emit: Emit, call: Call, longest: float) -> None:
    """Hold one call inside the tokenizer, send a second after it, and see whether the loop still turns."""
    holding.catch_new_threads()
    subject, hold = build(), Hold()
    running = [_start(subject, call)]
    caught, place = _caught(hold, running[0], _STALL, longest), None
    stalled = caught and not _loop_turns(longest)
    if stalled:
        place = hold.place
    elif caught:
        running.append(_start(subject, unseen(call)))
        if stalled := not _loop_turns(longest):
            place = _where_the_loop_is()
    hold.release()
    emit(Awaited(tuple(outcome_of(each.result()) for each in running), caught, stalled, place=place))


def time_stall(build: Build, emit: Emit, call: Call) -> None:
    """The longest gap between turns of a loop while a thread makes a synchronous call."""
    subject = build()

    async def watch() -> Awaited:
        running = asyncio.ensure_future(asyncio.to_thread(invoke.perform, subject, call))
        longest = 0.0
        while not running.done():
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - before - 0.001)
        return Awaited((outcome_of(running.result()),), longest_stall=longest)

    emit(asyncio.run_coroutine_threadsafe(watch(), invoke.event_loop()).result())


def cancel(build: Build, emit: Emit, plan: Cancel, longest: float) -> None:
    """Emit what `b` gave: first beside the remains of a cancelled `a`, then after many cancellations."""
    holding.catch_new_threads()
    subject = build()
    outcomes, held = [], 0

    def abandon(point: holding.Point) -> Hold:
        nonlocal held
        hold = Hold(point)
        running = _start(subject, unseen(plan.a))
        # If the call is held on the loop itself, nothing can cancel it; that is a stall, and not our matter.
        if _caught(hold, running, _QUIET, longest) and _loop_turns(longest):
            held += 1
        else:
            hold.release()
        running.cancel()
        _loop_turns(longest)
        return hold

    def answer(running: Future[Any]) -> bool:
        if done := comes_true(running.done, longest / 5, longest):
            outcomes.append(outcome_of(running.result()))
        return done

    # A has yet to write its settings when it is cancelled; it writes them once B has written its own.
    first = abandon("entry")
    second = Hold()
    beside = _start(subject, plan.b)
    _caught(second, beside, _QUIET, longest)
    second.disarm()
    first.release()
    comes_true(lambda: False, _QUIET, longest)
    second.release()
    answered = answer(beside)
    for _ in range(_CANCELLATIONS if answered and held else 0):
        hold = abandon("core")
        # One more is cancelled while it may still be waiting for its turn.
        queued = _start(subject, unseen(plan.a))
        _loop_turns(longest)
        queued.cancel()
        hold.release()
        uncached = _start(subject, unseen(plan.b))
        answered = comes_true(uncached.done, longest / 5, longest) and answer(_start(subject, plan.b))
        if not answered:
            break
    emit(Awaited(tuple(outcomes), held, stuck=not answered, place=first.place))
