"""Gives the verdict of a report or a result, and a few words that describe it."""

import shlex
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from tokstress._core.report import BENCH, WORST_FIRST, Finding, Report, Result, Verdict, overall
from tokstress._core.wording import count, some


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index, default="inconclusive")


def of_report(report: Report) -> Verdict:
    """Return the worse of the stored verdict and the results' verdict, since a file may have been edited."""
    verdicts = [of_result(result) for result in report.results]
    if not verdicts and report.measurements:
        verdicts = ["pass"]
    earned = overall(verdicts, complete=report.complete)
    return worst([earned, "inconclusive" if report.verdict == "skipped" else report.verdict])


def of_result(result: Result) -> Verdict:
    return "fail" if result.findings else result.verdict


def is_undecided(result: Result) -> bool:
    """Return whether a gate could not judge this result.

    Unless strict, it stores that as a skip and exits 0.
    """
    return result.verdict == "skipped" and result.code == "undecided"


def only_measures(report: Report) -> bool:
    """Return whether the report only has timings, and so does not say that its subject is safe."""
    return all(result.scenario == BENCH for result in report.results)


def subject(report: Report) -> str:
    recipe = report.subject
    options = ["shared"] if recipe.sharing == "shared" else []
    if recipe.device != "cpu":
        options.append(recipe.device)
    name = f"{recipe} ({', '.join(options)})" if options else str(recipe)
    return f"strategies on {name}" if _strategies(report) else name


def _strategies(report: Report) -> list[Mapping[str, Any]]:
    return [entry for entry in report.measurements if entry.get("name") == "strategy" and not report.results]


def started(report: Report) -> datetime | None:
    try:
        moment = datetime.fromisoformat(report.environment["started"])
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def shortfall(report: Report) -> str:
    """Return why a run did not pass, if none of its results says why, and otherwise ""."""
    if not report.complete:
        return "the run is incomplete, so some scenarios have no verdict"
    verdicts = {of_result(result) for result in report.results}
    if of_report(report) == "pass" or verdicts - {"pass", "skipped"}:
        return ""
    if verdicts == {"skipped"}:
        return "every scenario was skipped, so nothing was checked"
    return f"the run's verdict is {report.verdict}" if verdicts or report.measurements else "nothing ran"


def tally(report: Report) -> str:
    """Return the counts for a report's last line: its verdicts, its work and its time."""
    if rows := _strategies(report):
        best = [f"; {row.get('strategy')} ranks first" for row in rows if row.get("rank") == 1]
        passed = sum(row.get("verdict") == "pass" for row in rows)
        return f"{passed} of {len(rows)} passed{''.join(best)}; {report.seconds:.1f} s"
    verdicts = ["inconclusive" if is_undecided(each) else of_result(each) for each in report.results]
    counts = ", ".join(f"{verdicts.count(each)} {each}" for each in WORST_FIRST if each in verdicts)
    totals = {n: sum(getattr(r, f"{n}s") for r in report.results) for n in ("call", "overlap", "schedule")}
    work = ", ".join(count(total, noun) for noun, total in totals.items() if total)
    counts += uncovered(report)
    if report.measurements and only_measures(report):
        counts = f"{count(len(report.measurements), 'measurement')}, and no check for faults"
    return "; ".join(part for part in (counts, work, f"{report.seconds:.1f} s") if part)


def uncovered(report: Report) -> str:
    """Return a suffix for the tally that names the unchecked methods, if the run found no fault."""
    if report.shard or report.findings or not (names := report.unchecked):
        return ""
    return f"; not covered: {some(names)}"


def remark(result: Result) -> str:
    """Return the text for a scenario's row in a table: its reason, and its advisories and waivers."""
    counts = ((len(result.advisories), "advisory"), (len(result.waived), "waived"))
    return "; ".join(filter(None, [result.reason, *(f"{n} {word}" for n, word in counts if n)]))


def rate(result: Result) -> str:
    """Return a suffix for a scenario's name that says how many of its random calls went wrong."""
    measured = result.wrong and result.sampled
    return f" ({result.wrong:,} of {count(result.calls, 'call')})" if measured else ""


def replay_command(report: Report, finding: Finding) -> str:
    """Return the command that replays a finding, or "" if there is no stored report or no plan."""
    if not report.path or not finding.plan:
        return ""
    trust = ["--trust-remote-code"] if report.subject.trust_remote_code else []
    return shlex.join(["tokstress", "replay", report.path, finding.id, *trust])
