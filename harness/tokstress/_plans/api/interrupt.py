"""`Interrupt` checks that a call which KeyboardInterrupt cuts short leaves no lock held and no state set."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.oracle import Violation, violations
from tokstress._core.programs import Actor, Point, Program, Turn
from tokstress._core.report import Finding
from tokstress._core.wording import Names, spell
from tokstress._plans import cures, findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._processes.child import BrokeDown
from tokstress._runner.runner import Runner
from tokstress._subjects import holding
from tokstress._tracing.frames import in_wrapper
from tokstress._tracing.state import Watch

_MOST_INTERRUPTS = 72
"""The number of interrupts. It exceeds any usual pool's size, so a pool that leaks copies runs out."""
_FEWEST_INTERRUPTS = 10
"""At least this many calls are interrupted, however slow they are."""
_SECONDS = 0.5
"""Once the repeated interrupts have used this many seconds of CPU, the rest of them are left out."""
_CURE = Cure("give back, release and restore in `finally` or `with`: `except Exception` misses an interrupt")
_HELD = CauseType("held-by-interrupted-call", "what an interrupted call held")
_LEFT = CauseType("left-by-interrupt", "{name} left by an interrupt")


@dataclass(frozen=True)
class Interrupt(Plan):
    """Interrupt the call in mid-work before each probe, then many more times, and check the probes.

    The interrupt comes only at `point`. Other lines are not tried, because all Python code has some lines
    that it cannot guard, such as `try:` itself.
    """

    call: Call
    probes: tuple[Call, ...]
    point: Literal["entry", "core", "model", "nowhere"] = "entry"
    """The place at which the call is interrupted.

    `entry` is on entering the tokenizer, `core` is as encoding starts with all settings made, and `model` is
    as a model starts. `nowhere` makes the same calls with no interrupt, for comparison.
    """
    type: Literal["interrupt"] = "interrupt"

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.call, *self.probes

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(*self.calls):
            return
        try:
            seen, wrong = self._try(attempt)
        except BrokeDown as error:
            # If the calls break down with no interrupt too, this raises, and the interrupt is not blamed.
            replace(self, point="nowhere")._try(attempt)
            found = findings.of_breakdown(error.breakdown, replace(self, probes=self.probes[:1]))
            summary = f"After {spell(self.call)} was interrupted, a later call {error.breakdown.what}"
            attempt.add(replace(findings.with_cause(found, _HELD()), summary=summary, remedy=_CURE))
            return
        if not seen.outcomes:
            if self.point == "entry":
                attempt.skip(Absent(holding.UNREACHED))
            return
        attempt.count(seen.outcomes)
        attempt.other_work["interrupt"] += seen.times
        # What goes wrong with no interrupt is another scenario's finding.
        if wrong and not replace(self, point="nowhere")._try(attempt)[1]:
            attempt.references.require_repeatable(wrong.call)
            attempt.wrong += 1
            small = replace(self, probes=(wrong.call,))
            again = small._try(attempt)[1]
            attempt.add(small._finding(seen, again) if again else self._finding(seen, wrong))

    def _try(self, attempt: Attempt) -> tuple["Interrupted", Violation | None]:
        """Run the plan in a child. Return what happened, and the first probe that went wrong, if any did."""
        seen = attempt.lab.run(interrupted, self)
        probes = (each for probe in (*self.probes, self.probes[0]) for each in (probe, probe))
        return seen, next(violations(probes, seen.outcomes, attempt.outcome), None)

    def _finding(self, seen: "Interrupted", wrong: Violation) -> Finding:
        own = [each for each in seen.left if not each.state.startswith("backend.")] or seen.left
        is_wrapped = seen.place is not None and in_wrapper(seen.place)
        return findings.make(
            wrong.kind,
            [_LEFT(each.state) for each in own] or [_LEFT()],
            **findings.evidence(f"After an interrupt, {spell(wrong.call)}", wrong, [seen.place]),
            changes=tuple(own),
            remedy=_CURE if is_wrapped else cures.MAKE_THREAD_SAFE,
            plan=self,
        )

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield names.spell(self.call)
        yield f"  KeyboardInterrupt inside the {'model' if self.point == 'model' else 'tokenizer'}"
        yield from names.some(self.probes)


@dataclass(frozen=True)
class Interrupted:
    """This records what happened in the job of an `Interrupt`."""

    outcomes: tuple[Outcome, ...] = ()
    """Each probe has two outcomes: from the interrupted thread, and from another thread.

    This is empty if the call never reached the point of interruption.
    """
    times: int = 0
    place: Place | None = None
    left: tuple[Write, ...] = ()
    """The changes of state that the first interrupted call left behind."""


def interrupted(build: Build, plan: Interrupt) -> Interrupted:
    runner = Runner(build, exact=False)
    places: list[Place | None] = []
    outcomes: list[Outcome] = []
    schedule = () if plan.point == "nowhere" else (Turn(0, Point(plan.point)), Turn(0, action="interrupt"))

    def call_and_interrupt() -> None:
        run = runner.run(Program((Actor(holding.unseen(plan.call)),), schedule))
        places.extend(each.place for each in run.turns if each.how == "stopped")

    def probe(call: Call) -> None:
        outcomes.extend(runner.run(Program((), after=(Actor(call, "A"), Actor(call, "B")))).outcomes)

    watch = Watch(runner.subject)
    call_and_interrupt()
    if not places and plan.point != "nowhere":
        return Interrupted()
    left = tuple(
        findings.notable(
            Write(*each, None, "the interrupted call") for each in dict.fromkeys(watch.changes())
        )
    )
    for call in plan.probes:
        probe(call)
        call_and_interrupt()
    end = time.process_time() + _SECONDS
    for times in range(len(plan.probes), _MOST_INTERRUPTS):
        if times < _FEWEST_INTERRUPTS or time.process_time() < end:
            call_and_interrupt()
    probe(plan.probes[0])
    return Interrupted(tuple(outcomes), len(places), next(iter(places), None), left)
