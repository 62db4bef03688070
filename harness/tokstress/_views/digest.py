"""Summarises one or several reports. All the views use this summary, so that they cannot disagree."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tokstress._core.report import WORST_FIRST, Finding, Report, Result, Verdict, Waived, combined
from tokstress._core.wording import count
from tokstress._views import status


@dataclass(frozen=True)
class Run:
    """One report, with its name and its standing among the other reports."""

    report: Report
    subject: str
    name: str
    """The subject's name, with the number of the run or the shard if there are several."""
    verdict: Verdict
    current: bool
    """Whether this run still counts, because no later run has repeated its work."""

    @property
    def mark(self) -> str:
        """The verdict to show.

        A pass that left something undecided, or that only measured, is shown as such.
        """
        if self.verdict != "pass":
            return self.verdict
        if any(map(status.is_undecided, self.report.results)):
            return "inconclusive"
        return "measured" if status.only_measures(self.report) else "pass"

    @property
    def shortfall(self) -> str:
        return "" if self.verdict == "skipped" else status.shortfall(self.report)


@dataclass(frozen=True)
class Cause:
    """One fault, with the result of every scenario that found it."""

    run: Run
    finding: Finding
    results: tuple[Result, ...]
    waiver: Waived | None


@dataclass(frozen=True)
class Digest:
    """The runs and the distinct faults of a set of reports."""

    runs: list[Run]
    """All runs, oldest first."""
    current: list[Run]
    """The runs that no later run has repeated, worst first."""
    faults: list[Cause]
    past_faults: list[Cause]
    """The faults that an earlier run found, and no current run does."""
    advisories: list[Cause]
    waived: list[Cause]

    @property
    def mark(self) -> str:
        return self._outcome[0]

    @property
    def headline(self) -> str:
        return self._outcome[1]

    @property
    def _outcome(self) -> tuple[str, str]:
        verdict, marks = status.worst(run.verdict for run in self.current), {r.mark for r in self.current}
        if verdict == "fail":
            return verdict, f"Failed, {count(len(self.faults), 'cause')}" if self.faults else "Failed"
        if verdict != "pass":
            return "inconclusive", "No pass earned"
        if "inconclusive" in marks:
            return "inconclusive", "Nothing failed, but the gate could not decide"
        if earlier := sum(run.verdict not in ("pass", "skipped") for run in self.runs):
            return "inconclusive", f"The latest run passed; {count(earlier, 'earlier run')} did not"
        if "pass" not in marks:
            return "measured", "Measured"
        words = "This shard passed" if all(run.report.shard for run in self.current) else "Passed"
        return verdict, f"{words}, with {count(len(self.waived), 'fault')} waived" if self.waived else words

    @property
    def histories(self) -> list[list[Run]]:
        """The list of runs of each subject that has more than one."""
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
    """Return a `Run` for each report, sorted by start time if every report has one."""
    if all(map(status.started, reports)):
        reports = sorted(reports, key=lambda report: status.started(report) or datetime.min)
    subjects = [status.subject(report) for report in reports]
    together = combined(reports)
    runs = []
    for index, (report, subject) in enumerate(zip(reports, subjects, strict=True)):
        alike = [other for other, its in zip(reports, subjects, strict=True) if its == subject]
        number = subjects[: index + 1].count(subject)
        name = f"{subject}, run {number}" if alike[1:] else subject
        verdict = status.of_report(report)
        if report.shard:
            name += f", shard {report.shard.index}/{report.shard.count}"
            # A shard's subjects pass together, since the shard's share of one subject may be all skips.
            if together == "pass" and all(status.of_result(each) == "skipped" for each in report.results):
                verdict = "skipped"
        current = not any(_replaces(later, report) for later in alike[number:])
        runs.append(Run(report, subject, name, verdict, current))
    return runs


def _replaces(later: Report, earlier: Report) -> bool:
    """Return whether the later run repeats all the earlier run's work.

    One that did less must not hide a failure.
    """
    return later.complete and _work(later) >= _work(earlier)


def _work(report: Report) -> set[str]:
    judged = {result.scenario for result in report.results if status.of_result(result) in ("pass", "fail")}
    return judged or {str(entry.get("name")) for entry in report.measurements}


def _causes(
    runs: Sequence[Run], weight: Literal["findings", "advisories", "waived"]
) -> dict[tuple[str, str], Cause]:
    """Return each distinct cause of each subject, from the latest run that found it."""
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
