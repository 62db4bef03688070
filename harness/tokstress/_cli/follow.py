"""This loop stores each report as it grows, and prints what is new. `check`, `bench` and `gate` share it."""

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
    """Run the checks, store and print their reports, and return the exit status.

    With `revised`, results are printed only at the end, because a baseline may still change them. `spare`
    names the input files that no output may overwrite.
    """
    outputs, progress = outputs_from(options, spare=spare), Progress()
    reports = [loop.draft(each).report() for each in checks]
    printer = _ReportPrinter(options.verbose, gap=len(checks) > 1)

    def store(*, last: bool = False) -> None:
        reports[:] = outputs.write(reports if outputs.stores_json else loop.kept(checks, reports), last=last)

    started = time.monotonic()
    try:
        with Server() as server:
            store()  # A passing report from an earlier run must not outlive a run that fails to start.
            for number, check in loop.shares(server, checks, started):
                progress.show(f"loading {check.recipe}")
                with closing(steps(server, check, progress)) as growing:
                    for report in growing:
                        reports[number] = report
                        store()
                        progress.clear()
                        printer.print_new(reports[number], wait=revised)
                        if (done := len(reports[number].results)) < len(check.ids):
                            progress.show(f"[{done + 1}/{len(check.ids)}] {check.ids[done]}")
                printer.finish()
    finally:
        progress.clear()
        store(last=True)
        printer.finish()
    if len(checks) > 1 or not checks[0].ids:
        say(summary.overview(reports))
    return status_of(reports)


class _ReportPrinter:
    """A printer for a report that is still growing, which remembers how much it has printed."""

    def __init__(self, verbose: bool, *, gap: bool) -> None:
        self._verbose = verbose
        self._gap = "\n" if gap else ""
        self._report: Report | None = None
        self._notes: Sequence[str] = ()
        self._results = 0

    def print_new(self, report: Report, *, wait: bool) -> None:
        """Print the heading of a new report and, unless `wait` is set, any results not yet printed."""
        if self._report is None:
            self._notes, self._results = report.notes, 0
            say(terminal.heading(report, report.notes))
        self._report = report
        if not wait:
            for step in terminal.steps(report, report.results[self._results :], verbose=self._verbose):
                say(step)
            self._results = len(report.results)

    def finish(self) -> None:
        """Print the rest of the current report, if there is one, and its summary."""
        report = self._report
        if report is None:
            return
        self.print_new(report, wait=False)
        self._report = None
        new_notes = [note for note in report.notes if note not in self._notes]
        say(summary.ending(report, new_notes, verbose=self._verbose) + self._gap)
