"""`Explore` checks that requests get what they get alone, when they are repeated, overlapped or cut short."""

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

_MOST_PATHS = 5
"""The most code paths of one function for which a call is chosen to overlap with others."""
_MOST_PRIMERS = 3
_FRESH_SECONDS = 2.5
"""The seconds of CPU and sleep to spend on one list of programs that each get a fresh subject."""
_FORK_SECONDS = 0.015
"""The seconds that we assume it takes to fork a fresh subject."""
_FEWEST_PROGRAMS = 16
"""At least this many programs of each list are tried, however costly they are."""
_SHARED_SECONDS = 2.0
"""The seconds of CPU and sleep to spend on one list of programs that share a subject."""
_MOST_DIRECTED = 600
"""The most programs of the directed search that run on one shared subject."""
_RANDOM_PROGRAMS = 300
"""The number of programs that the random search draws."""
_FEWEST_CANCELLATIONS = 72
"""The fewest cancellations on one subject. This exceeds any usual pool's size, so a leaky pool runs out."""


@dataclass(frozen=True)
class Explore(Plan):
    """Search for a program of these calls that goes wrong. List each function's plainest calls first.

    `how` chooses the kind of program:

    - `repeated`: the calls follow one another, including those that raise
    - `overlapped`: a call stops at a line, a yield, an await or a thread pool's job while others run, and
      waits with a timeout are made to time out
    - `cut-short`: a call is cancelled, closed or interrupted

    Coroutines share one event loop, generators share one thread, and any other call has a thread of its own.
    """

    calls: tuple[Call, ...]
    how: How
    seed: int = 0

    def __post_init__(self) -> None:
        require_one_of("how", self.how, get_args(How))

    def run(self, attempt: Attempt) -> None:
        calls = attempt.offered(self.calls)
        if not all(map(is_change, calls)):
            _Exploration(attempt, calls, self.seed).run(self.how)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some(self.calls)


def at_another_stop(references: References, plan: Scheduled) -> Finding | None:
    """Search again among a stored plan's calls, and return the first finding, if any.

    A replay needs this because an edit may only have moved the stop, which must not look like a cure.
    """
    actions = {turn.action for each in plan.programs for turn in each.schedule}
    if not actions:
        return None
    how: How = "cut-short" if actions & {"cancel", "interrupt"} else "overlapped"
    attempt = Attempt(references)
    Explore(tuple(dict.fromkeys(plan.calls)), how).run(attempt)
    return next(iter(attempt.findings.values()), None)


def _candidate(references: References, call: Call) -> Candidate:
    method, alone = references.profile.methods[call.method], references.solo(call, traced=True)
    thread = ""
    if method.is_coroutine:
        thread = LOOP
    elif method.is_generator:
        thread = STREAMS
    return Candidate(call, thread, alone.outcome, alone.asleep, bool(references.trace(call).writes))


def _alternate(*lists: Sequence[Program]) -> list[Program]:
    """Merge the lists by taking one program from each in turn."""
    return [each for each in chain.from_iterable(zip_longest(*lists)) if each]


