"""What `bench` and `gate` share: going through the subjects, storing each step, and printing."""

import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace

from tokstress._check import suite
from tokstress._check.agenda import Check
from tokstress._cli.options import status_of
from tokstress._data.report import Report
from tokstress._destinations import Destinations
from tokstress._gate.regressions import OURS
from tokstress._gate.sitting import Sitting
from tokstress._runner.server import Server
from tokstress._views import speed, terminal
from tokstress._views.progress import Progress

Steps = Callable[[Server, int, Sitting], Generator[Report, None, None]]
"""Given the number of a check, its report as it grows."""


def follow(checks: Sequence[Check], steps: Steps, outputs: Destinations) -> int:
    """Returns the exit status."""
    started, progress = time.monotonic(), Progress(sys.stderr)
    reports = [suite.draft(each).report() for each in checks]

    def store(*, last: bool = False) -> None:
        reports[:] = outputs.write(
            reports if outputs.stores_json or not last else suite.kept(checks, reports), last=last
        )

    try:
        with Server() as server:
            store()  # a stale green report must not outlive a run that fails to start
            for number, check in enumerate(checks):
                settings, now = check.settings, time.monotonic()
                if settings.budget is not None:
                    share = (started + settings.budget - now) / (len(checks) - number)
                    settings = replace(settings, budget=max(share, 1e-3))
                progress.show(f"loading {check.recipe}")
                told = _Told()
                with closing(
                    steps(server, number, Sitting(settings, progress.show, progress.tick, now))
                ) as each:
                    for reports[number] in each:
                        store(last=False)
                        progress.clear()
                        told.passes(reports[number])
                if not outputs.stores_json:
                    reports[:] = suite.kept(checks, reports)
                told.rest(reports[number])
    finally:
        progress.clear()
        store(last=True)
    if len(checks) > 1:
        print(terminal.overview(reports))
    return status_of(reports)


class _Told:
    """Prints passes as they come. The rest waits, because the baseline may yet change it."""

    def __init__(self) -> None:
        self._notes: Sequence[str] | None = None
        self._scenarios: set[str] = set()

    def passes(self, report: Report) -> None:
        if self._notes is None:
            self._notes = report.notes
            print(terminal.heading(report), flush=True)
        for result in report.results:
            if result.verdict == "pass" and result.scenario not in (*OURS, *self._scenarios):
                self._scenarios.add(result.scenario)
                print(terminal.step(report, result), flush=True)

    def rest(self, report: Report) -> None:
        left = [e for e in report.results if e.scenario not in self._scenarios and terminal.applies(e)]
        lines = [terminal.step(report, result) for result in left if result.scenario not in OURS]
        if table := speed.render(report):
            lines += [*[""] * bool(lines or self._scenarios), table, ""]
        lines += [terminal.step(report, result) for result in left if result.scenario in OURS]
        late = [note for note in report.notes if note not in (self._notes or ())]
        print("\n".join([*lines, terminal.ending(report, late)]), flush=True)
