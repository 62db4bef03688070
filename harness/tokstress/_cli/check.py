"""`tokstress check`."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing

from tokstress._check import suite
from tokstress._check.agenda import Check
from tokstress._cli.options import (
    STRATEGY_HELP,
    Commands,
    add_run_options,
    checks_from,
    outputs_from,
    status_of,
)
from tokstress._data.report import Report
from tokstress._runner.server import Server
from tokstress._views import terminal
from tokstress._views.progress import Progress


def register(commands: Commands) -> None:
    command = commands.add_parser("check", help="look for faults in a tokenizer, wrapper or logits processor")
    command.set_defaults(run=_check, takes_several=True)
    add_run_options(command, action="append", default=[], help=f"{STRATEGY_HELP}; repeatable (default: none)")
    command.add_argument("--shard", metavar="I/N", help="run one part of N; `tokstress report` merges them")


def _check(options: argparse.Namespace) -> int:
    checks = checks_from(options, options.target, options.shard)
    outputs = outputs_from(options)
    reports = [suite.draft(each).report() for each in checks]

    def store(*, last: bool = False) -> None:
        kept = reports if outputs.stores_json else suite.kept(checks, reports)
        reports[:] = outputs.write(kept, last=last)

    commentary = _Commentary(checks)
    try:
        with Server() as server, closing(suite.reports_of(server, checks, commentary.progress.tick)) as steps:
            store()  # a stale green report must not outlive a run that fails to start
            for number, report in steps:
                reports[number] = report
                store()
                commentary.tell(number, reports[number])
    finally:
        commentary.progress.clear()
        store(last=True)
        commentary.end()
    if len(checks) > 1 or not checks[0].ids:
        print(terminal.overview(reports))
    return status_of(reports)


class _Commentary:
    """Prints what is new in each report as it grows."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.progress = Progress(sys.stderr)
        self._checks = checks
        self._open: Report | None = None
        self._notes: Sequence[str] = ()
        self._await(0)

    def _await(self, start: int) -> None:
        if check := next((each for each in self._checks[start:] if each.ids), None):
            self.progress.show(f"loading {check.recipe}")

    def tell(self, number: int, report: Report) -> None:
        self.progress.clear()
        if self._open is None:
            self._notes = report.notes
            print(terminal.heading(report), flush=True)
        for result in report.results[0 if self._open is None else len(self._open.results) :]:
            if terminal.applies(result):
                print(terminal.step(report, result), flush=True)
        self._open, ids, done = report, self._checks[number].ids, len(report.results)
        if report.complete:
            self.end()
            self._await(number + 1)
        else:
            self.progress.show(f"[{done + 1}/{len(ids)}] {ids[done]}")

    def end(self) -> None:
        report, self._open = self._open, None
        if report is not None:
            late = [note for note in report.notes if note not in self._notes]
            print(terminal.ending(report, late) + "\n" * (len(self._checks) > 1), flush=True)
