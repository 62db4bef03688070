"""Which figures go in which chart. `plots` draws them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tokstress._views import figures, status
from tokstress._views.digest import Run
from tokstress._views.figures import Figure, Spread

COLOURS = 8
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Line:
    label: str
    colour: int
    dashed: bool
    points: dict[int, Spread]


@dataclass(frozen=True)
class Lines:
    """Medians joined by lines, each with a bar between its quartiles."""

    title: str
    across: str
    unit: str
    lines: list[Line]
    minor: bool = False
    """It mostly repeats another chart, so the page may fold it away."""


@dataclass(frozen=True)
class Costs:
    """The candidate's time or size over the baseline's, a row for each load."""

    title: str
    rows: list[tuple[str, Spread, str, float | None]]
    """Each with its verdict and its limit."""
    minor: bool


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def throughput(measured: Sequence[Figure]) -> Iterator[Lines]:
    """A chart of throughput against workers, for each workload that has several numbers of workers."""
    rates = [each for each in measured if each.name == "throughput"]
    # A strategy or a driver keeps its colour from chart to chart.
    colours = list(dict.fromkeys(each.strategy or each.driver for each in rates))
    for (load, unit), alike in _grouped(rates, lambda each: (each.load, each.unit)).items():
        if len({each.workers for each in alike}) < 2:
            continue
        lines = []
        for name, run in _grouped(alike, lambda each: each.strategy or each.driver).items():
            colour = colours.index(name) % COLOURS
            unsafe = bool(run[0].strategy) and run[0].verdict != "pass"
            label = name
            if unsafe:
                label += " (unsafe)" if run[0].verdict == "fail" else " (no pass)"
            lines.append(Line(label, colour, unsafe, {each.workers: each for each in run}))
            if before := {each.workers: each.baseline for each in run if each.baseline}:
                lines.append(Line(f"{name}, baseline", colour, True, before))
        only_threads = all(each.driver == "threads" for each in alike)
        yield Lines(load, "threads" if only_threads else "workers", unit, lines)


def costs(measured: Sequence[Figure]) -> Iterator[Costs]:
    """The charts of a gate's costs, one for each kind of figure."""
    gated = [(each, cost) for each in measured if each.baseline and (cost := each.cost)]
    names = Counter(each.name for each, _ in gated)
    # Figures that are read under one load only, such as memory, share a chart.
    for name, alike in _grouped(gated, lambda at: at[0].name if names[at[0].name] > 1 else "").items():
        rows = [(_joined(e.load, e.crew) if name else e.name, cost, e.mark, e.limit) for e, cost in alike]
        title = "time for the same work" if name == "throughput" else name
        minor = _is_minor(name) and all(each.verdict != "fail" for each, _ in alike)
        yield Costs(title or _joined(*(each.name for each, _ in alike)), rows, minor)


def trend(runs: Sequence[Run]) -> Iterator[Lines]:
    """A chart for each figure that at least two of one subject's runs have measured."""
    checks = {n: len(run.report.findings) for n, run in enumerate(runs, 1) if _counts_faults(run)}
    if len(checks) > 1 and any(checks.values()):
        points = {n: Spread.at(found) for n, found in checks.items()}
        yield Lines("faults found", "run", "causes", [Line("", 0, False, points)])
    measured = [(n, each) for n, run in enumerate(runs, 1) for each in figures.read(run.report).figures]
    panels = _grouped(
        measured, lambda at: (at[1].name, at[1].load, at[1].unit, at[1].strategy and at[1].crew)
    )
    for (name, load, unit, crew), alike in panels.items():
        series = _grouped(alike, lambda at: at[1].strategy or at[1].crew).items()
        lines = [Line(label, n % COLOURS, n >= COLOURS, dict(at)) for n, (label, at) in enumerate(series)]
        if any(len(line.points) > 1 for line in lines):
            yield Lines(_joined(name, load, crew), "run", unit, lines, _is_minor(name))


def _is_minor(name: str) -> bool:
    return name in figures.LATENCIES


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _counts_faults(run: Run) -> bool:
    """A run that earned no verdict found no faults either, and must not be drawn as a zero."""
    return run.verdict in ("pass", "fail") and not status.only_measures(run.report)
