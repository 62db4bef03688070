"""`Contest`: two calls must have the effect of some serial order, for every caller."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from tokstress._core.calls import DECODE, FLOOD, Call, Outcome
from tokstress._core.errors import Inconclusive, require_one_of
from tokstress._core.history import Breakdown, Trace, Trial
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names, spell
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.race import explorer, interleaving
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.stage import on_thread_a
from tokstress._plans.references import References
from tokstress._processes.lab import emitting
from tokstress._subjects.invoke import FLOOD_SECONDS, perform
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat, hooks

_PATIENCE = 0.01
"""Taking a sleeping B for a blocked one only lets A go on sooner, which is a fair schedule too."""
_SECONDS, _FEWEST = 6.0, 6
"""Of CPU, for one plan: a wrapper that makes deep copies for each change gets fewer pauses, but this many."""
_CURE = (
    "hold one lock from the start of a change to its end, and let nothing that was read before a change\n"
    f"be stored after it (with --frozen, changes are not tried); {findings.IN_ITS_PLACE}"
)
_CACHE_CURE = (
    "another call dropped or replaced what this one was about to use; read a cache's entry in one step,\n"
    "as with .get(), and hold one lock while you reorder or evict; or use functools.lru_cache"
)
_CAUSES = {"both": "two changes at once", "neither": "what a call keeps for the next"}
_Answers = dict[int, Outcome]
"""By the call's place in the schedule."""


@dataclass(frozen=True)
class Contest(Plan):
    """Pause `a` at the wrapper's lines in turn while `b` runs, on a new subject each time.

    They and the `probes` that follow must answer as they do when `a` and `b` are made one after the other, in
    either order. `changes` says which of the two are changes, which may be refused by raising.
    """

    a: Call
    b: Call
    changes: Literal["a", "b", "both", "neither"]
    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    most: int = 18
    """About this many pauses, those next to a write first."""
    shown: Interleaving | None = None
    """In a finding: the schedule that no order explains."""
    type: Literal["contest"] = "contest"

    def __post_init__(self) -> None:
        require_one_of("changes", self.changes, ("a", "b", "both", "neither"))

    def run(self, attempt: Attempt) -> None:
        patience = (
            FLOOD_SECONDS / 3 if self.b.method == FLOOD else _PATIENCE
        )  # or it is taken for a spin lock
        lab, whole = attempt.lab, Schedule(self.a, self.b, None, self.before, self.probes, patience)
        a, b = len(self.before), len(self.before) + 1
        changes = frozenset({"a": [a], "b": [b], "both": [a, b], "neither": []}[self.changes])
        costs: list[float] = []

        def in_order(order: Sequence[int]) -> _Answers:
            steps = [*range(a), *order, *range(b + 1, len(whole.calls))]
            outcomes, seconds = lab.run(in_turns, [(step == b, whole.calls[step]) for step in steps])
            costs.append(seconds)
            return dict(zip(steps, outcomes, strict=True))

        known = cache(in_order)
        if refused := [whole.calls[step] for step in (a, b) if known((a, b))[step].raised]:
            attempt.skip(f"it does not take {spell(refused[0])}")
            return
        most = min(self.most, max(_FEWEST, int(_SECONDS / max(costs[0], 1e-3))))
        schedules = [
            *(self.shown.schedules if self.shown else ()),
            *_schedules(attempt.references, whole, most),
        ]
        if not schedules:
            attempt.skip("it has no wrapper code, and a bare tokenizer is not to be changed while in use")
            return
        jobs = [(Interleaving((each,)), False) for each in schedules]
        attempt.concurrent = True
        with closing(lab.several(emitting(interleaving.interleave), jobs)) as results:
            for schedule, [*_, result] in zip(schedules, results, strict=True):
                shown = replace(self, shown=Interleaving((schedule,)))
                if isinstance(result, Breakdown):
                    raise Fault(findings.of_breakdown(result, shown))
                trial: Trial = result[0]
                attempt.count(trial.outcomes)
                attempt.schedules += 1
                attempt.overlaps += trial.paused
                made = tuple(
                    step for step in (a, b) if step not in changes or not trial.outcomes[step].raised
                )
                orders = [made, made[::-1]]
                wrong = [_differences(known(order), trial, changes) for order in orders]
                if all(wrong):
                    if any(in_order(order) != known(order) for order in orders):
                        raise Inconclusive(f"{spell(self.a)} and {spell(self.b)} differ on fresh subjects")
                    attempt.wrong += 1
                    attempt.add(_finding(shown, schedule, trial, min(wrong, key=len)))
                    return

    def tell(self, finding: Finding, names: Names) -> Iterator[Schedule]:
        yield from self.shown.schedules if self.shown else ()


def _schedules(references: References, whole: Schedule, most: int) -> Sequence[Schedule]:
    trace = references.lab.run(survey, whole)
    pauses = [each for each in trace.pauses if each.visit == 1 or each in trace.near_writes]
    if whole.a.method == DECODE:  # all requests begin alike, so a flood puts a first step's entry back
        pauses = list({each.place: each for each in sorted(trace.pauses, key=lambda e: e.visit)}.values())
    # Our own pool runs hundreds of costly lines, which would crowd out those of a wrapper around it.
    theirs = [each for each in pauses if not each.place.is_ours]
    schedules = [replace(whole, pause=each) for each in theirs or pauses]
    return explorer.thinned(schedules, trace.near_writes, most if theirs else most // 3 or 1)


def _differences(expected: _Answers, trial: Trial, changes: frozenset[int]) -> _Answers:
    return {step: e for step, e in expected.items() if step not in changes and e != trial.outcomes[step]}


def _finding(plan: Contest, schedule: Schedule, trial: Trial, expected: _Answers) -> Finding:
    assert schedule.pause
    step = min(expected)
    actual, call = trial.outcomes[step], schedule.calls[step]
    who = dict(enumerate("AB", len(plan.before))).get(step, f"Then {spell(call)}")
    return findings.of_difference(
        _CAUSES.get(plan.changes, "a change beside a call"),
        f"Neither order of A and B explains this.\n{who}",
        expected[step],
        actual,
        "in the nearest order it",
        where=findings.lines(schedule.pause.place, actual.place),
        cure=_CACHE_CURE if plan.changes == "neither" else _CURE,
        blocked=trial.blocked,
        deterministic=not trial.blocked,
        plan=plan,
    )


def survey(build: Build, schedule: Schedule) -> Trace:
    """The `Trace` of A, in the wrapper's lines alone."""
    hooks.follow_new_threads()
    subject = build()

    def traced() -> hooks.Tracer:
        for call in schedule.before:
            perform(subject, call)
        tracer = hooks.WrapperTracer(subject)
        tracer.open()
        with hooks.listening(tracer):
            perform(subject, schedule.a)
        tracer.close()
        return tracer

    return on_thread_a(traced).trace()


def in_turns(build: Build, turns: Sequence[tuple[bool, Call]]) -> tuple[list[Outcome], float]:
    """The outcomes, and their CPU seconds. A turn says whether it is B's: settings may go by thread."""
    subject, threads, outcomes = build(), (ThreadPoolExecutor(1), ThreadPoolExecutor(1)), []
    started = time.process_time()
    for step, (is_b, call) in enumerate(turns):
        heartbeat.mark(step)
        outcomes.append(outcome_of(threads[is_b].submit(perform, subject, call).result()))
    return (outcomes, time.process_time() - started)
