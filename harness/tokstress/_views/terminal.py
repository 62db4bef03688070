"""Renders scenarios and findings as text for a terminal or a log."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tokstress._core.report import TIMED, Finding, Report, Result, Waived
from tokstress._core.wording import Names, aligned
from tokstress._views.status import rate, replay_command
from tokstress._views.story import evidence, story
from tokstress._views.tabulation import Mark, Table

WIDTH = 110
_FIGURE = re.compile(r"(\d[\d,.x± ]*\w*)?")


def printable(text: str) -> str:
    """Escape control characters, so that a subject's text cannot move the cursor or change colours."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def heading(report: Report, notes: Sequence[str]) -> str:
    versions = [f"{n} {v}" for n in ("transformers", "tokenizers") if (v := report.environment.get(n))]
    if report.environment.get("gil") is False:
        versions.append("GIL off")
    shard = [f"shard {report.shard.index}/{report.shard.count}"] if report.shard else []
    if report.subject.source == "command":
        lines = [f"Watched {report.subject}"]
    else:
        lines = [f"Checking {report.subject} ({', '.join([*shard, f'seed {report.seed}', *versions])})"]
    if baseline := report.environment.get("baseline"):
        lines.append(f"Baseline: {baseline}")
    return printable("\n".join([*lines, *(f"Note: {note}" for note in notes), ""]))


def table(shown: Table) -> list[str]:
    """Return a table's lines and its note, or [] if it has no rows. Columns of figures are right-aligned."""
    cells = [[each.word if isinstance(each, Mark) else each for each in row] for row in shown.rows]
    columns = enumerate(zip(*cells, strict=True))
    right = [number for number, column in columns if all(map(_FIGURE.fullmatch, column))]
    return [*aligned([shown.header, *cells], right), "", *textwrap.wrap(shown.note, WIDTH)] if cells else []


def applies(result: Result) -> bool:
    """Return whether the result's scenario is meant for this kind of subject."""
    return result.code != "other-kind"


def is_sure(result: Result) -> bool:
    """Return whether all the findings replay exactly. If not, a cause shared with another is only a guess."""
    return all(each.deterministic for each in result.findings)


def steps(report: Report, results: Iterable[Result], *, verbose: bool) -> Iterator[str]:
    """Yield the text to print as these scenarios end. The summary prints the rest."""
    for result in results:
        if result.scenario not in TIMED and applies(result):
            yield from [step(report, result)] if verbose else _new_causes(report, result)


def _new_causes(report: Report, result: Result) -> list[str]:
    first = [each for each in result.findings if any(each is told for told in report.findings)]
    return [block(report, result.scenario, each) + "\n" for each in first]


def step(report: Report, result: Result) -> str:
    """Return one scenario's text: a line, or in full the findings whose causes it was the first to find."""
    if first := _new_causes(report, result):
        return "\n".join([*first, *map(waived, result.waived)])
    reason = result.reason
    if result.findings:
        told = {each.cause: each.id for each in report.findings}
        reason = "same cause as " if is_sure(result) else "probably the same cause as "
        reason += ", ".join(told[each.cause] for each in result.findings) + rate(result)
    elif result.verdict == "pass" and result.skipped:
        reason += f"; {len(result.skipped)} skipped"
    line = printable(f"{Mark(result.verdict).word} {result.scenario:<22} {reason}")
    advisories = (block(report, result.scenario, each, "ADVISORY") + "\n" for each in result.advisories)
    return "\n".join([line, *map(waived, result.waived), *advisories])


def waived(each: Waived) -> str:
    return printable(
        f"     waived until {each.expires}: {each.finding.id} {each.finding.cause} ({each.reason})"
    )


def block(report: Report, scenario: str, finding: Finding, label: str = "FAIL") -> str:
    """Return a finding in full: its story, its evidence, its cure and its replay command."""
    names = Names(finding.traits.name)
    lines = [*story(finding, names), "", *evidence(finding)]
    if legend := names.legend():
        lines += ["", *legend]
    cure = textwrap.indent(finding.cure, " " * 8).lstrip()
    lines += ["", *f"Cure:   {cure}".splitlines()]
    if command := replay_command(report, finding):
        lines.append(f"Replay: {command}")
    body = textwrap.indent("\n".join(lines).lstrip("\n"), "  ")
    return printable(f"{label} {scenario}   {finding.kind}   {report.subject}\n\n{body}")
