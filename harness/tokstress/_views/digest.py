"""What one or several reports come to. The views share it, so that they cannot disagree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from tokstress._data.report import Finding, Report, Result, Verdict, Waived, overall
from tokstress._data.wording import count

WORST_FIRST: tuple[Verdict, ...] = ("fail", "error", "inconclusive", "pass", "skipped")
WORDS = {"pass": "PASS", "fail": "FAIL", "skipped": "SKIP", "inconclusive": "UNSURE", "error": "ERROR"}
Weight = Literal["findings", "advisories", "waived"]


@dataclass(frozen=True)
class Run:
    report: Report
    name: str
    """Tells it from the other runs."""
    verdict: Verdict
    current: bool
    """No later run has done its work again."""


@dataclass(frozen=True)
class Cause:
    """One fault, with every scenario that met it."""

    run: Run
    finding: Finding
    results: tuple[Result, ...]
    waiver: Waived | None


def standing(report: Report) -> Verdict:
    """The worse of the stored verdict and the one that the results earn: a file may have been edited."""
    verdicts = [verdict_of(result) for result in report.results]
    if not verdicts and report.measurements:
        verdicts = ["pass"]
    earned = overall(verdicts, complete=report.complete)
    return worst([earned, "inconclusive" if report.verdict == "skipped" else report.verdict])


def verdict_of(result: Result) -> Verdict:
    return "fail" if result.findings else result.verdict


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index, default="inconclusive")


def started(report: Report) -> datetime | None:
    try:
        moment = datetime.fromisoformat(report.environment["started"])
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def subject_of(report: Report) -> str:
    subject = report.subject
    options = ["shared"] * (subject.sharing == "shared") + [subject.device] * (subject.device != "cpu")
    return f"{subject} ({', '.join(options)})" if options else str(subject)


def runs(reports: Sequence[Report]) -> list[Run]:
    """Oldest first; in the order given, unless every report says when it started."""
    if all(map(started, reports)):
        reports = sorted(reports, key=lambda report: started(report) or datetime.min)
    subjects = [subject_of(report) for report in reports]
    made = []
    for index, (report, subject) in enumerate(zip(reports, subjects, strict=True)):
        later = [other for other, its in zip(reports, subjects, strict=True) if its == subject]
        number = subjects[: index + 1].count(subject)
        name = f"{subject}, run {number}" if later[1:] else subject
        current = not any(_replaces(other, report) for other in later[number:])
        made.append(Run(report, name, standing(report), current))
    return made


def _replaces(later: Report, earlier: Report) -> bool:
    """A run that did less, such as another shard or a benchmark, must not push a failure into the past."""
    return later.complete and _work(later) >= _work(earlier)


def _work(report: Report) -> set[str]:
    ran = {result.scenario for result in report.results if result.verdict != "skipped"}
    return ran or {str(entry.get("name")) for entry in report.measurements}


def headline(given: Sequence[Run]) -> tuple[Verdict, str]:
    """It is a pass only if every run is."""
    current = [run for run in given if run.current]
    verdict = worst(run.verdict for run in current)
    if verdict == "fail":
        found = len(causes(current))
        return verdict, "Failed" + (f": {count(found, 'cause')}" if found else "")
    if verdict != "pass":
        return verdict, "No pass earned"
    if earlier := sum(run.verdict != "pass" for run in given):
        return "inconclusive", f"The latest run passed; {count(earlier, 'earlier run')} did not"
    return verdict, "Passed"


def shortfall(report: Report) -> str:
    """Why a run is no pass, where none of its results says so."""
    if not report.complete:
        return "the run was cut short, so some scenarios have no verdict"
    verdicts = {verdict_of(result) for result in report.results}
    if standing(report) == "pass" or verdicts - {"pass", "skipped"}:
        return ""
    if verdicts == {"skipped"}:
        return "every scenario was skipped, so nothing was checked"
    return f"the run's verdict is {report.verdict}" if verdicts or report.measurements else "nothing ran"


def tally(report: Report) -> str:
    verdicts = [verdict_of(result) for result in report.results]
    counts = ", ".join(f"{verdicts.count(each)} {each}" for each in WORST_FIRST if each in verdicts)
    totals = {n: sum(getattr(r, f"{n}s") for r in report.results) for n in ("call", "overlap", "schedule")}
    work = ", ".join(count(total, noun) for noun, total in totals.items() if total)
    return "; ".join(part for part in (counts, work, f"{report.seconds:.1f} s") if part)


def causes(given: Sequence[Run], weight: Weight = "findings") -> list[Cause]:
    """Each cause of each subject once, from the latest run that met it."""
    told: dict[tuple[str, str], Cause] = {}
    for run in given:
        met: dict[str, list[tuple[Result, Finding | Waived]]] = {}
        for result in run.report.results:
            for each in getattr(result, weight):
                met.setdefault(_finding(each).cause, []).append((result, each))
        for cause, meetings in met.items():
            first = meetings[0][1]
            results = tuple({result.scenario: result for result, _ in meetings}.values())
            waiver = first if isinstance(first, Waived) else None
            told[subject_of(run.report), cause] = Cause(run, _finding(first), results, waiver)
    return list(told.values())


def _finding(each: Finding | Waived) -> Finding:
    return each.finding if isinstance(each, Waived) else each


def remark(result: Result) -> str:
    """What a table of scenarios says of one."""
    counts = ((len(result.advisories), "advisory"), (len(result.waived), "waived"))
    return "; ".join(filter(None, [result.reason, *(f"{n} {word}" for n, word in counts if n)]))


def with_rate(result: Result) -> str:
    measured = result.wrong and result.scenario.startswith("stress.")
    return result.scenario + (f" ({result.wrong:,} of {count(result.calls, 'call')})" if measured else "")
