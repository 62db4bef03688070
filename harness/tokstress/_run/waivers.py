"""Sets waived faults aside, and looks for other faults behind them.

A scenario stops at its first finding, so a second fault could hide behind a waived one. The scenario
therefore runs again without the calls that trigger the waived fault, and only that run can pass.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.causes import STATE, Cause, Signature
from tokstress._core.errors import OutOfBudget
from tokstress._core.report import SIZE, SPEED, Finding, Report, Result, Waived
from tokstress._core.settings import Waiver
from tokstress._plans import findings
from tokstress._plans.boundaries.crossing import Crossing
from tokstress._plans.plan import Plan
from tokstress._plans.programs.explore import Explore
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.races import Race
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress
from tokstress._run import migrations
from tokstress._run.discovery import Planner, Scenario
from tokstress._run.subject import Subject

_ATTEMPTS = 40
_RACE_SYMPTOMS = ("wrong-result", "exception")
"""The kinds of finding that one race can give, since it may corrupt one call and make another raise."""
_WORK = ("seconds", "calls", "overlaps", "schedules")


def covering(waivers: Sequence[Waiver], scenario: str, finding: Finding) -> list[Waiver]:
    """Return the waivers that together cover all of the finding's causes, or [] if any cause is left.

    Only the finding's own id counts, before it is merged with earlier findings. So a guess at "probably the
    same cause" waives nothing, and all shards and workers agree.
    """
    by_id = {
        each.finding: each
        for each in waivers
        if any(fnmatchcase(scenario, glob) for glob in each.scenarios)
        or not (each.scenarios or each.finding in _vague_ids(finding.kind))
    }
    for id in (*migrations.ids_of(finding), *migrations.broad_ids_of(finding)):
        if id in by_id:
            return [by_id[id]]
    if not finding.changes or finding.kind not in _RACE_SYMPTOMS:
        return []
    for groups in ([finding.causes], [(cause,) for cause in finding.causes]):
        found = [next((by_id[id] for id in _ids(finding, group) if id in by_id), None) for group in groups]
        if all(found):
            return list(filter(None, found))
    return []


def _vague_ids(kind: str) -> list[str]:
    """Return the ids that name no state and no function, which any unexplained fault would get."""
    signatures = Signature(), Signature((findings.UNSEEN_LEFT_OVER(),))
    return [id for each in signatures for id in migrations.ids_for(kind, each)]


def _ids(finding: Finding, causes: tuple[Cause, ...]) -> Iterator[str]:
    """Yield the ids that these causes would have as a finding of their own."""
    names = {each.name for each in causes if each.code in (STATE.code, findings.LEFT_OVER.code)}
    writers = findings.writers(each for each in finding.changes if each.state in names)
    for kind in _RACE_SYMPTOMS:
        yield from migrations.ids_for(kind, Signature(causes, tuple(writers)))


def run(
    scenario: Scenario, waivers: Sequence[Waiver], attempt: Callable[[Scenario], Result], end: float
) -> Result:
    """Run a scenario, and run it again past each waived fault.

    `end` is the time at which the budget runs out, since a finding does not show if its scenario was cut
    short.
    """
    if not waivers:
        return attempt(scenario)
    detour = Detour(scenario.plans)
    waived: dict[tuple[Waiver, str], Waived] = {}
    results: list[Result] = []
    for _ in range(_ATTEMPTS):
        results.append(result := attempt(replace(scenario, plans=detour.plans)))
        covers = [(finding, covering(waivers, scenario.id, finding)) for finding in result.findings]
        for finding, by in covers:
            for each in by:
                entry = Waived(finding=finding, reason=each.reason, expires=each.expires, waiver=each.finding)
                waived.setdefault((each, finding.id), entry)
        if left := tuple(finding for finding, by in covers if not by):
            result = replace(result, findings=left, reason=left[0].summary)
        if left or not covers or time.monotonic() > end or not detour.avoid(result.findings):
            break
    if not waived:
        return result
    if result.findings and not left:
        why = (
            "it cannot get past the waived fault, so another may hide behind it; "
            "cure the fault, or leave this scenario out"
        )
        result = replace(result, verdict="inconclusive", reason=why, findings=())
        if time.monotonic() > end:
            result = replace(result, reason=str(OutOfBudget()), code="out-of-budget")
    elif result.verdict == "skipped" or (detour.is_spent and not result.findings):
        result = replace(result, verdict="skipped", reason="nothing is left to try beside the waived fault")
    elif result.verdict == "pass":
        result = replace(result, reason=f"{result.reason}, without the calls of the waived fault")
    advisories = {each.id: each for earlier in results for each in earlier.advisories}
    work: dict[str, Any] = {name: round(sum(getattr(each, name) for each in results), 3) for name in _WORK}
    return replace(result, **work, advisories=tuple(advisories.values()), waived=tuple(waived.values()))


@dataclass
class Detour:
    """A scenario's plans, without the plans and calls that trigger a waived fault."""

    planner: Planner
    states: set[str] = field(default_factory=set)
    methods: set[frozenset[str]] = field(default_factory=set)
    """For faults that name no state, such as hangs: the single methods and the pairs of methods to avoid."""
    done: set[int] = field(default_factory=set)
    """The indexes of the plans that have nothing more to show."""
    crossings: set[int] = field(default_factory=set)
    running: tuple[int, Plan] | None = None
    """The index and plan at which the scenario stopped. None for plans that run together at the end."""
    is_spent: bool = False
    """Whether the last attempt had no plan left to run."""

    def plans(self, subject: Subject) -> Iterator[Plan]:
        self.running, self.is_spent, is_empty = None, False, True
        for number, whole in enumerate(self.planner(subject)):
            if number in self.done or (plan := self._rest(subject, whole)) is None:
                continue
            if isinstance(plan, Crossing):
                self.crossings.add(number)
            self.running, is_empty = (number, plan), False
            yield plan
            self.running = None
        self.is_spent = is_empty

    def _rest(self, subject: Subject, plan: Plan) -> Plan | None:
        def is_safe(call: Call, states: set[str] = self.states) -> bool:
            if frozenset([call.method]) in self.methods or states & set(call.settings):
                return False
            return not (states and states & subject.writes(call))

        if isinstance(plan, Race):
            a, b = plan.a, plan.b
            # Calls with the same options give the backend the same settings, so those cannot collide.
            # They must still race: a finding that blames the backend names no state of the wrapper's.
            agree = replace(a, args=b.args) == b
            states = {each for each in self.states if not (agree and each.startswith("backend."))}
            together = frozenset([a.method, b.method]) in self.methods
            return plan if not together and is_safe(a, states) and is_safe(b, states) else None
        if isinstance(plan, Serial | Stress | Explore) and plan.calls:
            safe = {call for call in dict.fromkeys(plan.calls) if is_safe(call)}
            return replace(plan, calls=tuple(call for call in plan.calls if call in safe)) if safe else None
        return plan

    def avoid(self, found: Sequence[Finding]) -> bool:
        """Leave out what triggers these findings. Return False if there was nothing new to leave out."""
        before = len(self.states) + len(self.methods) + len(self.done)
        for finding in found:
            plan = finding.plan
            if self.running and not isinstance(self.running[1], Serial | Stress | Explore):
                self.done.add(self.running[0])
            elif isinstance(plan, Crossing):  # crossings all run to their end, whatever is found
                self.done |= self.crossings
            elif states := {change.state for change in finding.changes}:
                self.states |= states
            elif isinstance(plan, Interleaving):
                self.methods.add(frozenset([plan.schedules[-1].a.method, plan.schedules[-1].b.method]))
            elif isinstance(plan, Serial):
                self.methods.add(frozenset([plan.calls[-1].method]))
            elif self.running and not any(each.changes for each in found):
                self.done.add(self.running[0])  # all that is known of the fault is that this plan shows it
        return len(self.states) + len(self.methods) + len(self.done) > before


def with_unused(report: Report) -> Report:
    """Add a note for each waiver that waived nothing. Only a complete run without shards can tell."""
    if not report.complete or report.shard:
        return report
    used = {(e.waiver, e.reason, e.expires) for result in report.results for e in result.waived}
    failing = {each.id for result in report.results for each in result.findings}
    was_timed = any(result.scenario in (SPEED, SIZE) for result in report.results)
    notes = [
        f"the waiver of {each.finding} is unused: "
        + (
            "it holds only in the `scenarios` that it names, and must name some if the cause is unknown"
            if each.finding in failing
            else "this run did not meet that fault; if it is cured, remove the waiver"
        )
        for each in report.waivers
        if (each.finding, each.reason, each.expires) not in used and (was_timed or not each.up_to)
    ]
    return replace(report, notes=tuple(dict.fromkeys([*report.notes, *notes])))
