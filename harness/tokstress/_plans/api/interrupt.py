"""`Interrupt`: a call that is cut short by KeyboardInterrupt must leave nothing held, and nothing set."""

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

_TIMES, _FEWEST, _SECONDS = 72, 10, 0.5
"""More than any pool has replicas, so that one that loses them runs dry; fewer if each costs a copy."""
_CURE = Cure("give back, release and restore in `finally` or `with`: `except Exception` misses an interrupt")
_HELD = CauseType("held-by-interrupted-call", "what an interrupted call held")
_LEFT = CauseType("left-by-interrupt", "{name} left by an interrupt")


@dataclass(frozen=True)
class Interrupt(Plan):
    """Before each of the probes, make the call and interrupt it at its work; then many times more.

    No other line is tried, because all Python code has some that it cannot guard, such as `try:` itself.
    """

    call: Call
    probes: tuple[Call, ...]
    point: Literal["entry", "core", "model", "nowhere"] = "entry"
    """As the tokenizer is entered; with all set, as it starts to encode; or as a model starts."""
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
            replace(self, point="nowhere")._try(attempt)  # or the interrupt is not to blame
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
            again = (small := replace(self, probes=(wrong.call,)))._try(attempt)[1]
            attempt.add((small if again else self)._finding(seen, again or wrong))

    def _try(self, attempt: Attempt) -> tuple["Interrupted", Violation | None]:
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
    outcomes: tuple[Outcome, ...] = ()
    """Two for each probe: on the interrupted thread, and on another. None if no call came to the point."""
    times: int = 0
    place: Place | None = None
    left: tuple[Write, ...] = ()


def interrupted(build: Build, plan: Interrupt) -> Interrupted:
    runner = Runner(build, exact=False)
    places: list[Place | None] = []
    outcomes: list[Outcome] = []
    schedule = () if plan.point == "nowhere" else (Turn(0, Point(plan.point)), Turn(0, action="interrupt"))

    def cut_short() -> None:
        run = runner.run(Program((Actor(holding.unseen(plan.call)),), schedule))
        places.extend(each.place for each in run.turns if each.how == "stopped")

    def probe(call: Call) -> None:
        outcomes.extend(runner.run(Program((), after=(Actor(call, "A"), Actor(call, "B")))).outcomes)

    watch = Watch(runner.subject)
    cut_short()
    if not places and plan.point != "nowhere":
        return Interrupted()
    left = tuple(
        findings.notable(
            Write(*each, None, "the interrupted call") for each in dict.fromkeys(watch.changes())
        )
    )
    for call in plan.probes:
        probe(call)
        cut_short()
    end = time.process_time() + _SECONDS
    for times in range(len(plan.probes), _TIMES):
        if times < _FEWEST or time.process_time() < end:
            cut_short()
    probe(plan.probes[0])
    return Interrupted(tuple(outcomes), len(places), next(iter(places), None), left)
