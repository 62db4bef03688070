"""The figures of `bench`, `gate` and `compare` for a terminal, with a line for each workload."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tokstress._core.report import Report
from tokstress._core.subject import STRATEGIES
from tokstress._core.wording import aligned
from tokstress._views.terminal import printable

if TYPE_CHECKING:  # it loads pydantic, which would slow every command's start
    from tokstress._views.figures import Figure, Strategy

_MARKS = ("fail", "inconclusive", "stopped", "waived", "pass", "advisory")
"""Worst first."""
_WORDS = {"fail": "FAIL", "inconclusive": "unsure"}
_LATENCIES = ("latency p50", "latency p99")
_OF_STRATEGIES = """\
Medians of {} interleaved rounds on {} CPUs; ± is half the interquartile range.
Start-up and memory are for wrapping and a first burst from 8 threads. * is through a processor.
A number of tokens is one prompt, again and again. A very long prompt never comes twice, and each
call of a growing chat adds one turn to the last."""


def of_figures(report: Report) -> str:
    """Empty if the report has no such figures."""
    from tokstress._views import figures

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
    return printable("\n".join([*aligned(cells, {1, *range(3, 10)}), "", *legend, *figures.legend(shown)]))


def _line(label: str, row: Sequence["Figure"], compared: bool) -> list[str]:
    main, named = row[0], {each.name: each for each in row}
    latencies = [_number(named[name].median) if name in named else "" for name in _LATENCIES]
    half = (main.high - main.low) / 2 / (main.median or 1)
    cells = [label, f"{_number(main.median)} ±{half:3.0%}", main.unit, *latencies]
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


def of_strategies(report: Report) -> str:
    """Empty if the report is no comparison."""
    from tokstress._views import figures

    measured = figures.read(report)
    if any(each.get("name") == "strategy" for each in measured.others):  # the ranking would lack it
        raise ValueError("a strategy's figures are not whole")
    if not (rows := measured.strategies):
        return ""
    against = next((row.relative_to for row in rows if row.relative_to), "the first")
    rounds = max((len(each.calls_per_second.samples) for row in rows for each in row.workloads), default=0)
    header = ["strategy", "verdict", "start-up", "memory", "workload", "threads", "calls/s", f"vs {against}"]
    cells = [[*header, "p50 ms", "p99 ms"], *(line for row in rows for line in _lines(row))]
    parts = [
        [f"Strategies on {report.subject}"],
        aligned(cells, {2, 3, *range(5, 10)}),
        [_OF_STRATEGIES.format(rounds, report.environment.get("cpus"))],
        [line for row in rows for line in _remarks(row, report)],
        _recommendation(rows[0]),
    ]
    return printable("\n\n".join("\n".join(part) for part in parts if part))


def _lines(row: "Strategy") -> Iterator[list[str]]:
    from tokstress._views.figures import amount

    named = (
        [f"{row.rank}. {row.strategy}", row.verdict]
        if row.rank
        else [f"-  {row.strategy}", row.verdict.upper()]
    )
    lead = [*named, amount(row.start_up_seconds, "s"), amount(row.memory_bytes, "bytes")]
    if not row.workloads:
        yield [*lead, *[""] * 6]
    for each in row.workloads:
        yield [
            *lead,
            f"{each.tokens:,} tokens{'*' * each.through_processor}" if each.tokens else each.name,
            str(each.threads),
            amount(each.calls_per_second, "calls/s").removesuffix(" calls/s"),
            amount(each.ratio, ""),
            *(f"{seconds * 1e3:.2f}" for seconds in (each.p50_seconds, each.p99_seconds)),
        ]
        lead = [""] * len(lead)


def _remarks(row: "Strategy", report: Report) -> Iterator[str]:
    yield from (f"{row.strategy}: {note}" for note in row.notes)
    if not row.rank:
        yield f"{row.strategy} is not ranked. {row.reason or 'No scenario applied to it.'}"
    if row.report:
        trust = ["--trust-remote-code"] * report.subject.trust_remote_code
        yield "  Replay: " + shlex.join(["tokstress", "replay", row.report, *trust])


def _recommendation(best: "Strategy") -> list[str]:
    name = best.strategy
    if not best.rank:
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
