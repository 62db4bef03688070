"""Reports as Markdown, for a CI job's summary or a comment on a pull request."""

import re
from collections.abc import Iterator, Sequence

from tokstress._data.report import Report
from tokstress._views import digest, figures, standing, tabulation
from tokstress._views.digest import Cause, Digest, Run
from tokstress._views.tabulation import Mark, Table
from tokstress._views.terminal import block, printable

_LIMIT = 1_000_000
"""Bytes. GitHub drops a step's whole summary past 1 MiB."""
_LINE, _LINES = 400, 200
_SIGNS, _WARNING = {"pass": "✅", "fail": "❌", "measured": "📊"}, "⚠️"
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ,.;:'%()=/+±µ-]*(?<! )")
_MEANINGFUL = re.compile(r"^\d+[.)]( |$)|:\S|www\.|gh-\d", re.IGNORECASE)
"""In plain characters: a numbered list, an emoji or an address, and a link to an issue."""
_CUT = (
    "\n\n**The rest is left out, to keep this summary within its size limit. The JSON report has it all.**\n"
)


def render(reports: Sequence[Report]) -> str:
    # Pieces come worst news first, and each is whole Markdown, so the text can end after any of them.
    kept: list[str] = []
    room = _LIMIT - len(_CUT)
    for piece in _pieces(digest.of(reports)):
        room -= len(piece.encode()) + 1
        if room < 0:
            return "\n".join(kept) + _CUT
        kept.append(piece)
    return "\n".join(kept) + "\n"


def _pieces(given: Digest) -> Iterator[str]:
    yield f"## {_SIGNS.get(given.mark, _WARNING)} tokstress: {given.headline}\n"
    for run in given.current:
        yield f"- **{Mark(run.mark).word}** {_text(run.name)}: {_text(standing.tally(run.report))}"
        if reason := run.shortfall:
            yield f"  - **No pass:** {reason}"
        yield from (f"  - Note: {_text(note)}" for note in run.report.notes)
    yield from (_cause(cause, "FAIL") for cause in given.faults)
    for run in given.current:
        yield from _table(tabulation.not_passed(run.report), run.name)
    yield from (_cause(cause, "ADVISORY") for cause in given.advisories)
    yield from (_cause(cause, "WAIVED") for cause in given.waived)
    for runs in given.histories:
        yield from _table(tabulation.history(runs), runs[0].subject)
    for run in given.current:
        yield from _details(run)


def _details(run: Run) -> Iterator[str]:
    report, measured = run.report, figures.read(run.report)
    yield from _table(tabulation.strategies(measured), run.name)
    yield from _table(tabulation.speed(measured), run.name)
    yield from _table(tabulation.transports(report), run.name)
    yield "\n<details><summary>Scenarios, measurements and environment</summary>"
    for table in (tabulation.scenarios(report), *tabulation.small_print(report, measured)):
        yield from _table(table, run.name)
    yield "\n</details>"


def _cause(cause: Cause, label: str) -> str:
    first, *others = cause.results
    told = block(cause.run.report, first.scenario, cause.finding, label)
    lines = [f"\n### {label} {_text(cause.finding.cause)}\n", _fenced(told)]
    if others:
        lines.append(f"\nAlso shows in: {', '.join(_text(e.scenario + standing.rate(e)) for e in others)}")
    if cause.waiver:
        lines.append(f"\nWaived until {_text(cause.waiver.expires)}: {_text(cause.waiver.reason)}")
    return "\n".join(lines)


def _clipped(line: str) -> str:
    return line if len(line) <= _LINE else line[: _LINE - 3] + "..."


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _text(value: object) -> str:
    """Anything but plain words goes in a code span, where no markup, link, mention or emoji is read."""
    text = _clipped(printable(str(value)).replace("\n", " "))
    if not text.strip() or (_PLAIN.fullmatch(text) and not _MEANINGFUL.search(text)):
        return text.strip()
    edge = " " * (text[0] in "` " or text[-1] in "` ")
    return f"{_ticks(text, 1)}{edge}{text}{edge}{_ticks(text, 1)}"


def _fenced(text: str) -> str:
    lines = printable(text).split("\n")
    if len(lines) > _LINES:  # the cure and the replay command are at the end
        lines[_LINES // 2 : -_LINES // 2] = ["..."]
    body = "\n".join(line if line.startswith("  Replay:") else _clipped(line) for line in lines)
    return f"{_ticks(body, 3)}text\n{body}\n{_ticks(body, 3)}"


def _table(table: Table, name: str) -> Iterator[str]:
    if table:
        yield f"\n### {table.title}: {_text(name)}\n\n{_row(table.header)}\n|{'---|' * len(table.header)}"
        yield from map(_row, table.rows)
        yield from [f"\n{table.note}"] * bool(table.note)


def _row(cells: Sequence[str]) -> str:
    words = (cell.word if isinstance(cell, Mark) else cell for cell in cells)
    return "| " + " | ".join(_text(each).replace("|", "\\|") for each in words) + " |"
