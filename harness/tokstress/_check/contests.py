"""Runs a `Contest`: two calls must have the effect of some serial order, for every caller."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache

from tokstress._check import findings
from tokstress._check.references import Fault, References
from tokstress._check.tally import Tally
from tokstress._data.audits import Contest
from tokstress._data.calls import FLOOD, Outcome
from tokstress._data.errors import Inconclusive
from tokstress._data.history import Breakdown, Trace, Trial
from tokstress._data.plans import Interleaving, Schedule
from tokstress._data.report import Finding
from tokstress._data.wording import contrast, spell
from tokstress._engine import contest, explorer
from tokstress._engine.invoke import FLOOD_SECONDS

_PATIENCE = 0.01
"""Taking a sleeping B for a blocked one only lets A go on sooner, which is a fair schedule too."""
_SECONDS, _FEWEST = 6.0, 6
"""Of CPU, for one plan: a wrapper that makes deep copies for each change gets fewer pauses, but this many."""
_CURE = (
    "hold one lock from the start of a change to its end, and let nothing that was read before a change\n"
    f"be stored after it; with --frozen, changes are not tried. Or:\n{findings.POOL}"
)
_CACHE_CURE = (
    "another call dropped or replaced what this one was about to use; read a cache's entry in one step,\n"
    "as with .get(), and hold one lock while you reorder or evict; or use functools.lru_cache"
)
_CAUSES = {"both": "two changes at once", "neither": "what a call keeps for the next"}
_Answers = dict[int, Outcome]
"""By the call's place in the schedule."""


def run(references: References, tally: Tally, plan: Contest) -> None:
    patience = FLOOD_SECONDS / 3 if plan.b.method == FLOOD else _PATIENCE  # or it is taken for a spin lock
    lab, whole = references.lab, Schedule(plan.a, plan.b, None, plan.before, plan.probes, patience)
    a, b = len(plan.before), len(plan.before) + 1
    changes = frozenset({"a": [a], "b": [b], "both": [a, b], "neither": []}[plan.changes])
    costs: list[float] = []

    def in_order(order: Sequence[int]) -> _Answers:
        steps = [*range(a), *order, *range(b + 1, len(whole.calls))]
        outcomes, seconds = lab.run(contest.in_turns, [(step == b, whole.calls[step]) for step in steps])
        costs.append(seconds)
        return dict(zip(steps, outcomes, strict=True))

    known = cache(in_order)
    if refused := [whole.calls[step] for step in (a, b) if known((a, b))[step].raised]:
        tally.skipped[f"it does not take {spell(refused[0])}"] = None
        return
    most = min(plan.most, max(_FEWEST, int(_SECONDS / max(costs[0], 1e-3))))
    schedules = [*(plan.shown.schedules if plan.shown else ()), *_schedules(references, whole, most)]
    if not schedules:
        tally.skipped["it has no wrapper code, and a bare tokenizer is not to be changed while in use"] = None
        return
    jobs = [(explorer.interleave, Interleaving((each,)), False) for each in schedules]
    tally.concurrent = True
    with closing(lab.several(jobs)) as results:
        for schedule, [*_, result] in zip(schedules, results, strict=True):
            shown = replace(plan, shown=Interleaving((schedule,)))
            if isinstance(result, Breakdown):
                raise Fault(findings.of_breakdown(result, shown))
            trial: Trial = result[0]
            tally.count(trial.outcomes)
            tally.schedules += 1
            tally.overlaps += trial.paused
            made = tuple(step for step in (a, b) if step not in changes or not trial.outcomes[step].raised)
            orders = [made, made[::-1]]
            wrong = [_differences(known(order), trial, changes) for order in orders]
            if all(wrong):
                if any(in_order(order) != known(order) for order in orders):
                    raise Inconclusive(f"{spell(plan.a)} and {spell(plan.b)} differ on fresh subjects")
                tally.wrong += 1
                tally.add(_finding(shown, schedule, trial, min(wrong, key=len)))
                return


def _schedules(references: References, whole: Schedule, most: int) -> Sequence[Schedule]:
    trace: Trace = references.lab.run(contest.survey, whole)
    pauses = [each for each in trace.pauses if each.visit == 1 or each in trace.near_writes]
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
    how = contrast(expected[step], actual, "in the nearest order it")[0]
    finding = findings.make(
        "exception" if actual.raised else "wrong-result",
        [_CAUSES.get(plan.changes, "a change beside a call")],
        [],
        summary=f"Neither order of A and B explains this.\n{who} {how}",
        where=tuple(dict.fromkeys(str(place) for place in (schedule.pause.place, actual.place) if place)),
        expected=findings.stored(expected[step]),
        actual=findings.stored(actual),
        cure=_CACHE_CURE if plan.changes == "neither" else _CURE,
        blocked=trial.blocked,
        deterministic=not trial.blocked,
        plan=plan,
    )
    return findings.by_error(finding, actual)
