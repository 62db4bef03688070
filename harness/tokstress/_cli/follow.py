"""What `check`, `bench` and `gate` share: storing each report as it grows, and printing what is new in it."""

import argparse
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from tokstress._cli.console import Progress, say
from tokstress._cli.options import outputs_from, status_of
from tokstress._core.report import Report
from tokstress._processes.server import Server
from tokstress._run import loop
from tokstress._run.agenda import Check
from tokstress._views import summary, terminal

Steps = Callable[[Server, Check, Progress], Generator[Report, None, None]]


def follow(
    options: argparse.Namespace,
    checks: Sequence[Check],
    steps: Steps,
    *,
    spare: Sequence[str] = (),
    revised: bool = False,
) -> int:
    """Returns the exit status. Results that may yet be `revised`, as by a baseline, are told at the end."""
    outputs, progress = outputs_from(options, spare=spare), Progress()
    reports = [loop.draft(each).report() for each in checks]
    told = _Told(options.verbose, gap=len(checks) > 1)

    def store(*, last: bool = False) -> None:
        reports[:] = outputs.write(reports if outputs.stores_json else loop.kept(checks, reports), last=last)

    started = time.monotonic()
    try:
        with Server() as server:
            store()  # a stale green report must not outlive a run that fails to start
            for number, check in loop.shares(server, checks, started):
                progress.show(f"loading {check.recipe}")
                with closing(steps(server, check, progress)) as growing:
                    for reports[number] in growing:
                        store()
                        progress.clear()
                        told.more(reports[number], wait=revised)
                        if (done := len(reports[number].results)) < len(check.ids):
                            progress.show(f"[{done + 1}/{len(check.ids)}] {check.ids[done]}")
                told.end()
    finally:
        progress.clear()
        store(last=True)
        told.end()
    if len(checks) > 1 or not checks[0].ids:
        say(summary.overview(reports))
    return status_of(reports)


class _Told:
    """How much of the report under way has been printed."""

    def __init__(self, verbose: bool, *, gap: bool) -> None:
        self._verbose, self._gap = verbose, "\n" * gap
        self._report: Report | None = None
        self._notes: Sequence[str] = ()
        self._results = 0

    def more(self, report: Report, *, wait: bool) -> None:
        if self._report is None:
            self._notes, self._results = report.notes, 0
            say(terminal.heading(report, report.notes))
        self._report = report
        if not wait:
            for step in terminal.steps(report, report.results[self._results :], verbose=self._verbose):
                say(step)
            self._results = len(report.results)

    def end(self) -> None:
        if (report := self._report) is not None:
            self.more(report, wait=False)
            self._report, late = None, [note for note in report.notes if note not in self._notes]
            say(summary.ending(report, late, verbose=self._verbose) + self._gap)
