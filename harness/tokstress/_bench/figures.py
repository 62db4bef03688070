"""Turns the log of a subject's turns into figures, and those into a report's `measurements`."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokstress._bench.readings import YARDSTICKS, Turn
from tokstress._bench.rounds import Log
from tokstress._kinds.workloads import PICKLE, Work

THROUGHPUT, P50, P99, PICKLE_TIME = "throughput", "latency p50", "latency p99", "pickle time"
MEMORY, PICKLE_SIZE = "memory", "pickle size"
_UNITS = {P50: "ms", P99: "ms", PICKLE_TIME: "ms", MEMORY: "MiB", PICKLE_SIZE: "KiB"}
_PERCENTILE_CALLS = 100
_PAGE = 4096


@dataclass(frozen=True)
class Figure:
    """One quantity under one workload, such as the throughput of short prompts on 8 threads."""

    name: str
    work: Work

    @property
    def is_size(self) -> bool:
        return self.name in (MEMORY, PICKLE_SIZE)

    @property
    def label(self) -> str:
        """Its row in the gate's table, and its name in a waiver."""
        return self.name if self.is_size else str(self.work)

    @property
    def is_judged(self) -> bool:
        """A latency is judged only in a decoding loop, whose other work dilutes the throughput."""
        is_a_step = self.name == P50 and self.work.workers == 1 and self.work.is_loop
        return self.work.calls_subject and (is_a_step or self.name not in (P50, P99))

    def cost(self, ratio: float) -> float:
        """A ratio to the baseline, turned so that more is worse."""
        return 1 / ratio if self.name == THROUGHPUT else ratio


Figures = dict[Figure, list[float]]


def figures_of(log: Log, *, only_judged: bool = False) -> Figures:
    """The samples of each figure that has any. Leaving out those that are not judged is much quicker."""
    figures: Figures = {}
    for work, turns in log.turns.items():
        if work == PICKLE:
            figures[Figure(PICKLE_TIME, work)] = [1e3 * turn.seconds / turn.units for turn in turns]
        elif work not in YARDSTICKS:
            figures[Figure(THROUGHPUT, work)] = [turn.units / turn.seconds for turn in turns]
            if Figure(P50, work).is_judged or not only_judged:
                figures[Figure(P50, work)] = [1e3 * statistics.median(turn.latencies) for turn in turns]
            if not only_judged:
                figures[Figure(P99, work)] = [1e3 * each for each in _tails(turns)]
    figures[Figure(MEMORY, log.load)] = [max(each.memory, _PAGE) / 2**20 for each in log.sizes]
    figures[Figure(PICKLE_SIZE, log.load)] = [each.pickled / 2**10 for each in log.sizes if each.pickled]
    return {
        figure: samples
        for figure, samples in figures.items()
        if samples and (figure.name == THROUGHPUT or figure.work.calls_subject)
    }


def _tails(turns: Sequence[Turn]) -> Iterator[float]:
    """The 99th percentiles of latency. Turns are joined until they hold enough calls to have one."""
    latencies: list[float] = []
    for turn in turns:
        latencies += turn.latencies
        if len(latencies) >= _PERCENTILE_CALLS:
            yield statistics.quantiles(latencies, n=100, method="inclusive")[-1]
            latencies = []


def yardsticks_of(log: Log) -> list[float]:
    """The yardstick's calls a second, on one thread and on many. Empty if it was not timed."""
    timed = [log.turns[work] for work in YARDSTICKS if work in log.turns]
    return [round(statistics.median(t.units / t.seconds for t in turns), 1) for turns in timed]


def summary(samples: Sequence[float]) -> dict[str, Any]:
    return spread([float(f"{each:.6g}") for each in samples])


def entry_for(figure: Figure, samples: Sequence[float], device: str) -> dict[str, Any]:
    return {
        "name": figure.name,
        "workload": figure.work.name,
        "driver": figure.work.driver,
        "workers": figure.work.workers,
        "device": device,
        "unit": _UNITS.get(figure.name, "tokens/s" if figure.work.is_loop else "calls/s"),
        "better": "higher" if figure.name == THROUGHPUT else "lower",
        **summary(samples),
    }


def spread(samples: Sequence[float]) -> dict[str, Any]:
    """The median, and the quartiles between which half of the samples lie."""
    low, median, high = statistics.quantiles(samples, method="inclusive") if samples[1:] else [samples[0]] * 3
    return {"median": median, "low": low, "high": high, "samples": list(samples)}
