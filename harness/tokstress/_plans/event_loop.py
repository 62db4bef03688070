"""`Stall` and `Cancel`: a subject must leave the event loop free, and survive cancelled tasks."""

import asyncio
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, count, spell
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects import holding, invoke
from tokstress._subjects.holding import Hold, unseen
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing.hooks import line_of
from tokstress._tracing.idleness import wait_until

_QUIET = 0.05
_STALL = 0.5
"""A loop that has nothing to compute and still does not turn for this long is blocked."""
_CANCELLATIONS = 72
"""More than any pool has replicas, so that one that loses them runs dry."""
_ASYNC = "tok = tokstress.wrappers.AsyncTokenizer(tok)"
_BLOCKED_LOOP = CauseType("blocked-loop", "the event loop")
_CANCELLED_WORK = CauseType("cancelled-work", "work of a cancelled task")
_HELD_BY_A_CANCELLED_TASK = CauseType("held-by-cancelled-task", "what a cancelled task held")


@dataclass(frozen=True)
class Stall(Plan):
    """Hold a coroutine's call inside the tokenizer; the event loop must go on. Other calls are only timed."""

    call: Call
    type: Literal["stall"] = "stall"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.call):
            return
        if not attempt.profile.methods[self.call.method].is_coroutine:
            seen = attempt.lab.run(time_stall, self.call)
            name = f"loop stall beside {spell(self.call)}"
            attempt.measurements.append({"name": name, "value": round(seen.longest_stall, 4), "unit": "s"})
            stalled = (
                f"from a thread, {spell(self.call)} stalled a loop for {seen.longest_stall * 1e3:.0f} ms"
            )
            attempt.skip(Absent(f"it is synchronous, so its caller chooses the thread; {stalled}"))
            return
        seen = attempt.lab.run(stall, self.call, attempt.lab.cpu_timeout)
        if not seen.held:
            attempt.skip(holding.UNREACHED)
            return
        attempt.count(seen.outcomes)
        attempt.overlaps += len(seen.outcomes) - 1
        if seen.stalled:
            how = "runs the tokenizer on" if len(seen.outcomes) == 1 else "waits for another call by blocking"
            summary = f"{spell(self.call)} {how} the event loop, so every other task stands still meanwhile"
            functions, where = [seen.place.function] if seen.place else [], findings.lines(seen.place)
            attempt.add(
                findings.make(
                    "stall",
                    [_BLOCKED_LOOP()],
                    functions,
                    summary=summary,
                    where=where,
                    remedy=Cure(_ASYNC),
                    plan=self,
                )
            )

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield from (f"await {names.spell(self.call)}", "  held inside the tokenizer")


@dataclass(frozen=True)
class Cancel(Plan):
    """Cancel the task of coroutine `a` while its work is under way, again and again; `b` must stay right."""

    a: Call
    b: Call
    type: Literal["cancel"] = "cancel"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.a, self.b):
            return
        if not all(attempt.profile.methods[call.method].is_coroutine for call in (self.a, self.b)):
            attempt.skip(Absent("it is synchronous, so there is no task of its own to cancel"))
            return
        seen = attempt.lab.run(cancel, self, attempt.lab.cpu_timeout)
        if not seen.held:
            attempt.skip(Absent("its work never leaves the event loop, so it cannot be cancelled half way"))
            return
        attempt.count(seen.outcomes)
        attempt.overlaps += seen.held
        expected = attempt.outcome(self.b)
        cure = f"take and give back the lock or the copy on the worker thread, not in the task:\n{_ASYNC}"
        fields: dict[str, Any] = {
            "where": attempt.references.where(self.a, seen.place),
            "remedy": Cure(cure),
            "plan": self,
        }
        if wrong := next((each for each in seen.outcomes if each != expected), None):
            attempt.references.require_repeatable(self.b)
            who = "A's thread went on after its task was cancelled, and B"
            attempt.add(findings.of_difference(_CANCELLED_WORK(), who, expected, wrong, **fields))
        elif seen.stuck:
            summary = f"After {count(seen.held, 'cancellation')}, B was never answered"
            attempt.add(findings.make("hang", [_HELD_BY_A_CANCELLED_TASK()], [], summary=summary, **fields))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"task A: await {names.spell(self.a)}"
        yield "  cancelled while its work is under way"
        yield f"task B: await {names.spell(self.b)}"


@dataclass(frozen=True)
class Awaited:
    """What became of the event loop and of calls on it."""

    outcomes: tuple[Outcome, ...]
    held: int = 0
    """How many calls were caught inside the tokenizer."""
    stalled: bool = False
    stuck: bool = False
    place: Place | None = None
    longest_stall: float = 0.0


def _start(subject: Any, call: Call) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(invoke.perform_on_loop(subject, call), invoke.event_loop())


def _loop_turns(longest: float) -> bool:
    turned = asyncio.run_coroutine_threadsafe(_a_few_turns(), invoke.event_loop())
    return wait_until(turned.done, _STALL, longest)


async def _a_few_turns() -> None:
    for _ in range(5):  # a cancellation needs several to reach the innermost await
        await asyncio.sleep(0)


def _caught(hold: Hold, running: Future[Any], quiet: float, longest: float) -> bool:
    wait_until(lambda: hold.caught.is_set() or running.done(), quiet, longest)
    return hold.caught.is_set()


def _where_the_loop_is() -> Place | None:
    thread = next(each for each in threading.enumerate() if each.name == invoke.LOOP_THREAD)
    line = line_of(sys._current_frames().get(thread.ident or 0))
    return Place(*line) if line else None


def stall(build: Build, call: Call, longest: float) -> Awaited:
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
    return Awaited(tuple(outcome_of(each.result()) for each in running), caught, stalled, place=place)


def time_stall(build: Build, call: Call) -> Awaited:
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

    return asyncio.run_coroutine_threadsafe(watch(), invoke.event_loop()).result()


def cancel(build: Build, plan: Cancel, longest: float) -> Awaited:
    """What `b` gave: first beside the remains of a cancelled `a`, then after many cancellations."""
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
        if done := wait_until(running.done, longest / 5, longest):
            outcomes.append(outcome_of(running.result()))
        return done

    # A has yet to write its settings when it is cancelled; it writes them once B has written its own.
    first = abandon("entry")
    second = Hold()
    beside = _start(subject, plan.b)
    _caught(second, beside, _QUIET, longest)
    second.disarm()
    first.release()
    wait_until(lambda: False, _QUIET, longest)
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
        answered = wait_until(uncached.done, longest / 5, longest) and answer(_start(subject, plan.b))
        if not answered:
            break
    return Awaited(tuple(outcomes), held, stuck=not answered, place=first.place)
