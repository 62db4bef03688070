"""What `compare` prints: the figures, the ranking, and the code to paste."""

import shlex
from collections.abc import Iterator

from tokstress._core.report import Report
from tokstress._core.subject import STRATEGIES
from tokstress._views import figures, tabulation, terminal
from tokstress._views.figures import Strategy

_WORKLOADS = """\
Interleaved rounds on {} CPUs. A number of tokens is one prompt, again and again. A very long prompt never
comes twice, and each call of a growing chat adds one turn to the last."""


def of_strategies(report: Report) -> str:
    """Empty if the report is no comparison."""
    measured = figures.read(report)
    if any(each.get("name") == "strategy" for each in measured.others):  # a row that could not be read
        raise ValueError("a strategy's figures are not whole")
    if not (rows := measured.strategies):
        return ""
    parts = [
        [f"Strategies on {report.subject}"],
        [
            *terminal.table(tabulation.speed(measured, narrow=True)),
            _WORKLOADS.format(report.environment.get("cpus")),
        ],
        terminal.table(tabulation.strategies(measured, why=False)),
        [line for row in rows for line in _remarks(row, report)],
        _recommendation(rows[0]),
    ]
    return terminal.printable("\n\n".join("\n".join(part) for part in parts if part))


def _remarks(row: Strategy, report: Report) -> Iterator[str]:
    yield from (f"{row.strategy}: {note}" for note in row.notes)
    if not row.rank:
        yield f"{row.strategy} is not ranked. {row.reason or 'No scenario applied to it.'}"
    if row.report:
        trust = ["--trust-remote-code"] if report.subject.trust_remote_code else []
        yield "  Replay: " + shlex.join(["tokstress", "replay", row.report, *trust])


def _recommendation(best: Strategy) -> list[str]:
    name = best.strategy
    if not best.rank:
        return ["No recommendation: no strategy earned a pass."]
    if name == "none":
        return ["Recommended: none. It is safe to share as it is."]
    if name == "protect":
        code = ["from tokstress.wrappers import protect", "protect()"]
    elif name in STRATEGIES:
        code = [
            "from tokstress.wrappers import make_thread_safe",
            f'tok = make_thread_safe(tok, strategy="{name}")',
        ]
    else:
        home, _, function = name.rpartition(":")
        module = home.removesuffix(".py").rpartition("/")[2]
        code = [f"from {module} import {function.partition('.')[0]}", f"tok = {function}(tok)"]
    return [f"Recommended: {name}", "", *(f"    {line}" for line in code)]
