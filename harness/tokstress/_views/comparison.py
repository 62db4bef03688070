"""A comparison of strategies as one table, and a recommendation."""

import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from tokstress._core.report import Report
from tokstress._core.subject import STRATEGIES
from tokstress._views.terminal import printable

_Row = Mapping[str, Any]


def of_strategies(report: Report) -> str:
    rows = report.measurements
    baseline = next(row["relative_to"] for row in rows if "relative_to" in row)
    rounds = max(len(w["calls_per_second"]["samples"]) for row in rows for w in row.get("workloads", ()))
    header = ["strategy", "verdict", "start-up", "memory", "workload", "threads", "calls/s", f"vs {baseline}"]
    cells = [[*header, "p50 ms", "p99 ms"], *(line for row in rows for line in _lines(row))]
    table = aligned(cells, left={0, 1, 4})
    legend = [
        f"Medians of {rounds} interleaved rounds on {report.environment.get('cpus')} CPUs; ± is half the "
        "interquartile range.",
        "Start-up and memory are for wrapping and a first burst from 8 threads. * is through a processor.",
        "A number of tokens is one prompt, again and again. A very long prompt never comes twice, and each",
        "call of a growing chat adds one turn to the last.",
    ]
    remarks = [line for row in rows for line in _remarks(row, report)]
    parts = [[f"Strategies on {report.subject}"], table, legend, remarks, _recommendation(rows[0])]
    return printable("\n\n".join("\n".join(part) for part in parts if part))


def aligned(cells: Sequence[Sequence[str]], left: Container[int]) -> list[str]:
    """Rows as lines. Columns whose numbers are not in `left` stand to the right."""
    widths = [max(len(line[column]) for line in cells) for column in range(len(cells[0]))]
    return [
        "  ".join(
            cell.ljust(width) if column in left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in cells
    ]


def _figure(spread: _Row | None, form: str, scale: float = 1.0, unit: str = "") -> str:
    if spread is None:
        return ""
    half = (spread["high"] - spread["low"]) / 2
    return f"{spread['median'] * scale:{form}} ±{half * scale:{form}}{unit}"


def _lines(row: _Row) -> Iterator[list[str]]:
    name = f"{row['rank']}. {row['strategy']}" if row["rank"] else f"-  {row['strategy']}"
    lead = [
        name,
        row["verdict"] if row["rank"] else row["verdict"].upper(),
        _figure(row.get("start_up_seconds"), ",.0f", 1e3, " ms"),
        _figure(row.get("memory_bytes"), ",.0f", 2**-20, " MiB"),
    ]
    if "workloads" not in row:
        yield [*lead, *[""] * 6]
    for each in row.get("workloads", ()):
        yield [
            *lead,
            f"{each['tokens']:,} tokens{'*' * each['through_processor']}" if each["tokens"] else each["name"],
            str(each["threads"]),
            _figure(each["calls_per_second"], ",.0f"),
            _figure(each["ratio"], ".2f"),
            *(f"{each[percentile] * 1e3:.2f}" for percentile in ("p50_seconds", "p99_seconds")),
        ]
        lead = [""] * len(lead)


def _remarks(row: _Row, report: Report) -> Iterator[str]:
    yield from (f"{row['strategy']}: {note}" for note in row["notes"])
    if not row["rank"]:
        yield f"{row['strategy']} is not ranked. {row['reason'] or 'No scenario applied to it.'}"
    if row["report"]:
        trust = ["--trust-remote-code"] * report.subject.trust_remote_code
        yield "  Replay: " + shlex.join(["tokstress", "replay", row["report"], *trust])


def _recommendation(best: _Row) -> list[str]:
    name = best["strategy"]
    if not best["rank"]:
        return ["No recommendation: no strategy earned a pass."]
    if name == "none":
        return ["Recommended: none. It is safe to share as it is."]
    if name in STRATEGIES:
        code = [
            "from tokstress.wrappers import make_thread_safe",
            f'tok = make_thread_safe(tok, strategy="{name}")',
        ]
    else:
        home, _, function = name.rpartition(":")
        module = home.removesuffix(".py").rpartition("/")[2]
        code = [f"from {module} import {function.partition('.')[0]}", f"tok = {function}(tok)"]
    return [f"Recommended: {name}", "", *(f"    {line}" for line in code)]
