"""`Contest` checks linearizability: two overlapping calls must act as they would in some serial order."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from tokstress._core import operations, oracle
from tokstress._core.calls import FLOOD, Call, Outcome
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent, Inconclusive, require_one_of
from tokstress._core.history import Breakdown, Trace, Trial
from tokstress._core.jobs import Build
from tokstress._core.oracle import Violation
from tokstress._core.programs import Actor, Ending, Program, Run
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names, spell
from tokstress._plans import cures, findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.race import explorer, interleaving
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.stage import program_of
from tokstress._plans.references import References
from tokstress._processes.lab import emitting
from tokstress._runner.runner import Runner
from tokstress._subjects.invoke import FLOOD_SECONDS
from tokstress._tracing import hooks

_PATIENCE = 0.01
"""The seconds for which B may be idle before it counts as blocked by A.

This can be short. Mistaking a sleeping B for a blocked B only resumes A sooner, which is a valid schedule
too.
"""
_FEWEST_PAUSES = 6
"""A plan's pauses are never cut to fewer than this many for lack of time."""
_SECONDS_PER_PLAN = 6.0
"""The seconds of CPU for one plan. A slow subject, such as one that makes deep copies, gets fewer pauses."""
_CURE = cures.or_use_ours(
    "hold one lock from the start of a change to its end, and let nothing that was read before a change\n"
    "be stored after it (with --frozen, changes are not tried);"
)
_CACHE_CURE = Cure(
    "another call dropped or replaced what this one was about to use; read a cache's entry in one step,\n"
    "as with .get(), and hold one lock while you reorder or evict; or use functools.lru_cache"
)
_CHANGE_BESIDE_A_CALL = CauseType("change-beside-call", "a change beside a call")
_CAUSES = {
    "a": _CHANGE_BESIDE_A_CALL,
    "b": _CHANGE_BESIDE_A_CALL,
    "both": CauseType("two-changes", "two changes at once"),
    "neither": CauseType("cache-race", "what a call keeps for the next"),
}
"""The cause to report for each value of `Contest.changes`."""
_Answers = dict[int, Outcome]
"""The outcomes of a schedule's calls, keyed by each call's position in the schedule."""


@dataclass(frozen=True)
class Contest(Plan):
    """Pause `a` at each of the wrapper's lines in turn while `b` runs, on a new subject each time.

    Both calls, and the `probes` that follow them, must answer as they do when `a` and `b` are made one after
    the other, in either order. `changes` says which of the two calls change the subject on purpose. The
    subject may refuse such a change by raising.
    """

    a: Call
    b: Call
    changes: Literal["a", "b", "both", "neither"]
    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    most: int = 18
    """About this many pauses are tried. Those next to a write come first."""
    shown: Interleaving | None = None
    """In a finding, this is the schedule whose outcomes no serial order explains."""
    type: Literal["contest"] = "contest"

    def __post_init__(self) -> None:
        require_one_of("changes", self.changes, ("a", "b", "both", "neither"))

    def run(self, attempt: Attempt) -> None:
        # A flood computes for long, and with less patience it would be mistaken for a spin lock.
        patience = FLOOD_SECONDS / 3 if self.b.method == FLOOD else _PATIENCE
        lab, unpaused = attempt.lab, Schedule(self.a, self.b, None, self.before, self.probes, patience)
        a, b = len(self.before), len(self.before) + 1
        changes = frozenset({"a": [a], "b": [b], "both": [a, b], "neither": []}[self.changes])
        costs: list[float] = []

        def serial(steps: Sequence[int]) -> _Answers:
            actors = tuple(Actor(unpaused.calls[step], "B" if step == b else "A") for step in steps)
            outcomes, seconds = lab.run(in_order, actors)
            costs.append(seconds)
            return dict(zip(steps, outcomes, strict=True))

        known = cache(serial)
        as_written = known(tuple(range(len(unpaused.calls))))
        if refused := [unpaused.calls[step] for step in (a, b) if as_written[step].raised]:
            attempt.skip(Absent(f"it does not take {spell(refused[0])}"))
            return
        most = min(self.most, max(_FEWEST_PAUSES, int(_SECONDS_PER_PLAN / max(costs[0], 1e-3))))
        schedules = [
            *(self.shown.schedules if self.shown else ()),
            *_schedules(attempt.references, unpaused, most),
        ]
        if not schedules:
            attempt.skip(
                Absent("it has no wrapper code, and a bare tokenizer is not to be changed while in use")
            )
            return
        jobs = [(Interleaving((each,)), False) for each in schedules]
        attempt.concurrent = True
        with closing(lab.run_parallel(emitting(interleaving.interleave), jobs)) as results:
            for schedule, [*_, result] in zip(schedules, results, strict=True):
                shown = replace(self, shown=Interleaving((schedule,)))
                if isinstance(result, Breakdown):
                    raise Fault(findings.of_breakdown(result, shown))
                trial: Trial = result[0]
                attempt.count(trial.outcomes)
                attempt.schedules += 1
                attempt.overlaps += trial.paused
                program, run = program_of(schedule), Run(tuple(map(Ending, trial.outcomes)), ())
                if wrong := oracle.unexplained(program, run, lambda steps: known(tuple(steps)), changes):
                    if oracle.unexplained(program, run, serial, changes) != wrong:
                        raise Inconclusive(f"{spell(self.a)} and {spell(self.b)} differ on fresh subjects")
                    attempt.wrong += 1
                    attempt.add(_finding(shown, schedule, trial, wrong[0]))
                    return

    def tell(self, finding: Finding, names: Names) -> Iterator[Schedule]:
        if self.shown:
            yield from self.shown.schedules


