"""`Turns` checks that two streams which are read alternately each give what they give alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core import operations
from tokstress._core.calls import Call
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.oracle import violations
from tokstress._core.programs import Actor, Point, Program, Run, Turn
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._runner.runner import Runner
from tokstress._tracing import hooks

_SHARED_BY_STREAMS = CauseType("shared-by-streams", "what two streams share")
_QUIET = 0.3
"""A stream counts as stuck once it has been idle for this many seconds more than its own sleeps explain."""
_WATCHED_TURNS = 16
"""The number of turns in which writes are recorded. State that streams share shows in the first few."""


@dataclass(frozen=True)
class Turns(Plan):
    """Start both calls, which return iterators, and take one item from each in turn."""

    a: Call
    b: Call
    one_thread: bool = False
    """Whether both streams run on one thread, as tasks on an event loop do. If not, each has its own."""
    type: Literal["turns"] = "turns"

    @property
    def calls(self) -> tuple[Call, Call]:
        return self.a, self.b

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(*self.calls):
            return
        program = self._program(attempt)
        run = attempt.lab.run(in_turns, program, False)[0]
        outcomes = run.outcomes
        if run.is_stuck or any(each.how == "waits" for each in run.turns):
            attempt.skip(Absent("a stream makes the next one wait until it has ended"))
            return
        attempt.count(outcomes)
        attempt.overlaps += 1
        wrong = next(violations(self.calls, outcomes, attempt.outcome), None)
        if wrong is None:
            return
        attempt.references.require_repeatable(wrong.call)
        attempt.wrong += 1
        writes = attempt.lab.run(
            in_turns, replace(program, schedule=program.schedule[:_WATCHED_TURNS]), True
        )[1]
        firsts = {each.state: each for each in reversed(findings.notable(writes))}
        changes = findings.most_relevant_writes(list(reversed(firsts.values())))
        finding = findings.make(
            wrong.kind,
            findings.states_of(changes) or [_SHARED_BY_STREAMS()],
            **findings.evidence(f"In turns, {'AB'[wrong.step]}", wrong, [each.place for each in changes]),
            changes=tuple(changes),
            remedy=self._cure(" and ".join(each.state for each in changes) or "its position"),
            plan=self,
        )
        if self.one_thread and operations.of(self.a).may_be_kept_per_thread:
            attempt.advise(finding)
        else:
            attempt.add(finding)

    def _program(self, attempt: Attempt) -> Program:
        alone = [attempt.references.solo(each) for each in self.calls]
        items = max(len(each.outcome.value) if each.is_stream else 0 for each in alone)
        return Program(
            (Actor(self.a, "A"), Actor(self.b, "A" if self.one_thread else "B")),
            (Turn(0, Point("yield")), Turn(1, Point("yield"))) * (items + 1),
            patience=2 * max(each.asleep for each in alone),
        )

    def _cure(self, state: str) -> Cure:
        advice = f"keep {state} in a local variable of the generator; no lock around a call can cure this"
        return operations.of(self.a).cure_for_a_race(self.a, state) or Cure(advice)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield from (f"{who}: {names.spell(call)}" for who, call in zip("AB", self.calls, strict=True))
        where = ", on one thread" if self.one_thread else ""
        yield f"A and B take one step each in turn{where}"


def in_turns(build: Build, program: Program, watch: bool) -> tuple[Run, list[Write]]:
    """Run the program on a fresh subject. Return the run and, if `watch` is set, the writes that it made."""
    runner = Runner(build, exact=False)
    runner.progress.stuck_after = _QUIET + 2 * program.patience
    log = hooks.WriteLog(runner.subject) if watch else None
    return runner.run(program, log=log), log.writes if log else []
