"""Renders reports as Markdown, for a CI job's summary or a comment on a pull request."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from tokstress._core.report import Report
from tokstress._core.wording import count
from tokstress._views import digest, figures, status, tabulation
from tokstress._views.digest import Cause, Digest, Run
from tokstress._views.tabulation import Mark, Table
from tokstress._views.terminal import block, printable

_ROOM = 64_000
"""The bytes available for the body.

A comment on GitHub holds 65,536 characters, heading and footer included.
"""
_LINE = 400
"""The most characters shown of a line."""
_COMMAND = 1000
"""The most characters shown of a replay command."""
_HALF_A_FINDING = 6000
"""The most bytes shown from each end of a long finding."""
_SIGNS = {"pass": "✅", "fail": "❌", "measured": "📊"}
_WARNING = "⚠️"
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ,.;:'%()=/+±µ-]*(?<! )")
_MEANINGFUL = re.compile(r"^\d+[.)]( |$)|:\S|www\.|gh-\d", re.IGNORECASE)
"""Matches plain characters that GitHub would still read as a list, an emoji, an address or an issue link."""
_FOLD, _UNFOLD = "\n<details><summary>Scenarios, measurements and environment</summary>", "\n</details>"
_FAULT, _SUBJECT, _NOTE, _ROW = "faults", "subjects", "notes", "rows of tables"
_UNSETTLED, _ADVISORY, _WAIVED = "scenarios that did not pass", "advisories", "waived faults"
_KINDS = (_FAULT, _SUBJECT, _UNSETTLED, _NOTE, _WAIVED, _ADVISORY, _ROW)
"""The kinds of content, in the order in which they get any space that is left."""

_Piece = tuple[str, str]
"""A kind of content and a self-contained piece of Markdown, so that the output can be cut after any piece."""


def render(reports: Sequence[Report]) -> str:
    given = digest.of(reports)
    pieces = list(_pieces(given))
    room = _shares({kind: [text for its, text in pieces if its == kind] for kind in _KINDS})
    kept, cut = [f"## {_SIGNS.get(given.mark, _WARNING)} tokstress: {given.headline}\n"], Counter[str]()
    for kind, text in pieces:
        room[kind] -= 1
        # a note without its subject would appear under another subject
        if room[kind] >= 0 and not (kind == _NOTE and cut[_SUBJECT]):
            kept.append(text)
        elif text not in (_FOLD, _UNFOLD):
            cut[kind] += 1
    kept += [_UNFOLD] * (kept.count(_FOLD) - kept.count(_UNFOLD))
    if told := ", ".join(f"{cut[kind]:,} of the {kind}" for kind in _KINDS if cut[kind]):
        kept.append(f"\n**The rest is left out, to fit a comment: {told}. The JSON report has it all.**")
    return "\n".join(kept) + "\n"


def _shares(texts: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return how many pieces of each kind fit. Each kind has a minimum share, so that none is crowded out."""
    shares = {kind: _ROOM // 2 if kind == _FAULT else _ROOM // 2 // (len(texts) - 1) for kind in texts}
    kept = {kind: _within(texts[kind], share) for kind, share in shares.items()}
    for kind in texts:
        others = sum(_size(text) for its, each in kept.items() if its != kind for text in each)
        kept[kind] = _within(texts[kind], _ROOM - others)
    return {kind: len(each) for kind, each in kept.items()}


def _size(text: str) -> int:
    return len(text.encode()) + 1


def _within(texts: Sequence[str], room: int) -> Sequence[str]:
    return texts[: bisect(list(accumulate(map(_size, texts))), room)]


def _pieces(given: Digest) -> Iterator[_Piece]:
    for run in given.current:
        line = f"- **{Mark(run.mark).word}** {_text(run.name)}: {_text(status.tally(run.report))}"
        if run.shortfall:
            line += f"\n  - **No pass:** {run.shortfall}"
        yield _SUBJECT, line
        yield from ((_NOTE, f"  - Note: {_text(note)}") for note in run.report.notes)
    yield from ((_FAULT, _cause(cause, "FAIL")) for cause in given.faults)
    for run in given.current:
        yield from ((_UNSETTLED, row) for row in _table(tabulation.not_passed(run.report), run.name))
    yield from ((_ADVISORY, _cause(cause, "ADVISORY")) for cause in given.advisories)
    yield from ((_WAIVED, _cause(cause, "WAIVED")) for cause in given.waived)
    for runs in given.histories:
        yield from ((_ROW, row) for row in _table(tabulation.history(runs), runs[0].subject))
    yield from ((_ROW, row) for run in given.current for row in _details(run))


def _details(run: Run) -> Iterator[str]:
    report, measured = run.report, figures.read(run.report)
    yield from _table(tabulation.strategies(measured), run.name)
    yield from _table(tabulation.speed(measured), run.name)
    yield from _table(tabulation.transports(report), run.name)
    yield _FOLD
    for table in (tabulation.scenarios(report), *tabulation.small_print(report, measured)):
        yield from _table(table, run.name)
    yield _UNFOLD


def _cause(cause: Cause, label: str) -> str:
    first, *others = cause.results
    told = block(cause.run.report, first.scenario, cause.finding, label)
    lines = [f"\n### {label} {_text(cause.finding.cause)}\n", _fenced(told)]
    if others:
        named = _within([_text(each.scenario + status.rate(each)) for each in others], _HALF_A_FINDING)
        more = len(others) - len(named)
        rest = f" and {more:,} more" if more else ""
        lines.append(f"\nAlso shows in: {', '.join(named)}{rest}")
    if cause.waiver:
        lines.append(f"\nWaived until {_text(cause.waiver.expires)}: {_text(cause.waiver.reason)}")
    return "\n".join(lines)


def _clipped(line: str, longest: int = _LINE) -> str:
    return line if len(line) <= longest else line[: longest - 3] + "..."


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _text(value: object) -> str:
    """Escape a value. Anything but plain words goes in a code span, where GitHub interprets nothing."""
    text = _clipped(printable(str(value)).replace("\n", " "))
    if not text.strip() or (_PLAIN.fullmatch(text) and not _MEANINGFUL.search(text)):
        return text.strip()
    edge = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{_ticks(text, 1)}{edge}{text}{edge}{_ticks(text, 1)}"


def _fenced(text: str) -> str:
    lines = [
        _clipped(e, _COMMAND if e.startswith("  Replay:") else _LINE) for e in printable(text).split("\n")
    ]
    # Cut from the middle, since the cure and the replay command are at the end.
    head, tail = (len(_within(each, _HALF_A_FINDING)) for each in (lines, lines[::-1]))
    if head + tail < len(lines):
        lines[head:-tail] = [f"... {count(len(lines) - head - tail, 'line')} left out"]
    body = "\n".join(lines)
    return f"{_ticks(body, 3)}text\n{body}\n{_ticks(body, 3)}"


def _table(table: Table, name: str) -> Iterator[str]:
    """Yield a table row by row. The first piece includes the heading, and the last includes the note."""
    if rows := list(map(_row, table.rows)):
        top = f"\n### {table.title}: {_text(name)}\n\n{_row(table.header)}\n|{'---|' * len(table.header)}"
        rows[0] = f"{top}\n{rows[0]}"
        if table.note:
            rows[-1] += f"\n\n{table.note}"
        yield from rows


def _row(cells: Sequence[str]) -> str:
    words = (cell.word if isinstance(cell, Mark) else cell for cell in cells)
    return "| " + " | ".join(_text(each).replace("|", "\\|") for each in words) + " |"