def _schedules(references: References, unpaused: Schedule, most: int) -> Sequence[Schedule]:
    """Return about `most` copies of the schedule, each of which pauses A at a different line."""
    trace = references.lab.run(survey, unpaused)
    pauses = [each for each in trace.pauses if each.visit == 1 or each in trace.near_writes]
    if operations.of(unpaused.a).is_a_loop:
        # Pause at each line's last visit. All loops begin alike, so a flood would cache a first step again.
        pauses = list({each.place: each for each in sorted(trace.pauses, key=lambda e: e.visit)}.values())
    # Our own pool runs hundreds of costly lines, which would crowd out those of a wrapper around it.
    outside_our_wrappers = [each for each in pauses if not each.place.is_ours]
    schedules = [replace(unpaused, pause=each) for each in outside_our_wrappers or pauses]
    return explorer.thinned(schedules, trace.near_writes, most if outside_our_wrappers else most // 3 or 1)


def _finding(plan: Contest, schedule: Schedule, trial: Trial, wrong: Violation) -> Finding:
    assert schedule.pause
    actual = wrong.actual
    who = dict(enumerate("AB", len(plan.before))).get(wrong.step, f"Then {spell(wrong.call)}")
    return findings.of_difference(
        _CAUSES[plan.changes](),
        f"Neither order of A and B explains this.\n{who}",
        wrong.expected,
        actual,
        "in the nearest order it",
        where=findings.lines(schedule.pause.place, actual.place),
        remedy=_CACHE_CURE if plan.changes == "neither" else _CURE,
        blocked=trial.blocked,
        deterministic=not trial.blocked,
        plan=plan,
    )


def survey(build: Build, schedule: Schedule) -> Trace:
    """Trace call A through the wrapper's own lines, after the schedule's `before` calls."""
    runner = Runner(build, exact=False)
    runner.run(Program((), before=tuple(map(Actor, schedule.before))))
    tracer = hooks.WrapperTracer(runner.subject)
    tracer.open()
    runner.run(Program((Actor(schedule.a),)), listener=tracer)
    tracer.close()
    return tracer.trace()


def in_order(build: Build, actors: tuple[Actor, ...]) -> tuple[tuple[Outcome, ...], float]:
    """Make the calls in order, and return their outcomes and the seconds of CPU that they took.

    Each call runs on its actor's thread, because a subject may keep settings for each thread.
    """
    runner, started = Runner(build, exact=False), time.process_time()
    return runner.run(Program((), before=actors)).outcomes, time.process_time() - started
