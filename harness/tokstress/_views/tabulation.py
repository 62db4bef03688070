"""The tables that the page and the job summary share, as plain cells."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokstress._core.report import WORST_FIRST, Report, Result
from tokstress._views import round_trips, status
from tokstress._views.digest import Run
from tokstress._views.figures import COST, Figure, Measured, amount, legend, number, scale, times

_WORDS = {"skipped": "SKIP", "inconclusive": "UNSURE"}
_SPREAD = "Medians; ± is half the distance between the quartiles."
_LONGEST_CELL = 200
_CONDITIONS = ("transformers", "tokenizers", "torch", "python", "processor", "cpus", "texts")


class Mark(str):
    """A cell that holds a verdict. A view may colour it, which it must not do for a subject's own text."""

    @property
    def word(self) -> str:
        return _WORDS.get(self, self.upper())


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __bool__(self) -> bool:
        return bool(self.rows)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> Table:
    """Without the columns that are empty in every row."""
    rows = list(rows)
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return Table(title, [header[c] for c in used], [[row[c] for c in used] for row in rows if used], note)


def scenarios(report: Report) -> Table:
    return _results("Scenarios", report.results)


def not_passed(report: Report) -> Table:
    """The scenarios that stand in the way of a pass, and have no finding to say why."""
    unsettled = (r for r in report.results if _mark(r) not in ("pass", "skipped") and not r.findings)
    return _results("Not passed", unsettled)


def _mark(result: Result) -> Mark:
    return Mark("inconclusive" if status.is_undecided(result) else status.of_result(result))


def _results(title: str, results: Iterable[Result]) -> Table:
    def row(result: Result) -> list[str]:
        seconds = f"{result.seconds:.1f} s" if result.seconds and result.verdict != "skipped" else ""
        return [_mark(result), result.scenario, status.remark(result), seconds]

    rows = sorted(map(row, results), key=lambda row: WORST_FIRST.index(row[0]))
    return _table(title, ["verdict", "scenario", "why", "time"], rows)


def transports(report: Report) -> Table:
    header, *rows = round_trips.rows(report) or [[]]
    marks = {"ok": Mark("pass"), "FAIL": Mark("fail"), "-": ""}
    cells = ([row[0], *(marks.get(cell, cell) for cell in row[1:])] for row in rows)
    note = (
        "Fresh is as built, used is after calls, and changed is after changes. Twice is sent on again from "
        "the far side, and busy is while other threads call it. An empty cell was not tried."
    )
    return _table("Transports against states", header, cells, note)


def small_print(report: Report, measured: Measured) -> list[Table]:
    unexercised = _table("Public methods never called", ["method"], ([each] for each in report.unexercised))
    return [_skipped_calls(report), unexercised, _others(measured), _environment(report)]


def _skipped_calls(report: Report) -> Table:
    ran = (result for result in report.results if result.verdict != "skipped")
    reasons = dict.fromkeys(reason for result in ran for reason in result.skipped)
    return _table("Calls left out", ["call, and why"], ([reason] for reason in reasons))


def strategies(measured: Measured) -> Table:
    rows = (
        [
            Mark(row.verdict),
            row.strategy,
            str(row.rank or ""),
            amount(row.start_up_seconds, "s"),
            amount(row.memory_bytes, "bytes"),
            row.reason + (f". Replay: tokstress replay {shlex.quote(row.report)}" if row.report else ""),
        ]
        for row in measured.strategies
    )
    header = ["verdict", "strategy", "rank", "start-up", "memory", "why"]
    return _table("Strategies", header, rows, "Only a strategy that passed is ranked, however fast the rest.")


def speed(measured: Measured) -> Table:
    names = [figure.name for figure in measured.figures]

    def rank(figure: Figure) -> tuple[bool, bool, int]:
        return (
            bool(figure.strategy) or figure.verdict != "fail",
            figure.verdict == "advisory",
            names.index(figure.name),
        )

    gated = any(figure.baseline for figure in measured.figures)
    against = next((row.relative_to for row in measured.strategies if row.relative_to), "baseline")
    header = ["verdict", "strategy", "figure", "workload", "workers", "baseline"]
    header += [
        "candidate" if gated else "median",
        "cost" if gated else f"ratio to {against}",
        "limit",
        "at most",
    ]
    rows = (
        [
            *(Mark(each.mark), each.strategy, each.name, each.load, each.crew),
            *(
                amount(each.baseline, each.unit),
                amount(each, each.unit),
                amount(each.cost if gated else each.ratio, ""),
            ),
            *(times(each.limit), times(each.ruled_out)),
        ]
        for each in sorted(measured.figures, key=rank)
    )
    return _table(
        "Speed and memory", header, rows, " ".join([_SPREAD, *[COST] * gated, *legend(measured.figures)])
    )


def _others(measured: Measured) -> Table:
    """Measurements of any shape: the usual keys get a column, and the rest are spelt out."""

    def row(entry: Mapping[str, Any]) -> list[str]:
        rest = dict(entry)
        scenario, name = (_cell(rest.pop(key, "")) for key in ("scenario", "name"))
        value = _cell(rest.pop("value", ""))
        if value and isinstance(unit := rest.pop("unit", ""), str) and unit:
            if type(entry["value"]) in (int, float) and abs(entry["value"]) < 1e30:
                size, unit = scale(entry["value"], unit)
                value = number(entry["value"] / size)
            value = f"{value} {unit}"
        return [scenario, name, value, "; ".join(f"{key}: {_cell(each)}" for key, each in rest.items())]

    unshown = (entry for entry in measured.others if not round_trips.is_trip(entry))
    return _table("Measurements", ["scenario", "name", "value", "details"], map(row, unshown))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return number(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 3] + "..."


def _environment(report: Report) -> Table:
    def flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
        for name, value in values.items():
            if isinstance(value, Mapping) and not prefix:
                yield from flat(value, f"{name}: ")
            else:
                yield [f"{prefix}{name}", "none" if value is None else _cell(value)]

    return _table("Environment", ["name", "value"], flat({"seed": report.seed, **report.environment}))


def history(runs: Sequence[Run]) -> Table:
    """One subject's runs, newest first."""

    def changes(place: int) -> str:
        """A step in a plot may be the doing of an upgrade or of another machine."""
        now, before = runs[place - 1].report.environment, runs[max(0, place - 2)].report.environment
        changed = (name for name in _CONDITIONS if name in now and before.get(name, now[name]) != now[name])
        return ", ".join(f"{name} {_cell(now[name])}" for name in changed)

    def row(place: int, run: Run) -> list[str]:
        moment, commit = status.started(run.report), run.report.environment.get("commit")
        found = ", ".join(finding.cause for finding in run.report.findings)
        return [
            *(Mark(run.mark), str(place), f"{moment:%Y-%m-%d %H:%M}" if moment else ""),
            *(str(commit or "")[:10], changes(place), found or run.shortfall or status.tally(run.report)),
        ]

    rows = [row(place, run) for place, run in enumerate(runs, 1)]
    header = ["verdict", "run", "started (UTC)", "commit", "changed to", "what it found"]
    return _table("Runs", header, reversed(rows))
