"""Runs a finding's plan again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokstress._check import audits, diagnose, loads, races
from tokstress._check.references import Fault, References
from tokstress._check.tally import Tally
from tokstress._data.audits import Audit
from tokstress._data.errors import Inconclusive, Skip, UsageError, unknown
from tokstress._data.plans import Depth, Interleaving, Race, Serial
from tokstress._data.report import Finding, Report
from tokstress._data.wording import contrast, spell
from tokstress._engine import oracle
from tokstress._engine.oracle import Violation
from tokstress._runner.child import BrokeDown

_CHANCES = 10
"""How often a finding that depends on timing is tried."""


@dataclass(frozen=True)
class Replayed:
    shown: int
    runs: int
    summary: str = ""
    moved: Finding | None = None
    """The same two calls still race, but at another line."""


def choose_among(reports: Sequence[Report], finding_id: str | None) -> list[tuple[Report, list[Finding]]]:
    """Several subjects may show one id, and it is then replayed on each."""
    pooled = replace(reports[0], results=tuple(result for report in reports for result in report.results))
    whole_id = finding_id if finding_id is None else choose(pooled, finding_id)[0].id
    held = (r for r in reports if any(whole_id in (None, e.id) for s in r.results for e in s.evidence))
    return [(report, found) for report in held if (found := choose(report, whole_id))]


def choose(report: Report, finding_id: str | None) -> list[Finding]:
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
    if shown or not isinstance(finding.plan, Interleaving):
        return Replayed(shown, runs, summary)
    # An edit may only have moved the line, and that must not read as a cure.
    last, tally = finding.plan.schedules[-1], Tally()
    depths: list[Depth] = ["every-line", "first-use"]
    if last.b_pause or (last.pause and last.pause.offset is not None):
        depths.append("three-threads" if last.c else "two-pauses" if last.b_pause else "within-lines")
    races.run(references, tally, [Race(last.a, last.b, depth) for depth in depths])
    return Replayed(0, runs, moved=next(iter(tally.findings.values()), None))


def _once(references: References, finding: Finding) -> str:
    """What went wrong; empty if nothing did."""
    plan = finding.plan
    if plan is None:
        raise Inconclusive("it showed only while the subject was timed; run the gate again")
    if isinstance(plan, Audit):
        tally = Tally()
        try:
            audits.run(references, tally, plan)
        except Skip as skip:
            raise Inconclusive(str(skip)) from None
        if not tally.calls and not tally.findings:
            raise Inconclusive(next(iter(tally.skipped), "nothing ran"))
        return next((each.summary for each in (*tally.findings.values(), *tally.advisories)), "")
    if isinstance(plan, Serial) and len(plan.calls) == 1:
        references.forget(call := plan.calls[0])
        if references.is_hollow(call):
            return finding.summary
        references.outcome(call)
        return ""
    for call in dict.fromkeys(plan.calls):
        if reason := references.refusal(call):
            raise Inconclusive(f"the subject no longer offers the stored calls: {reason}")
    violation: Violation | None
    if isinstance(plan, Interleaving):
        violation = diagnose.run_interleaved(references, plan)[1]
    elif isinstance(plan, Serial):
        violation = diagnose.run_serially(references, plan.calls)
    else:
        events, wrong = loads.stress_round(references, plan)
        if not wrong and not oracle.overlaps(events):
            raise Inconclusive("no two calls overlapped")
        violation = min(wrong, key=lambda each: each.kind != finding.kind, default=None)
    return f"{spell(violation.call)} {contrast(violation.expected, violation.actual)[0]}" if violation else ""
