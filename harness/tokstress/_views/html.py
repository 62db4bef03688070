"""Renders reports as one HTML page, which runs no script and fetches nothing.

The templates are in `templates/`. `tests/views` opens the page in a browser if `chromium` is on the path.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokstress._core.history import Write
from tokstress._core.report import Finding, Report
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names, count
from tokstress._views import charts, digest, figures, plots, status, tabulation
from tokstress._views.story import Move, evidence, moves, told
from tokstress._views.terminal import printable


@dataclass(frozen=True)
class _Lane:
    """One thread in one row of a timeline."""

    thread: str
    state: Literal["idle", "running", "held"]
    event: Literal["", "call", "note", "write"] = ""
    text: str = ""


@dataclass(frozen=True)
class _FindingText:
    """The text of a finding's card. A race has timelines, and any other plan has steps."""

    heading: str
    steps: list[str]
    timelines: list[list[list[_Lane]]]
    evidence: list[str]
    legend: list[str]


def render(reports: Sequence[Report]) -> str:
    templates = Environment(
        loader=PackageLoader("tokstress._views"),
        autoescape=True,
        finalize=_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["mark"] = lambda cell: isinstance(cell, tabulation.Mark)
    templates.globals |= {"charts": charts, "figures": figures, "status": status, "tables": tabulation}
    templates.globals |= {"count": count, "plot": _plot, "tell": _tell}
    return templates.get_template("page.html").render(given=digest.of(reports))


def _text(value: Any) -> str:
    """Escape characters that cannot be encoded, or that would reorder or hide text.

    Autoescaping handles markup.
    """
    return value if isinstance(value, Markup) else printable(str(value))


def _plot(chart: charts.Lines | charts.Costs) -> Markup:
    return Markup(plots.draw(chart))


def _tell(finding: Finding) -> _FindingText:
    names = Names(finding.traits.name)
    parts = list(told(finding, names))
    steps = [each for each in parts if isinstance(each, str)]
    schedules = [each for each in parts if isinstance(each, Schedule)]
    timelines = []
    for schedule in schedules:
        changes = finding.changes if schedule is schedules[-1] else ()
        timelines.append(list(_lanes(list(moves(schedule, finding.blocked, names)), changes)))
    heading, *rest = evidence(finding)
    # The summary becomes the card's heading, so the lines that were indented under it are unindented.
    hanging = list(takewhile(lambda line: line.startswith("  "), rest))
    rest[: len(hanging)] = [line[2:] for line in hanging]
    return _FindingText(heading.removesuffix("."), steps, timelines, rest, names.legend())


def _lanes(rows: Sequence[Move], changes: Sequence[Write]) -> Iterator[list[_Lane]]:
    threads = sorted({row.thread for row in rows})
    held: set[str] = set()

    def across(lane: _Lane) -> list[_Lane]:
        return [lane if t == lane.thread else _Lane(t, "held" if t in held else "idle") for t in threads]

    for row in rows:
        if row.is_held:
            held.add(row.thread)
        else:
            held.discard(row.thread)
        state: Literal["held", "running"] = "held" if row.thread in held else "running"
        yield across(_Lane(row.thread, state, "call" if row.is_call else "note", row.text))
        # We know in which row a thread wrote only if the thread has a single row.
        if [each for each in rows if each.thread == row.thread] == [row]:
            for change in (each for each in changes if each.by == row.thread):
                yield across(_Lane(row.thread, "running", "write", f"changes {change.state}"))
