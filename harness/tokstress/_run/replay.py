"""Runs a finding's plan again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokstress._core.errors import Inconclusive, Skip, UsageError, unknown
from tokstress._core.report import Finding, Report
from tokstress._core.traits import in_force
from tokstress._kinds.choice import all_checks
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.programs import explore
from tokstress._plans.programs.scheduled import Scheduled
from tokstress._plans.race import races
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._run.reports.plans import UnknownPlan
from tokstress._subjects.profile import describe

_CHANCES = 10
"""How many times a finding that depends on timing is tried."""


@dataclass(frozen=True)
class Replayed:
    """The result of a replay: the fault showed in `shown` of its `runs`."""

    shown: int
    runs: int
    summary: str = ""
    moved: Finding | None = None
    """A new finding, if the same two calls still race but at another line."""


def choose_among(reports: Sequence[Report], finding_id: str | None) -> list[tuple[Report, list[Finding]]]:
    """Return the findings to replay in each report. If several subjects have the id, all are replayed."""
    pooled = replace(reports[0], results=tuple(result for report in reports for result in report.results))
    whole_id = finding_id if finding_id is None else choose(pooled, finding_id)[0].id
    held = (r for r in reports if any(whole_id in (None, e.id) for s in r.results for e in s.evidence))
    return [(report, found) for report in held if (found := choose(report, whole_id))]


def choose(report: Report, finding_id: str | None) -> list[Finding]:
    """Return the one finding whose id starts with `finding_id`, or all the report's findings for None."""
    if finding_id is None:
        return list(report.findings)
    by_id: dict[str, Finding] = {}
    for result in report.results:
        for finding in result.evidence:
            by_id.setdefault(finding.id, finding)
    matches = [finding for key, finding in by_id.items() if key.startswith(finding_id)]
    if not by_id:
        raise UsageError(f"the report has no findings, so none is {finding_id!r}")
    if len(matches) != 1:
        raise unknown("finding", finding_id, by_id)
    return matches


def replay(references: References, finding: Finding, times: int | None) -> Replayed:
    _prepare_profile(references, finding)
    runs = times or (1 if finding.deterministic else _CHANCES)
    shown, summary = 0, ""
    for run in range(1, runs + 1):
        try:
            seen = _once(references, finding)
        except Fault as fault:
            seen = fault.finding.summary
        except BrokeDown as error:
            seen = f"The subject {error}"
        shown, summary = shown + bool(seen), summary or seen
        if shown and not times and finding.kind == "hang":  # each one costs a whole timeout
            return Replayed(shown, run, summary)
    if shown or not isinstance(finding.plan, Interleaving | Scheduled):
        return Replayed(shown, runs, summary)
    with in_force(finding.traits):
        if isinstance(finding.plan, Scheduled):
            moved = explore.at_another_stop(references, finding.plan)
        else:
            moved = races.at_another_line(references, finding.plan.schedules[-1])
    return Replayed(0, runs, moved=moved and replace(moved, traits=finding.traits))


def _prepare_profile(references: References, finding: Finding) -> None:
    """Add the finding's methods to the profile. They may be an attribute's, or come from `__getattr__`."""
    methods = {call.method for call in getattr(finding.plan, "calls", ()) if ":" not in call.method}
    if not methods <= references.profile.methods.keys():
        references.profile = references.lab.run(describe, (*references.profile.methods, *methods))
    for checks in all_checks():
        checks.prepare_replay(references, finding)


def _once(references: References, finding: Finding) -> str:
    if isinstance(finding.plan, UnknownPlan):
        raise Inconclusive(f"install the plugin that has the plan {finding.plan.get('type')!r}")
    if not isinstance(finding.plan, Plan):
        raise Inconclusive("it showed only while the subject was timed; run the gate again")
    try:
        with in_force(finding.traits):
            return finding.plan.replay(Attempt(references), finding)
    except Skip as skip:
        raise Inconclusive(str(skip)) from None
