"""The figures of `bench` and `gate` as a table for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokstress._core.report import Report
from tokstress._views.comparison import aligned
from tokstress._views.terminal import printable

if TYPE_CHECKING:
    from tokstress._views.figures import Figure

_MARKS = ("fail", "inconclusive", "stopped", "waived", "pass", "advisory")
"""Worst first."""
_WORDS = {"fail": "FAIL", "inconclusive": "unsure"}
_LATENCIES = ("latency p50", "latency p99")


def of_figures(report: Report) -> str:
    """Empty if the report has no such figures."""
    from tokstress._views import figures  # it loads pydantic, which would slow every command's start

    shown = [each for each in figures.read(report).figures if not each.strategy]
    rows: dict[str, list[Figure]] = {}
    for each in shown:
        label = each.workload + f", {each.crew}" * (each.workers != 1)
        rows.setdefault(each.name if each.name in ("memory", "pickle size") else label, []).append(each)
    if not rows:
        return ""
    compared = any(each.ratio for each in shown)
    header = ["workload", "candidate" if compared else "median", "", "p50 ms", "p99 ms"]
    header += ["baseline", "cost", "limit", "at most", "samples", "verdict"] if compared else ["samples"]
    cells = [header, *(_line(label, row, compared) for label, row in rows.items())]
    legend = ["± is half the interquartile range.", *[figures.COST] * compared]
    return printable("\n".join([*aligned(cells, left={0, 2, 10}), "", *legend, *figures.legend(shown)]))


def _line(label: str, row: Sequence["Figure"], compared: bool) -> list[str]:
    main, named = row[0], {each.name: each for each in row}
    latencies = [_number(named[name].median) if name in named else "" for name in _LATENCIES]
    half = (main.high - main.low) / 2
    cells = [label, f"{_number(main.median)} ±{half / main.median:3.0%}", main.unit, *latencies]
    samples = str(len(main.samples))
    if not (main.cost and main.baseline):
        return [*cells, *[""] * 4, samples, ""] if compared else [*cells, samples]
    costs = [
        "" if each is None else f"{each:.2f}x" for each in (main.cost.median, main.limit, main.ruled_out)
    ]
    mark = next((mark for mark in _MARKS if any(each.mark == mark for each in row)), "")
    return [*cells, _number(main.baseline.median), *costs, samples, _WORDS.get(mark, mark)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
