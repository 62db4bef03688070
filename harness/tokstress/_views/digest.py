"""What one or several reports come to. The views share it, so that they cannot disagree."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from tokstress._data.report import Finding, Report, Result, Verdict, Waived, overall
from tokstress._data.wording import count

WORST_FIRST: tuple[str, ...] = ("fail", "error", "inconclusive", "pass", "skipped")
WORDS = {"pass": "PASS", "fail": "FAIL", "skipped": "SKIP", "inconclusive": "UNSURE", "error": "ERROR"}


@dataclass(frozen=True)
class Run:
    report: Report
    subject: str
    name: str
    """Tells it from the subject's other runs."""
    verdict: Verdict
    current: bool
    """No later run has done its work again."""

    @property
    def mark(self) -> str:
        """A benchmark or a comparison that went well does not say that its subject is safe."""
        return "measured" if self.verdict == "pass" and not self.report.results else self.verdict


@dataclass(frozen=True)
class Cause:
    """One fault, with every scenario that met it."""

    run: Run
    finding: Finding
    results: tuple[Result, ...]
    waiver: Waived | None

    @property
    def replay(self) -> str:
        report = self.run.report
        trust = ["--trust-remote-code"] * report.subject.trust_remote_code
        stored = report.path and self.finding.plan
        return (
            shlex.join(["tokstress", "replay", str(report.path), self.finding.id, *trust]) if stored else ""
        )


@dataclass(frozen=True)
class Digest:
    runs: list[Run]
    """Oldest first."""
    current: list[Run]
    """Worst first."""
    faults: list[Cause]
    past_faults: list[Cause]
    """Those that only an earlier run met."""
    advisories: list[Cause]
    waived: list[Cause]

    @property
    def mark(self) -> str:
        """It is a pass only if every run is."""
        now = _worst(run.verdict for run in self.current)
        if now != "pass":
            return now
        if any(run.verdict != "pass" for run in self.runs):
            return "inconclusive"
        return "pass" if any(run.mark == "pass" for run in self.current) else "measured"

    @property
    def headline(self) -> str:
        if self.mark == "fail":
            return f"Failed, {count(len(self.faults), 'cause')}" if self.faults else "Failed"
        if self.mark == "measured":
            return "Measured"
        if self.mark == "pass":
            return f"Passed, with {count(len(self.waived), 'fault')} waived" if self.waived else "Passed"
        if self.current and all(run.verdict == "pass" for run in self.current):
            earlier = sum(run.verdict != "pass" for run in self.runs)
            return f"The latest run passed; {count(earlier, 'earlier run')} did not"
        return "No pass earned"

    @property
    def histories(self) -> list[list[Run]]:
        """The runs of each subject that has several."""
        subjects = dict.fromkeys(run.subject for run in self.runs)
        each = ([run for run in self.runs if run.subject == subject] for subject in subjects)
        return [runs for runs in each if runs[1:]]


def of(reports: Sequence[Report]) -> Digest:
    runs = _runs(reports)
    current = [run for run in runs if run.current]
    faults, waived = _causes(current, "findings"), _causes(current, "waived")
    return Digest(
        runs,
        sorted(current, key=lambda run: WORST_FIRST.index(run.verdict)),
        list(faults.values()),
        [cause for key, cause in _causes(runs, "findings").items() if key not in faults | waived],
        list(_causes(current, "advisories").values()),
        list(waived.values()),
    )


def _runs(reports: Sequence[Report]) -> list[Run]:
    """In the order given, unless every report says when it started."""
    if all(map(started, reports)):
        reports = sorted(reports, key=lambda report: started(report) or datetime.min)
    subjects = [_subject(report) for report in reports]
    runs = []
    for index, (report, subject) in enumerate(zip(reports, subjects, strict=True)):
        alike = [other for other, its in zip(reports, subjects, strict=True) if its == subject]
        number = subjects[: index + 1].count(subject)
        name = f"{subject}, run {number}" if alike[1:] else subject
        current = not any(_replaces(later, report) for later in alike[number:])
        runs.append(Run(report, subject, name, _standing(report), current))
    return runs


