"""Decides when each scenario runs, and which scenarios run in parallel.

Scenarios run in parallel for as long as all pass. Under a budget, the likeliest to fail run first.

Only a pass or a skip is kept from a parallel run. A scenario with any other result runs again alone, so the
findings are those of `--jobs 1`. One fault often fails several scenarios, so the next ones also run alone,
until one passes.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace

from tokstress._core.settings import Settings
from tokstress._plans.plan import Plan
from tokstress._processes.lab import Lab
from tokstress._run.discovery import Scenario
from tokstress._run.reports.plans import SIDE_BY_SIDE
from tokstress._run.session import Session, Tried
from tokstress._run.subject import Subject

_LIKELIEST = (
    *("api.agreement", "stress.threads", "stress.sequence", "fork.after-use", "pickle.deepcopy"),
    *("race.discovered", "api.changes", "parity.histories", "pickle.protocols"),
)
"""The scenarios to run first under a budget, after the kind's own. Each covers a common fault broadly."""
_WIND_DOWN = 0.9
"""Optional work stops at this fraction of its time, so that the last round can finish and be judged."""
_WORTH_AGAIN = 3
"""A scenario that passed runs again, to go deeper, if it has this many times as long as it took."""
_CHEAP_FAULTS = ("wrong-result", "exception", "unpicklable", "drift")
"""The kinds of fault that are cheap to find twice. After any other, such as a hang, scenarios run alone."""
_TICK = 0.05
_MOST_JOBS = 8
"""The most scenarios that run in parallel by default. One process judges them all, so more would wait."""


class _GivenUp(BaseException):
    """Abandons a parallel attempt.

    It is not an `Exception`, since a session would turn that into a verdict.
    """


def share_end(end: float, scenarios_left: int) -> float:
    """Return the time at which the next scenario's optional work must stop."""
    now = time.monotonic()
    return now + _WIND_DOWN * (end - now) / scenarios_left


def usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Order:
    """Runs a check's scenarios, choosing their order and which of them run in parallel."""

    def __init__(self, lab: Lab, session: Session, settings: Settings, tick: Callable[[], None]) -> None:
        self._lab, self._session, self._tick = lab, session, tick
        self._jobs = settings.jobs or min(usable_cores() or 1, _MOST_JOBS)
        self._soaks = settings.soak and lab.end < math.inf
        self._tried: dict[str, Tried] = {}
        self._no_findings_yet = self._last_one_passed = True
        self._solitary: set[str] = set()
        """The ids of the scenarios that have a plan which must run alone."""

    def tried(self, scenarios: Sequence[Scenario]) -> Generator[Tried, None, None]:
        """Run the scenarios, and yield their results in the order given."""
        left = deque(scenarios)
        if self._lab.end < math.inf and len(scenarios) > 1:
            # Do the work that every verdict needs before any optional work.
            likeliest = (*self._session.first_scenarios, *_LIKELIEST)
            first = [each for name in likeliest for each in scenarios if each.id == name]
            for some in (first, [each for each in scenarios if each not in first]):
                for _ in self._side_by_side(some):
                    pass
                for each in some:
                    if (
                        self._no_findings_yet
                        and each.id not in self._tried
                        and time.monotonic() < self._lab.end
                    ):
                        self._alone(each, self._no_optional_work)
        else:
            yield from self._in_order(left)
        for done, each in enumerate(left):
            until = share_end(self._lab.end, len(left) - done) if self._soaks else math.inf
            known = self._tried.get(each.id)
            if known is None:
                known = self._alone(
                    each, until if self._no_findings_yet or not self._soaks else self._no_optional_work
                )
            elif (
                self._soaks
                and self._no_findings_yet
                and until - time.monotonic() > _WORTH_AGAIN * known.result.seconds
            ):
                deeper = self._alone(each, until)
                known = known if deeper.result.code == "out-of-budget" else deeper
            yield known

    def _in_order(self, left: deque[Scenario]) -> Generator[Tried, None, None]:
        """Run scenarios and yield their results, removing each from `left`.

        A single remaining scenario is left to the caller, which may give it a budget to use.
        """
        while len(left) > 1:
            untried = [each for each in left if each.id not in self._tried and each.id not in self._solitary]
            with closing(self._side_by_side(untried)) as endings:
                for _ in endings:
                    while left and left[0].id in self._tried:
                        yield self._tried.pop(left.popleft().id)
            if left:
                each = left.popleft()
                yield self._tried.get(each.id) or self._alone(each, math.inf)

    @property
    def _no_optional_work(self) -> float:
        """The deadline to give a scenario so that it does only the work that its verdict needs."""
        return time.monotonic() if self._soaks else math.inf

    def _alone(self, scenario: Scenario, until: float) -> Tried:
        self._tried[scenario.id] = tried = self._session.try_out(scenario, until)
        self._no_findings_yet &= not tried.result.findings
        if tried.result.verdict != "skipped":
            self._last_one_passed = tried.result.verdict == "pass"
        if any(each.kind not in _CHEAP_FAULTS for each in tried.result.findings):
            self._jobs = 1
        return tried

    def _side_by_side(self, scenarios: Sequence[Scenario]) -> Generator[None, None, None]:
        """Run the scenarios in parallel if that is safe, and yield each time that one ends."""
        is_going_well = self._last_one_passed and (self._no_findings_yet or self._lab.end == math.inf)
        if min(self._jobs, len(scenarios)) < 2 or not (is_going_well and self._session.may_run_side_by_side):
            return
        stop, doubtful = threading.Event(), list[Scenario]()
        with ThreadPoolExecutor(self._jobs, "tokstress scenario") as threads:
            try:
                running: set[Future[None]] = {threads.submit(self._try, e, stop, doubtful) for e in scenarios}
                while running:
                    ended, running = wait(running, _TICK, FIRST_COMPLETED)
                    self._tick()
                    yield from (each.result() for each in ended)
            finally:
                stop.set()
        if doubtful:
            self._session.forget_faults()
            # If it finds nothing alone, running in parallel may have been to blame.
            if not self._alone(doubtful[0], self._no_optional_work).result.findings:
                self._jobs = 1

    def _try(self, scenario: Scenario, stop: threading.Event, doubtful: list[Scenario]) -> None:
        def go_on() -> None:
            if stop.is_set():
                raise _GivenUp

        def plans(subject: Subject) -> Iterator[Plan]:
            for plan in scenario.plans(subject):
                if type(plan) not in SIDE_BY_SIDE:
                    self._solitary.add(scenario.id)
                    raise _GivenUp
                yield plan

        with suppress(_GivenUp), self._lab.lane(go_on):
            go_on()
            tried = self._session.try_out(replace(scenario, plans=plans), self._no_optional_work)
            if tried.result.verdict in ("pass", "skipped") and not (
                tried.result.waived or self._lab.touches_files
            ):
                self._tried[scenario.id] = tried
            else:
                doubtful.append(scenario)
                stop.set()