class _Exploration:
    """An exploration runs one `Explore` plan, until it finds a fault or has used its time."""

    def __init__(self, attempt: Attempt, calls: Sequence[Call], seed: int) -> None:
        self._attempt, self._references, self._seed = attempt, attempt.references, seed
        everyone = [_candidate(self._references, each) for each in calls]
        self._requests = [each for each in everyone if not is_change(each.call)]
        self._changes = [each for each in everyone if is_change(each.call)]
        self._trials = Trials(self._references, calls)
        self._timed: dict[Program, Run] = {}
        """The runs in which some call waited with a timeout."""

    def run(self, how: How) -> None:
        if how == "repeated":
            self._on_fresh_subjects(search.repeated(self._requests, self._changes, self._seed))
        elif how == "overlapped":
            self._overlap()
        else:
            self._cut_short()

    def _overlap(self) -> None:
        surveyed = self._surveyed(self._requests)
        directed = search.one_switch(surveyed, surveyed)
        at_random = search.random_switches(surveyed, self._seed, _RANDOM_PROGRAMS)
        self._attempt.concurrent = True
        # A used subject is far cheaper to try, but only a fresh subject shows faults of first use.
        self._on_one_subject(_alternate(directed[:_MOST_DIRECTED:2], directed[1:_MOST_DIRECTED:2], at_random))
        self._on_fresh_subjects(_alternate(directed[::2], directed[1::2], at_random[::-1]))
        self._on_fresh_subjects(search.timed_out(self._timed), share=0.4)
        if self._changes and not self._attempt.findings:
            changes = self._surveyed(self._changes)
            probes = list({each.call.method: each for each in reversed(surveyed)}.values())
            cold = _alternate(
                search.one_switch(surveyed, changes),
                search.one_switch(changes, surveyed),
                search.one_switch(changes, changes, probes),
            )
            # Each change is made only once, so only requests are repeated afterwards.
            cold = [replace(e, after=tuple(a for a in e.after if not is_change(a.call))) for e in cold]
            self._on_fresh_subjects(_alternate(cold, [replace(each, before=each.after) for each in cold]))

    def _cut_short(self) -> None:
        surveyed = self._surveyed(self._requests)
        directed = search.cut_short(surveyed, interrupts=bool(self._references.profile.holds))
        if not directed:
            self._attempt.skip(
                Absent("it has no task to cancel, no stream to close and no tokenizer to interrupt")
            )
            return
        at_random = []
        if any(each.thread for each in surveyed):  # Only tasks and streams can be cancelled.
            at_random = search.random_switches(surveyed, self._seed, _RANDOM_PROGRAMS, cancels=True)
        self._on_fresh_subjects(directed, share=0.5)
        drains = directed * math.ceil(_FEWEST_CANCELLATIONS / len(directed))
        self._on_one_subject(_alternate(drains[:_MOST_DIRECTED], at_random))

    def _surveyed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Choose a few calls of each function, and return them with a survey of where they can be stopped.

        We choose the function's two plainest calls, a call for each other code path, and its longest call.
        """
        chosen: list[Candidate] = []
        for method in dict.fromkeys(each.call.method for each in candidates):
            own = [each for each in candidates if each.call.method == method]
            paths = {self._code_path(each): each for each in reversed(own)}
            longest = max(own, key=lambda each: 0 if each.outcome.raised else len(each.call.key))
            calls = [*own[:2], *[each for each in own if each in paths.values()][:_MOST_PATHS], longest]
            chosen += {each.call: each for each in calls}.values()
        writers = {self._written(each): each for each in reversed(chosen) if each.writes}
        primers = [each.actor("A") for each in writers.values() if not is_change(each.call)][:_MOST_PRIMERS]
        tasks = [(each.actor("A"), primers, self._trials.pace) for each in chosen]
        surveys = [items[-1] for items in self._attempt.lab.run_parallel(emitting(jobs.survey), tasks)]
        # A call that breaks down after a primer is left out. The search of repeated calls covers that fault.
        return [
            replace(each, survey=survey, asleep=survey.asleep)
            for each, survey in zip(chosen, surveys, strict=True)
            if not isinstance(survey, Breakdown)
        ]

    def _written(self, candidate: Candidate) -> frozenset[tuple[str, str]]:
        """Return the states that the call writes. For a backend's settings, the new value is included."""
        writes = self._references.trace(candidate.call).writes
        return frozenset((e.state, e.after if e.state.startswith("backend.") else "") for e in writes)

    def _code_path(self, candidate: Candidate) -> object:
        """Return a key that is equal for calls that run the same lines, write the same and end alike."""
        lines = frozenset(each.place for each in self._references.trace(candidate.call).pauses)
        return lines, self._written(candidate), candidate.outcome.raised

    def _on_fresh_subjects(self, programs: Sequence[Program], share: float = 1.0) -> None:
        """Try each program on a fresh subject, until this `share` of the usual time has been used."""
        overhead = _FORK_SECONDS + self._attempt.lab.built.rebuild_seconds
        distinct = list(dict.fromkeys(programs))
        self._try(lambda: self._trials.on_fresh_subjects(distinct), share * _FRESH_SECONDS, overhead)

    def _on_one_subject(self, programs: Sequence[Program]) -> None:
        self._try(lambda: self._trials.on_one_subject(programs), _SHARED_SECONDS, 0.0)

    def _first_fault(self, results: Iterable[Tried], seconds: float, overhead: float) -> Tried | None:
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
            seconds -= tried.seconds + overhead
            if seconds < 0 and number >= _FEWEST_PROGRAMS:
                break
        return None

    def _try(
        self, start: Callable[[], Generator[Tried, None, None]], seconds: float, overhead: float
    ) -> None:
        """Run the programs that `start` begins, and diagnose the first fault.

        If a call that seemed stuck was only waiting, all the programs are tried again with a longer timeout.
        """
        while not self._attempt.findings:
            with closing(start()) as results:
                fault = self._first_fault(results, seconds, overhead)
            if fault is None:
                return
            with self._attempt.lab.overtime():
                finding = diagnosis.diagnose(self._trials, fault, [each.call for each in self._requests])
            if finding:
                self._attempt.wrong += 1
                self._attempt.add(finding)
