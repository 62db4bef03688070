"""Every table, as plain cells. The terminal, the page and the job summary only lay them out."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokstress._core.report import WORST_FIRST, Report, Result
from tokstress._views import round_trips, status
from tokstress._views.digest import Run
from tokstress._views.figures import (
    LATENCIES,
    Figure,
    Measured,
    Spread,
    Strategy,
    amount,
    number,
    scale,
    times,
)

_WORDS = {"skipped": "SKIP", "inconclusive": "UNSURE"}
_COST = "Cost is the candidate's time or size over the baseline's. Any cost above 'at most' is ruled out."
_LEGENDS = {
    "stopped": "Stopped: the first failure ended the timing before this figure was decided.",
    "waived": "Waived: past the limit, and within its waiver.",
}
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
    """A table without the columns that are empty in every row."""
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
    rows = ([name, *map(Mark, verdicts), *costs] for name, verdicts, costs in round_trips.rows(report))
    note = (
        "Fresh is as built, used is after calls, and changed is after changes. Twice is sent on again from "
        "the far side, and busy is while other threads call it. An empty cell was not tried."
    )
    header = ["transport", *round_trips.STATES, "size", "dump", "load"]
    return _table("Transports against states", header, rows, note)


def small_print(report: Report, measured: Measured) -> list[Table]:
    """The tables of detail, which few readers need."""
    unexercised = _table("Public methods never called", ["method"], ([each] for each in report.unexercised))
    tried = _table(
        "Public methods tried, but not checked", ["method"], ([each] for each in report.only_tried)
    )
    return [
        _latency(measured),
        _skipped_calls(report),
        unexercised,
        tried,
        _others(measured),
        _environment(report),
    ]


def _skipped_calls(report: Report) -> Table:
    ran = (result for result in report.results if result.verdict != "skipped")
    reasons = dict.fromkeys(reason for result in ran for reason in result.skipped)
    return _table("Calls left out", ["call, and why"], ([reason] for reason in reasons))


def strategies(measured: Measured, *, why: bool = True) -> Table:
    def row(each: Strategy) -> list[str]:
        replay = f". Replay: tokstress replay {shlex.quote(each.report)}" if each.report else ""
        costs = amount(each.start_up_seconds, "s"), amount(each.memory_bytes, "bytes")
        reason = each.reason + replay if why else ""
        return [Mark(each.verdict), each.strategy, str(each.rank or ""), *costs, reason]

    header = ["verdict", "strategy", "rank", "start-up", "memory", "why"]
    note = (
        "Only a strategy that passed is ranked, however fast the rest. "
        "Start-up and memory are for wrapping and a first burst from 8 threads."
    )
    return _table("Strategies", header, map(row, measured.strategies), note)


def speed(measured: Measured, *, narrow: bool = False) -> Table:
    """A row for each workload, and one for each latency that was judged. A `narrow` table fits a terminal."""
    shown = [e for e in measured.figures if e.name not in LATENCIES or e.verdict not in ("", "advisory")]
    return _figures("Speed and memory", shown, measured, narrow=narrow)


def _latency(measured: Measured) -> Table:
    return _figures("Latency", [e for e in measured.figures if e.name in LATENCIES and e.samples], measured)


def _figures(title: str, shown: Sequence[Figure], measured: Measured, *, narrow: bool = False) -> Table:
    medians = {(e.strategy, e.label, e.name): amount(Spread.at(e.median)) for e in measured.figures}
    is_gate, marks = any(each.baseline for each in shown), {each.mark for each in shown}
    # A gate has the most columns. When it is narrow, 'at most' alone says how sure each figure is.
    is_brief = narrow and is_gate

    def value(spread: Spread | None) -> str:
        return amount(Spread.at(spread.median) if spread and is_brief else spread)

    def row(each: Figure) -> list[str]:
        cost = each.cost if is_gate else each.ratio
        is_named_by_label = each.name in ("throughput", "pickle time", each.label)
        latencies = [medians.get((each.strategy, each.label, name), "") for name in LATENCIES]
        return [
            Mark(each.mark),
            each.strategy,
            each.label if is_named_by_label else f"{each.label}, {each.name}",
            "" if each.device == "cpu" else each.device,
            value(each),
            each.unit,
            value(each.baseline),
            times(cost.median if cost and is_brief else cost),
            times(each.limit),
            times(each.ruled_out),
            *(["", ""] if is_brief or each.name in LATENCIES else latencies),
            "" if narrow else str(len(each.samples)),
        ]

    against = next((each.relative_to for each in measured.strategies if each.relative_to), "baseline")
    header = ["verdict", "strategy", "workload", "device", "candidate" if is_gate else "median", "unit"]
    header += ["baseline", "cost" if is_gate else f"vs {against}", "limit", "at most", "p50 ms", "p99 ms"]
    notes = ["Medians." if is_brief else "Medians; ± is half the distance between the quartiles."]
    if is_gate:
        notes.append(_COST)
    notes += [words for mark, words in _LEGENDS.items() if mark in marks]
    failures_first = sorted(shown, key=lambda each: bool(each.strategy) or each.verdict != "fail")
    return _table(title, [*header, "samples"], map(row, failures_first), " ".join(notes))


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
        """What changed since the run before. An upgrade or another machine may explain a step in a plot."""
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
