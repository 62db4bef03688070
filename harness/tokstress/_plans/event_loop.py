"""`Stall` and `Cancel` check that a subject leaves the event loop free, and survives cancelled tasks."""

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
"""A call counts as waiting once all other threads have been idle for this many seconds."""
_STALL = 0.5
"""An event loop counts as blocked if it is idle and runs no callback for this many seconds."""
_CANCELLATIONS = 72
"""The number of cancellations. It exceeds any usual pool's size, so a pool that leaks copies runs out."""
_ASYNC = "tok = tokstress.wrappers.AsyncTokenizer(tok)"
_BLOCKED_LOOP = CauseType("blocked-loop", "the event loop")
_CANCELLED_WORK = CauseType("cancelled-work", "work of a cancelled task")
_HELD_BY_A_CANCELLED_TASK = CauseType("held-by-cancelled-task", "what a cancelled task held")


@dataclass(frozen=True)
class Stall(Plan):
    """Hold a coroutine's call inside the tokenizer, and check that the event loop keeps running.

    For a synchronous call, only measure how long it stalls an event loop on another thread.
    """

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
    """Cancel the task of coroutine `a` in mid-work, many times, and check that `b` still gets its answer."""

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
    """This records what happened to the event loop, and to the calls that ran on it."""

    outcomes: tuple[Outcome, ...]
    held: int = 0
    """The number of calls that were caught inside the tokenizer."""
    stalled: bool = False
    """Whether the event loop was blocked."""
    stuck: bool = False
    """Whether some call was never answered."""
    place: Place | None = None
    longest_stall: float = 0.0


def _start(subject: Any, call: Call) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(invoke.perform_on_loop(subject, call), invoke.event_loop())


def _loop_responds(longest: float) -> bool:
    """Return whether the event loop still runs callbacks."""
    turned = asyncio.run_coroutine_threadsafe(_yield_to_the_loop(), invoke.event_loop())
    return wait_until(turned.done, _STALL, longest)


async def _yield_to_the_loop() -> None:
    for _ in range(5):  # a cancellation needs several to reach the innermost await
        await asyncio.sleep(0)


def _wait_until_caught(hold: Hold, running: Future[Any], quiet: float, longest: float) -> bool:
    """Wait until the running call is caught by the hold, ends or goes idle. Return whether it was caught."""
    wait_until(lambda: hold.caught.is_set() or running.done(), quiet, longest)
    return hold.caught.is_set()


def _where_the_loop_is() -> Place | None:
    thread = next(each for each in threading.enumerate() if each.name == invoke.LOOP_THREAD)
    line = line_of(sys._current_frames().get(thread.ident or 0))
    return Place(*line) if line else None


def stall(build: Build, call: Call, longest: float) -> Awaited:
    """Hold one call inside the tokenizer, start a second call, and see whether the event loop still runs."""
    holding.catch_new_threads()
    subject, hold = build(), Hold()
    running = [_start(subject, call)]
    caught = _wait_until_caught(hold, running[0], _STALL, longest)
    place = None
    stalled = caught and not _loop_responds(longest)
    if stalled:
        place = hold.place
    elif caught:
        running.append(_start(subject, unseen(call)))
        stalled = not _loop_responds(longest)
        if stalled:
            place = _where_the_loop_is()
    hold.release()
    return Awaited(tuple(outcome_of(each.result()) for each in running), caught, stalled, place=place)


def time_stall(build: Build, call: Call) -> Awaited:
    """Measure the longest stall of an event loop while another thread makes a synchronous call."""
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
    """Record what `b` gives while a cancelled `a` is still running, and after each later cancellation."""
    holding.catch_new_threads()
    subject = build()
    outcomes, held = [], 0

    def start_and_cancel(point: holding.Point) -> Hold:
        nonlocal held
        hold = Hold(point)
        running = _start(subject, unseen(plan.a))
        # If the call is held on the loop itself, nothing can cancel it. `Stall` reports that case.
        if _wait_until_caught(hold, running, _QUIET, longest) and _loop_responds(longest):
            held += 1
        else:
            hold.release()
        running.cancel()
        _loop_responds(longest)
        return hold

    def collect_answer(running: Future[Any]) -> bool:
        done = wait_until(running.done, longest / 5, longest)
        if done:
            outcomes.append(outcome_of(running.result()))
        return done

    # A is cancelled before it writes its settings. Its thread then writes them over those of B.
    first = start_and_cancel("entry")
    second = Hold()
    beside = _start(subject, plan.b)
    _wait_until_caught(second, beside, _QUIET, longest)
    second.disarm()
    first.release()
    wait_until(lambda: False, _QUIET, longest)
    second.release()
    answered = collect_answer(beside)
    if not answered or not held:
        return Awaited(tuple(outcomes), held, stuck=not answered, place=first.place)
    for _ in range(_CANCELLATIONS):
        hold = start_and_cancel("core")
        # A second task is cancelled while it may still be queued behind the first.
        queued = _start(subject, unseen(plan.a))
        _loop_responds(longest)
        queued.cancel()
        hold.release()
        uncached = _start(subject, unseen(plan.b))
        answered = wait_until(uncached.done, longest / 5, longest) and collect_answer(_start(subject, plan.b))
        if not answered:
            break
    return Awaited(tuple(outcomes), held, stuck=not answered, place=first.place)
