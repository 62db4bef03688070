"""When each scenario runs: side by side for as long as all pass, and under a budget the likeliest first.

Only a pass or a skip is kept from a run beside other work. Anything else runs again alone, so the findings
are those of `--jobs 1`. Faults come in runs, so the next scenarios run alone too, until one passes.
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
"""One or two broad scenarios for each common fault. Each kind of subject puts its own before these."""
_WIND_DOWN = 0.9
"""Optional work stops at this part of its share, leaving time to finish a round and judge it."""
_WORTH_AGAIN = 3
"""A scenario that has passed runs again, to go deeper, if its share is this many times what it took."""
_QUICK = ("wrong-result", "exception", "unpicklable", "drift")
"""Faults that cost little to meet twice. After any other, such as a hang, all run alone."""
_TICK = 0.05
_MOST_JOBS = 8
"""By default. One process judges for all, and more would wait for it."""


class _GivenUp(BaseException):
    """No `Exception`, which a session would make a verdict of."""


def share_end(end: float, scenarios_left: int) -> float:
    """When the next scenario's optional work must stop."""
    now = time.monotonic()
    return now + _WIND_DOWN * (end - now) / scenarios_left


def usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Order:
    def __init__(self, lab: Lab, session: Session, settings: Settings, tick: Callable[[], None]) -> None:
        self._lab, self._session, self._tick = lab, session, tick
        self._jobs = settings.jobs or min(usable_cores() or 1, _MOST_JOBS)
        self._soaks = settings.soak and lab.end < math.inf
        self._tried: dict[str, Tried] = {}
        self._all_well = self._is_passing = True
        self._solitary: set[str] = set()
        """The scenarios that have a plan which must run alone."""

    def tried(self, scenarios: Sequence[Scenario]) -> Generator[Tried, None, None]:
        """In the order given."""
        left = deque(scenarios)
        if self._lab.end < math.inf and len(scenarios) > 1:
            # The work that a verdict needs comes before any that a budget buys.
            likeliest = (*self._session.first_scenarios, *_LIKELIEST)
            first = [each for name in likeliest for each in scenarios if each.id == name]
            for some in (first, [each for each in scenarios if each not in first]):
                deque(self._side_by_side(some), maxlen=0)
                for each in some:
                    if self._all_well and each.id not in self._tried and time.monotonic() < self._lab.end:
                        self._alone(each, self._at_once)
        else:
            yield from self._in_order(left)
        for done, each in enumerate(left):
            until = share_end(self._lab.end, len(left) - done) if self._soaks else math.inf
            known = self._tried.get(each.id)
            if known is None:
                known = self._alone(each, until if self._all_well or not self._soaks else self._at_once)
            elif (
                self._soaks
                and self._all_well
                and until - time.monotonic() > _WORTH_AGAIN * known.result.seconds
            ):
                deeper = self._alone(each, until)
                known = known if deeper.result.code == "out-of-budget" else deeper
            yield known

    def _in_order(self, left: deque[Scenario]) -> Generator[Tried, None, None]:
        """Takes each from `left` as it yields it. It leaves a lone one, which may have a budget to use."""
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
    def _at_once(self) -> float:
        return time.monotonic() if self._soaks else math.inf

    def _alone(self, scenario: Scenario, until: float) -> Tried:
        self._tried[scenario.id] = tried = self._session.try_out(scenario, until)
        self._all_well &= not tried.result.findings
        if tried.result.verdict != "skipped":
            self._is_passing = tried.result.verdict == "pass"
        if any(each.kind not in _QUICK for each in tried.result.findings):
            self._jobs = 1
        return tried

    def _side_by_side(self, scenarios: Sequence[Scenario]) -> Generator[None, None, None]:
        """Yields whenever one has ended."""
        is_calm = self._is_passing and (self._all_well or self._lab.end == math.inf)
        if min(self._jobs, len(scenarios)) < 2 or not (is_calm and self._session.may_run_side_by_side):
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
            if not self._alone(doubtful[0], self._at_once).result.findings:  # other work may be to blame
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
            tried = self._session.try_out(replace(scenario, plans=plans), self._at_once)
            if tried.result.verdict in ("pass", "skipped") and not (
                tried.result.waived or self._lab.touches_files
            ):
                self._tried[scenario.id] = tried
            else:
                doubtful.append(scenario)
                stop.set()
