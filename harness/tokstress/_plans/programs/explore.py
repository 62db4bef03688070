"""`Explore`: requests must get what they get alone, whether they are repeated, overlapped or cut short."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Literal, get_args

from tokstress._core.calls import Call, is_change
from tokstress._core.errors import Absent, require_one_of
from tokstress._core.history import Breakdown
from tokstress._core.programs import LOOP, Program, Run
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._plans.programs import diagnosis, jobs, search
from tokstress._plans.programs.scheduled import Scheduled
from tokstress._plans.programs.search import STREAMS, Candidate
from tokstress._plans.programs.trials import Trials, Tried
from tokstress._plans.references import References
from tokstress._processes.lab import emitting

How = Literal["repeated", "overlapped", "cut-short"]

_MOST_WAYS = 5
"""Calls of one function that are overlapped: one for each way through the subject."""
_MOST_PRIMERS = 3
_FRESH_SECONDS, _FORK = 2.5, 0.015
"""Of CPU and sleep, for the programs that each get a fresh subject; and what forking one takes."""
_FEWEST = 16
"""Programs, however costly they are."""
_ROW_SECONDS = 2.0
"""For the programs that share one subject."""
_DIRECTED, _RANDOM = 600, 300
_DRAINS = 72
"""More than any pool has replicas, so that one that loses them runs dry."""


@dataclass(frozen=True)
class Explore(Plan):
    """Search for a program of these calls that goes wrong. Each function's plainest calls come first.

    - `repeated`: they follow one another, those that raise included
    - `overlapped`: one stops at a line, a yield, an await or a job, while others run; timed waits run out
    - `cut-short`: one is cancelled, closed or interrupted

    Coroutines share one event loop, generators share one thread, and any other call has a thread of its own.
    """

    calls: tuple[Call, ...]
    how: How
    seed: int = 0

    def __post_init__(self) -> None:
        require_one_of("how", self.how, get_args(How))

    def run(self, attempt: Attempt) -> None:
        if not all(map(is_change, calls := attempt.offered(self.calls))):
            _Exploration(attempt, calls, self.seed).run(self.how)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some(self.calls)


def at_another_stop(references: References, plan: Scheduled) -> Finding | None:
    """An edit may only have moved the stop, and that must not read as a cure."""
    if not (actions := {turn.action for each in plan.programs for turn in each.schedule}):
        return None
    how: How = "cut-short" if actions & {"cancel", "interrupt"} else "overlapped"
    Explore(tuple(dict.fromkeys(plan.calls)), how).run(attempt := Attempt(references))
    return next(iter(attempt.findings.values()), None)


def _candidate(references: References, call: Call) -> Candidate:
    method, alone = references.profile.methods[call.method], references.solo(call, traced=True)
    thread = LOOP if method.is_coroutine else STREAMS if method.is_generator else ""
    return Candidate(call, thread, alone.outcome, alone.asleep, bool(references.trace(call).writes))


def _in_turns(*lists: Sequence[Program]) -> list[Program]:
    return [each for each in chain.from_iterable(zip_longest(*lists)) if each]


class _Exploration:
    def __init__(self, attempt: Attempt, calls: Sequence[Call], seed: int) -> None:
        self._attempt, self._references, self._seed = attempt, attempt.references, seed
        everyone = [_candidate(self._references, each) for each in calls]
        self._requests = [each for each in everyone if not is_change(each.call)]
        self._changes = [each for each in everyone if is_change(each.call)]
        self._trials = Trials(self._references, calls)
        self._timed: dict[Program, Run] = {}
        """The runs in which somebody waited with a timeout."""

    def run(self, how: How) -> None:
        if how == "repeated":
            self._apart(search.repeated(self._requests, self._changes, self._seed))
        elif how == "overlapped":
            self._overlap()
        else:
            self._cut_short()

    def _overlap(self) -> None:
        cast = self._surveyed(self._requests)
        directed = search.one_switch(cast, cast)
        at_random = search.random_switches(cast, self._seed, _RANDOM)
        self._attempt.concurrent = True
        # A fresh subject has its caches to fill and its parts to build; a used one is far cheaper to try.
        self._in_a_row(_in_turns(directed[:_DIRECTED:2], directed[1:_DIRECTED:2], at_random))
        self._apart(_in_turns(directed[::2], directed[1::2], at_random[::-1]))
        self._apart(search.timed_out(self._timed), share=0.4)
        if self._changes and not self._attempt.findings:
            changes = self._surveyed(self._changes)
            probes = list({each.call.method: each for each in reversed(cast)}.values())
            cold = _in_turns(
                search.one_switch(cast, changes),
                search.one_switch(changes, cast),
                search.one_switch(changes, changes, probes),
            )
            # A change is made once, and afterwards only requests are.
            cold = [replace(e, after=tuple(a for a in e.after if not is_change(a.call))) for e in cold]
            self._apart(_in_turns(cold, [replace(each, before=each.after) for each in cold]))

    def _cut_short(self) -> None:
        cast = self._surveyed(self._requests)
        directed = search.cut_short(cast, interrupts=bool(self._references.profile.holds))
        if not directed:
            self._attempt.skip(
                Absent("it has no task to cancel, no stream to close and no tokenizer to interrupt")
            )
            return
        can_cancel = [each for each in cast if each.thread]
        at_random = search.random_switches(cast, self._seed, _RANDOM * bool(can_cancel), cancels=True)
        self._apart(directed, share=0.5)
        drains = directed * math.ceil(_DRAINS / len(directed))
        self._in_a_row(_in_turns(drains[:_DIRECTED], at_random))

    def _surveyed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Each function's two plainest calls, one for each other way through the subject, and its longest."""
        chosen: list[Candidate] = []
        for method in dict.fromkeys(each.call.method for each in candidates):
            own = [each for each in candidates if each.call.method == method]
            ways = {self._way(each): each for each in reversed(own)}
            longest = max(own, key=lambda each: 0 if each.outcome.raised else len(each.call.key))
            calls = [*own[:2], *[each for each in own if each in ways.values()][:_MOST_WAYS], longest]
            chosen += {each.call: each for each in calls}.values()
        writers = {self._written(each): each for each in reversed(chosen) if each.writes}
        primers = [each.actor("A") for each in writers.values() if not is_change(each.call)][:_MOST_PRIMERS]
        tasks = [(each.actor("A"), primers, self._trials.pace) for each in chosen]
        surveys = [items[-1] for items in self._attempt.lab.run_parallel(emitting(jobs.survey), tasks)]
        # One that breaks down after a primer is a fault of repeated calls, which has a search of its own.
        return [
            replace(each, survey=survey, asleep=survey.asleep)
            for each, survey in zip(chosen, surveys, strict=True)
            if not isinstance(survey, Breakdown)
        ]

    def _written(self, candidate: Candidate) -> frozenset[tuple[str, str]]:
        """A backend's settings count by their values."""
        writes = self._references.trace(candidate.call).writes
        return frozenset((e.state, e.after if e.state.startswith("backend.") else "") for e in writes)

    def _way(self, candidate: Candidate) -> object:
        lines = frozenset(each.place for each in self._references.trace(candidate.call).pauses)
        return lines, self._written(candidate), candidate.outcome.raised

    def _apart(self, programs: Sequence[Program], share: float = 1.0) -> None:
        """Each on a fresh subject, for as long as their share of the time lasts."""
        each_costs = _FORK + self._attempt.lab.built.rebuild_seconds
        distinct = list(dict.fromkeys(programs))
        self._try(lambda: self._trials.apart(distinct), share * _FRESH_SECONDS, each_costs)

    def _in_a_row(self, programs: Sequence[Program]) -> None:
        self._try(lambda: self._trials.in_a_row(programs), _ROW_SECONDS, 0.0)

    def _first_fault(self, results: Iterable[Tried], seconds: float, each_costs: float) -> Tried | None:
        attempt = self._attempt
        for number, tried in enumerate(results, 1):
            if isinstance(run := tried.run, Run):
                attempt.count(run.outcomes)
                attempt.schedules += bool(run.turns)
                attempt.overlaps += any(each.how == "stopped" for each in run.turns)
                if any(each.can_time_out for each in run.turns):
                    self._timed[tried.programs[-1]] = run
            if tried.kind:
                return tried
            if (seconds := seconds - tried.seconds - each_costs) < 0 and number >= _FEWEST:
                break
        return None

    def _try(
        self, start: Callable[[], Generator[Tried, None, None]], seconds: float, each_costs: float
    ) -> None:
        """A call that seemed stuck may only have been waiting. Then all are tried again, patiently."""
        while not self._attempt.findings:
            with closing(start()) as results:
                fault = self._first_fault(results, seconds, each_costs)
            if fault is None:
                return
            with self._attempt.lab.overtime():
                finding = diagnosis.diagnose(self._trials, fault, [each.call for each in self._requests])
            if finding:
                self._attempt.wrong += 1
                self._attempt.add(finding)
