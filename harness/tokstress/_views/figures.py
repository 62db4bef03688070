"""Reads a report's measurements. The format lets them have any shape, so each is validated before use."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Literal

from annotated_types import Interval

from tokstress._core.report import Report

_Number = Annotated[float, Interval(gt=-1e30, lt=1e30)]  # which also keeps NaN off every axis
_Count = Annotated[int, Interval(ge=0, lt=10**9)]
_LEAST_RATIO = 1e-30
_CREWS = {
    "threads": ("thread", "threads"),
    "asyncio": ("asyncio task", "asyncio tasks"),
    "processes": ("process", "processes"),
}
LATENCIES = ("latency p50", "latency p99")
_SCALES = {
    "s": ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "bytes": ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")),
}


@dataclass(frozen=True)
class Spread:
    """The median and the quartiles."""

    median: _Number
    low: _Number
    high: _Number
    samples: tuple[_Number, ...] = ()

    @staticmethod
    def at(value: float) -> "Spread":
        return Spread(value, value, value)


@dataclass(frozen=True, kw_only=True)
class Figure(Spread):
    """Speed or memory under one load."""

    name: str
    workload: str
    driver: str
    workers: _Count
    device: str = "cpu"
    unit: str
    better: Literal["higher", "lower"]
    baseline: Spread | None = None
    ratio: Spread | None = None
    verdict: str = ""
    strategy: str = ""
    stopped: bool = False
    """Another failure ended the timing before this figure was decided."""
    waived_up_to: _Number | None = None
    limit: _Number | None = None
    ruled_out: _Number | None = None
    """Any cost above this is ruled out. Like `limit`, it is in the terms of `cost`."""

    @property
    def cost(self) -> Spread | None:
        """The ratio turned so that more is worse, as the gate's findings give it."""
        ratio = self.ratio
        if ratio is None or self.better == "lower":
            return ratio
        if min(ratio.median, ratio.low, ratio.high, *ratio.samples) < _LEAST_RATIO:
            return None
        return Spread(
            1 / ratio.median, 1 / ratio.high, 1 / ratio.low, tuple(1 / each for each in ratio.samples)
        )

    @property
    def mark(self) -> str:
        """What a reader is shown for its verdict."""
        if self.stopped and self.verdict == "inconclusive":
            return "stopped"
        return "waived" if self.waived_up_to and self.verdict == "pass" else self.verdict

    @property
    def label(self) -> str:
        """Its row in a table, which is its name in a waiver."""
        if self.name in ("memory", "pickle size"):
            return self.name
        return (
            self.workload
            if (self.driver, self.workers) == ("threads", 1)
            else f"{self.workload}, {self.crew}"
        )

    @property
    def load(self) -> str:
        return self.workload + ("" if self.device == "cpu" else f" on {self.device}")

    @property
    def crew(self) -> str:
        """Who made the calls, such as "8 threads"."""
        one, many = _CREWS.get(self.driver, (self.driver, self.driver))
        return f"{self.workers} {one if self.workers == 1 else many}"


@dataclass(frozen=True)
class _Workload:
    tokens: _Count
    threads: _Count
    through_processor: bool
    calls_per_second: Spread
    ratio: Spread | None
    p50_seconds: _Number
    p99_seconds: _Number
    name: str = ""


@dataclass(frozen=True)
class Strategy:
    """A row of `tokstress compare`."""

    name: Literal["strategy"]
    strategy: str
    verdict: str
    reason: str
    rank: _Count | None
    notes: tuple[str, ...] = ()
    report: str | None = None
    relative_to: str = ""
    start_up_seconds: Spread | None = None
    memory_bytes: Spread | None = None
    workloads: tuple[_Workload, ...] = ()


@dataclass(frozen=True)
class Measured:
    figures: list[Figure] = field(default_factory=list)
    strategies: list[Strategy] = field(default_factory=list)
    others: list[Mapping[str, Any]] = field(default_factory=list)


@cache
def _shapes() -> Any:
    from pydantic import TypeAdapter  # it would slow every command's start

    return TypeAdapter(Figure | Strategy)


def read(report: Report) -> Measured:
    measured = Measured()
    for entry in report.measurements:
        try:
            known = _shapes().validate_python(entry)
        except ValueError:
            measured.others.append(entry)
            continue
        if isinstance(known, Figure):
            measured.figures.append(known)
        else:
            measured.strategies.append(known)
            measured.figures.extend(_figures_of(known))
    return measured


def _figures_of(row: Strategy) -> Iterator[Figure]:
    for each in row.workloads:
        tokens = (
            f"{each.tokens:,} tokens via a processor" if each.through_processor else f"{each.tokens:,} tokens"
        )
        rate = Figure(
            **vars(each.calls_per_second),
            name="throughput",
            workload=each.name or tokens,
            driver="threads",
            workers=each.threads,
            unit="calls/s",
            better="higher",
            ratio=each.ratio,
            verdict=row.verdict,
            strategy=row.strategy,
        )
        yield rate
        for name, seconds in zip(LATENCIES, (each.p50_seconds, each.p99_seconds), strict=True):
            point = vars(Spread.at(1e3 * seconds))
            yield replace(rate, **point, name=name, unit="ms", better="lower", ratio=None, verdict="")


def scale(value: float, unit: str) -> tuple[float, str]:
    """The unit in which a value of this size is easiest to read, and what to divide by."""
    steps = _SCALES.get(unit, ((1.0, unit),))
    return next((step for step in steps if abs(value) >= step[0]), steps[-1])


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def amount(spread: Spread | None, unit: str = "") -> str:
    """The median, give or take half the distance between the quartiles."""
    if spread is None:
        return ""
    size, unit = scale(spread.median, unit)
    median, half = spread.median / size, (spread.high - spread.low) / 2 / size
    places = min(6, max(0, 2 - math.floor(math.log10(abs(median))))) if median else 0
    return f"{median:,.{places}f}{f' ±{half:,.{places}f}' if half else ''} {unit}".rstrip()


def times(ratio: Spread | float | None) -> str:
    if isinstance(ratio, Spread):
        return f"{ratio.median:.2f}x ±{(ratio.high - ratio.low) / 2:.2f}"
    return "" if ratio is None else f"{ratio:.2f}x"