def _subject(report: Report) -> str:
    subject = report.subject
    if _strategies(report):
        return f"strategies on {subject}"
    options = ["shared"] * (subject.sharing == "shared") + [subject.device] * (subject.device != "cpu")
    return f"{subject} ({', '.join(options)})" if options else str(subject)


def _strategies(report: Report) -> list[Mapping[str, Any]]:
    return [entry for entry in report.measurements if entry.get("name") == "strategy" and not report.results]


def _replaces(later: Report, earlier: Report) -> bool:
    """A run that did less, such as another shard or a benchmark, must not push a failure into the past."""
    return later.complete and _work(later) >= _work(earlier)


def _work(report: Report) -> set[str]:
    judged = {result.scenario for result in report.results if verdict_of(result) in ("pass", "fail")}
    return judged or {str(entry.get("name")) for entry in report.measurements}


def _standing(report: Report) -> Verdict:
    """The worse of the stored verdict and the one that the results earn: a file may have been edited."""
    verdicts = [verdict_of(result) for result in report.results]
    if not verdicts and report.measurements:
        verdicts = ["pass"]
    earned = overall(verdicts, complete=report.complete)
    return _worst([earned, "inconclusive" if report.verdict == "skipped" else report.verdict])


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index, default="inconclusive")


def _causes(
    runs: Sequence[Run], weight: Literal["findings", "advisories", "waived"]
) -> dict[tuple[str, str], Cause]:
    """Each cause of each subject once, from the latest run that met it."""
    told: dict[tuple[str, str], Cause] = {}
    for run in runs:
        for result in run.report.results:
            for each in getattr(result, weight):
                finding, waiver = (each.finding, each) if isinstance(each, Waived) else (each, None)
                key = run.subject, finding.cause
                known = told.get(key)
                if known is None or known.run is not run:
                    told[key] = Cause(run, finding, (result,), waiver)
                elif known.results[-1] is not result:
                    told[key] = Cause(run, known.finding, (*known.results, result), known.waiver)
    return told


def verdict_of(result: Result) -> Verdict:
    return "fail" if result.findings else result.verdict


def started(report: Report) -> datetime | None:
    try:
        moment = datetime.fromisoformat(report.environment["started"])
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def shortfall(report: Report) -> str:
    """Why a run is no pass, where none of its results says so."""
    if not report.complete:
        return "the run is incomplete, so some scenarios have no verdict"
    verdicts = {verdict_of(result) for result in report.results}
    if _standing(report) == "pass" or verdicts - {"pass", "skipped"}:
        return ""
    if verdicts == {"skipped"}:
        return "every scenario was skipped, so nothing was checked"
    return f"the run's verdict is {report.verdict}" if verdicts or report.measurements else "nothing ran"


def tally(report: Report) -> str:
    if rows := _strategies(report):
        best = [f"; {row.get('strategy')} ranks first" for row in rows if row.get("rank") == 1]
        passed = sum(row.get("verdict") == "pass" for row in rows)
        return f"{passed} of {len(rows)} passed{''.join(best)}; {report.seconds:.1f} s"
    verdicts = [verdict_of(result) for result in report.results]
    counts = ", ".join(f"{verdicts.count(each)} {each}" for each in WORST_FIRST if each in verdicts)
    totals = {n: sum(getattr(r, f"{n}s") for r in report.results) for n in ("call", "overlap", "schedule")}
    work = ", ".join(count(total, noun) for noun, total in totals.items() if total)
    if report.measurements and not verdicts:
        counts = f"{count(len(report.measurements), 'measurement')}, and no check for faults"
    return "; ".join(part for part in (counts, work, f"{report.seconds:.1f} s") if part)


def remark(result: Result) -> str:
    """What a table of scenarios says of one."""
    counts = ((len(result.advisories), "advisory"), (len(result.waived), "waived"))
    return "; ".join(filter(None, [result.reason, *(f"{n} {word}" for n, word in counts if n)]))


def with_rate(result: Result) -> str:
    measured = result.wrong and result.scenario.startswith("stress.")
    return result.scenario + (f" ({result.wrong:,} of {count(result.calls, 'call')})" if measured else "")
