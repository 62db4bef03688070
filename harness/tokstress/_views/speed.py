"""The figures of `bench` and `gate` as a table for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokstress._data.report import Report
from tokstress._data.workloads import Work
from tokstress._views.table import aligned
from tokstress._views.terminal import printable

_Entry = Mapping[str, Any]
_VERDICTS = {"fail": "FAIL", "inconclusive": "unsure", "pass": "pass", "advisory": "advisory"}
"""Worst first."""
_LATENCIES = ("latency p50", "latency p99")


def render(report: Report) -> str:
    """Empty if the report has no such figures."""
    entries = [each for each in report.measurements if "workload" in each and "samples" in each]
    rows: dict[str, list[_Entry]] = {}
    for entry in entries:
        label = str(Work(entry["workload"], entry["driver"], entry["workers"]))
        is_size = entry["name"] in ("memory", "pickle size")
        rows.setdefault(entry["name"] if is_size else label, []).append(entry)
    if not rows:
        return ""
    compared = any("ratio" in each for each in entries)
    header = ["workload", "candidate" if compared else "median", "", "p50 ms", "p99 ms"]
    header += ["baseline", "cost", "samples", "verdict"] if compared else ["samples"]
    cells = [header, *(_line(label, row, compared) for label, row in rows.items())]
    legend = "± is half the interquartile range."
    legend += " Cost is the candidate's time or size over the baseline's." * compared
    return printable("\n".join([*aligned(cells, left={0, 2, 8}), "", legend]))


def _line(label: str, row: Sequence[_Entry], compared: bool) -> list[str]:
    main, named = row[0], {each["name"]: each for each in row}
    latencies = [_number(named[name]["median"]) if name in named else "" for name in _LATENCIES]
    half = (main["high"] - main["low"]) / 2
    cells = [label, f"{_number(main['median'])} ±{half / main['median']:3.0%}", main["unit"], *latencies]
    samples = str(len(main["samples"]))
    if "ratio" not in main:
        return [*cells, "", "", samples, ""] if compared else [*cells, samples]
    ratio = main["ratio"]["median"]
    cost = 1 / ratio if main["better"] == "higher" else ratio
    verdict = next(
        word for name, word in _VERDICTS.items() if any(each.get("verdict") == name for each in row)
    )
    return [*cells, _number(main["baseline"]["median"]), f"{cost:.2f}x", samples, verdict]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
