"""Renders the end of a run in a terminal: its causes, its gaps, what to do next, and the verdict."""

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from tokstress._core.report import TIMED, Report, Result
from tokstress._core.wording import count, some
from tokstress._views import digest, figures, status, tabulation, terminal
from tokstress._views.tabulation import Mark
from tokstress._views.terminal import WIDTH, printable

_NO_GAP = ("other-kind", "not-applicable")


def render(report: Report) -> str:
    """Return the whole report as text: each scenario, each cause once, and the verdict."""
    return whole(report, verbose=True)


def whole(report: Report, *, verbose: bool) -> str:
    steps = terminal.steps(report, report.results, verbose=verbose)
    return "\n".join([terminal.heading(report, ()), *steps, ending(report, report.notes, verbose=verbose)])


def ending(report: Report, notes: Sequence[str], *, verbose: bool) -> str:
    """Return the summary that follows the scenarios' own lines."""
    told = digest.of([report])
    paragraphs = [
        terminal.table(tabulation.speed(figures.read(report), narrow=True)),
        [terminal.step(report, each) for each in report.results if each.scenario in TIMED],
        *(_in_full(report) if verbose else [[*_undecided(report), *_set_aside(told)]]),
        list(_causes(told)),
        [f"Note: {note}" for note in notes],
        [*([] if verbose else _unchecked(report)), *_next(told, verbose), _verdict(told, report)],
    ]
    return printable("\n\n".join("\n".join(lines).strip("\n") for lines in paragraphs if lines))


def _verdict(told: digest.Digest, report: Report) -> str:
    incomplete = "" if report.complete else " (incomplete)"
    return f"{_in_capitals(told.headline)}{incomplete}: {status.tally(report)}"


def _in_capitals(headline: str) -> str:
    first, comma, rest = headline.partition(",")
    return first.upper() + comma + rest


def _causes(told: digest.Digest) -> Iterator[str]:
    for cause in told.faults:
        finding, (first, *others) = cause.finding, cause.results
        why = "its cause was not found" if finding.cause == finding.kind else finding.cause
        yield f"{finding.id}  {finding.kind}: {why}, in {first.scenario}{status.rate(first)}"
        for words, is_sure in (("Also shows in", True), ("Probably also in", False)):
            met = [e.scenario + status.rate(e) for e in others if terminal.is_sure(e) == is_sure]
            if met:
                yield from textwrap.wrap(
                    f"{words}: {', '.join(met)}",
                    WIDTH,
                    initial_indent=" " * 10,
                    subsequent_indent=" " * 12,
                    break_on_hyphens=False,
                )


def _undecided(report: Report) -> Iterator[str]:
    """Yield the scenarios that keep a run from passing. Scenarios with the same reason share a line."""
    results = [each for each in report.results if each.scenario not in TIMED]
    ran = [each for each in results if each.verdict != "skipped"]
    alike: dict[tuple[str, str], list[str]] = {}
    for result in ran or [*filter(terminal.applies, results)] or results:
        if result.verdict != "pass" and not result.findings:
            alike.setdefault((result.verdict, result.reason), []).append(result.scenario)
    for (verdict, reason), names in alike.items():
        yield f"{Mark(verdict).word} {some(names)}: {reason}"


def _set_aside(told: digest.Digest) -> Iterator[str]:
    for cause in told.advisories:
        yield f"ADVISORY {cause.results[0].scenario}: {cause.finding.summary.splitlines()[0]}"
    for cause in told.waived:
        if cause.waiver and cause.results[0].scenario not in TIMED:
            yield terminal.waived(cause.waiver).lstrip()


def _ran(report: Report) -> list[Result]:
    return [result for result in report.results if result.verdict != "skipped"]


def _unchecked(report: Report) -> list[str]:
    """Return the line that says what the run did not check, leaving out what did not apply to the subject."""
    not_run = [e.scenario for e in report.results if e.verdict == "skipped" and e.code not in _NO_GAP]
    calls = {each for result in _ran(report) for each in result.skipped if each not in result.not_applicable}
    parts = [some(not_run)] if not_run else []
    if calls:
        parts.append(f"{count(len(calls), 'kind')} of call")
    if report.unchecked and not report.shard:
        parts.append(count(len(report.unchecked), "public method"))
    return [f"Not checked: {'; '.join(parts)}"] if parts else []


def _in_full(report: Report) -> Iterator[list[str]]:
    unmet = Counter(result.reason for result in report.results if not terminal.applies(result))
    yield [
        f"SKIP {count(number, 'scenario'):<22} {why.replace('this scenario is', 'they are')}"
        for why, number in unmet.items()
    ]
    yield terminal.table(tabulation.transports(report))
    for words, names in (("never called", report.unexercised), ("tried, but not checked", report.only_tried)):
        if names and not report.shard:
            yield textwrap.wrap(f"Public methods {words}: {', '.join(names)}", WIDTH)
    alike: dict[str, list[str]] = {}  # calls that are skipped for one reason share a line
    for reason in dict.fromkeys(reason for result in _ran(report) for reason in result.skipped):
        alike.setdefault(re.sub(r"^.* even alone: |'\w+'$", "", reason), []).append(reason)
    if alike:
        lines = [
            f"  {first} (and {len(rest)} more)" if rest else f"  {first}" for first, *rest in alike.values()
        ]
        yield ["Calls skipped:", *lines]


def _next(told: digest.Digest, verbose: bool) -> list[str]:
    """Return the "Next:" lines, which say what the user can do now."""
    report, steps = told.runs[0].report, []
    if told.faults:
        can_replay = any(status.replay_command(report, cause.finding) for cause in told.faults)
        steps.append(f"apply each Cure above, then run {'its Replay line' if can_replay else 'this again'}")
    elif told.mark == "inconclusive":
        steps.append(
            "do what each line above asks for, then run this again"
            if report.complete
            else "run it to its end"
        )
    if (
        not verbose
        and not status.only_measures(report)
        and (told.advisories or report.subject.source != "command")
    ):
        how = f"run tokstress report {shlex.quote(report.path)} --verbose" if report.path else "add --verbose"
        what = "scenario and advisory" if told.advisories else "scenario"
        steps.append(f"for every {what}, {how}")
    return [("Next: " if number == 0 else "      ") + step for number, step in enumerate(steps)]


def overview(reports: Sequence[Report]) -> str:
    """Return a line for each of several reports, and the verdict on them all."""
    told = digest.of(reports)
    width = max(len(str(report.subject)) for report in reports)
    lines = []
    for run in told.runs:
        report = run.report
        started, commit = (str(report.environment.get(name) or "") for name in ("started", "commit"))
        details = [started, commit[:8], " ".join(finding.id for finding in report.findings)]
        if not report.complete:
            details.append("incomplete")
        if run.verdict == "skipped":
            details.append("nothing to check in this shard")
        line = f"{Mark(run.mark).word:<6} {report.subject!s:<{width}}  {'  '.join(filter(None, details))}"
        lines.append(line.rstrip())
    verdict = "FAILED" if told.mark == "fail" else _in_capitals(told.headline)
    if not reports[0].shard:
        verdict += f": {sum(run.verdict == 'pass' for run in told.runs)} of {len(reports)} passed"
    return printable("\n".join([*lines, "", verdict]))
