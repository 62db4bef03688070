"""Reports as Markdown, for a CI job's summary or a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tokstress._data.report import Report
from tokstress._views import digest
from tokstress._views.digest import WORDS, Cause, Run
from tokstress._views.terminal import block, printable

LIMIT = 1_000_000
"""Bytes. GitHub drops a step's whole summary past 1 MiB."""
_LINE, _LINES = 400, 200
_MARKS = {"pass": "✅", "fail": "❌", "skipped": "⏭️", "inconclusive": "⚠️", "error": "⚠️"}
_PLAIN = re.compile(r"(?!\d+[.)]( |$)|.*(www\.|://))[A-Za-z0-9][A-Za-z0-9 ,.;:'%()=/+±-]*(?<! )", re.I)
_CUT = (
    "\n\n**The rest is left out, to keep this summary within its size limit. The JSON report has it all.**\n"
)


def render(reports: Sequence[Report]) -> str:
    # Pieces come worst news first, and each is whole Markdown, so the text can end after any of them.
    kept: list[str] = []
    room = LIMIT - len(_CUT)
    for piece in _pieces(digest.runs(reports)):
        room -= len(piece.encode()) + 1
        if room < 0:
            return "\n".join(kept) + _CUT
        kept.append(piece)
    return "\n".join(kept) + "\n"


def _pieces(runs: Sequence[Run]) -> Iterator[str]:
    verdict, words = digest.headline(runs)
    yield f"## {_MARKS[verdict]} tokstress: {words}\n"
    current = sorted((run for run in runs if run.current), key=lambda r: digest.WORST_FIRST.index(r.verdict))
    for run in current:
        yield f"- **{WORDS[run.verdict]}** {_text(run.name)}: {digest.tally(run.report)}"
        if reason := digest.shortfall(run.report):
            yield f"  - **No pass:** {reason}"
    for cause in digest.causes(current):
        yield _cause(cause, "FAIL")
    for run in current:
        results = sorted(run.report.results, key=lambda r: digest.WORST_FIRST.index(digest.verdict_of(r)))
        if results:
            yield f"\n### Scenarios: {_text(run.name)}"
            rows = ([r.scenario, WORDS[digest.verdict_of(r)], digest.remark(r)] for r in results)
            yield from _table(["scenario", "verdict", "why"], rows)


def _cause(cause: Cause, label: str) -> str:
    first, *others = cause.results
    told = block(cause.run.report, first.scenario, cause.finding, label)
    lines = [f"\n### {label} {_text(cause.finding.cause)}\n", _fenced(told)]
    if others:
        lines.append(f"\nAlso shows in: {', '.join(_text(digest.with_rate(each)) for each in others)}")
    return "\n".join(lines)


def _clipped(line: str) -> str:
    return line if len(line) <= _LINE else line[: _LINE - 3] + "..."


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _text(value: object) -> str:
    """Anything but plain words goes in a code span, where no markup, link, mention or emoji is read."""
    text = _clipped(printable(str(value)).replace("\n", "\\n"))
    if not text.strip() or (_PLAIN.fullmatch(text) and not re.search(r":\S", text)):
        return text.strip()
    edge = " " * (text[0] in "` " or text[-1] in "` ")
    return f"{_ticks(text, 1)}{edge}{text}{edge}{_ticks(text, 1)}"


def _fenced(text: str) -> str:
    lines = printable(text).split("\n")
    if len(lines) > _LINES:  # the cure and the replay command are at the end
        lines[_LINES // 2 : -_LINES // 2] = ["..."]
    body = "\n".join(line if line.startswith("  Replay:") else _clipped(line) for line in lines)
    return f"{_ticks(body, 3)}text\n{body}\n{_ticks(body, 3)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"\n{_row(header)}\n|{'---|' * len(header)}"
    yield from map(_row, rows)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_text(cell).replace("|", "\\|") for cell in cells) + " |"
