"""`bench`, and what it shares with `gate`: the settings, the clock and the report's form."""

import hashlib
import math
import random
import time
from collections.abc import Callable, Container, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tokstress._bench import machine
from tokstress._bench.comparison import WORDS
from tokstress._bench.gate import regressions
from tokstress._bench.readings import YARDSTICKS
from tokstress._bench.rounds import Halted, Rounds
from tokstress._bench.stopwatch import Side
from tokstress._bench.survey import Survey, survey
from tokstress._bench.timing import Timed, Timer
from tokstress._core.errors import Inconclusive, ReachedOut, UsageError
from tokstress._core.report import BENCH, Report, Result, overall
from tokstress._core.settings import Settings
from tokstress._core.subject import Recipe
from tokstress._kinds.workloads import Work
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run.reports.draft import Draft

_WORDS = 10_000


def text_for(settings: Settings) -> str:
    """The text that prompts are cut from: the user's corpus, or else English words in a seeded order."""
    return " ".join(settings.texts or random.Random(0).choices(WORDS, k=_WORDS))


@dataclass(frozen=True)
class BenchRun:
    """One run of `bench` or `gate` on one subject: its settings, its progress line and its budget."""

    settings: Settings
    show: Callable[[str], None] = lambda _: None
    tick: Callable[[], None] = lambda: None
    started: float = field(default_factory=time.monotonic)

    @property
    def end(self) -> float:
        return self.started + (self.settings.budget or math.inf)

    def lab(self, server: Server, recipe: Recipe) -> Lab:
        settings = self.settings
        return Lab(
            server,
            recipe,
            timeout=settings.timeout,
            max_memory=settings.max_memory,
            end=self.end,
            tick=self.tick,
        )

    def survey(self, lab: Lab, *, is_baseline: bool = False) -> Survey:
        while True:
            with suppress(ReachedOut):  # a guessed call reached outside its process; try again without it
                return survey(lab, text_for(self.settings), self.settings, is_baseline=is_baseline)

    def timer(self, surveys: Sequence[Survey], stored: Container[Work] = ()) -> Timer:
        """Raises `Halted` if a survey broke down, and `Inconclusive` if there is nothing to time."""
        sides = []
        for number, each in enumerate(surveys):
            if each.broke:
                raise Halted(number, *each.broke)
            if each.obstacle or each.side is None:
                raise Inconclusive(f"{'the baseline' if number else 'it'} cannot be timed: {each.obstacle}")
            sides.append(each.side)
        sides = [_matched(ours, theirs) for ours, theirs in zip(sides, reversed(sides), strict=True)]
        shared = [work for work in surveys[0].pace if all(work in each.pace for each in surveys)]
        # The yardsticks measure the machine, so one side is enough for them.
        paces = [
            {work: each.pace[work] for work in shared if number == 0 or work not in YARDSTICKS}
            for number, each in enumerate(surveys)
        ]
        return Timer(Rounds(sides, paces, self.settings.seed, stored=stored), surveys, self.end, self.show)

    def environment(self) -> dict[str, Any]:
        texts = hashlib.sha256(text_for(self.settings).encode(errors="replace")).hexdigest()[:12]
        return {**machine.describe(), "texts": texts}

    def joined(self, report: Report, timed: Timed, *, complete: bool) -> Report:
        """The report of the scenarios, with what the timing has found so far."""
        results = (*report.results, *timed.results)
        return replace(
            report,
            verdict=overall((each.verdict for each in results), complete=complete),
            complete=complete,
            seconds=round(time.monotonic() - self.started, 3),
            environment={**report.environment, **self.environment(), **timed.environment},
            notes=(*report.notes, *timed.notes),
            results=results,
            measurements=(*report.measurements, *timed.measurements),
        )


def _matched(ours: Side, theirs: Side) -> Side:
    workloads = ours.workloads.matched_with(theirs.workloads)
    if workloads is None:
        raise UsageError("the two sides have no workload in common, so they cannot be compared")
    return replace(ours, workloads=workloads)


def bench(server: Server, recipe: Recipe, bench_run: BenchRun) -> Generator[Report, None, None]:
    """Record the subject's figures. Yields the report so far, as the figures come in."""
    draft = Draft(recipe, bench_run.settings, [], store=False)
    try:
        with closing(bench_run.lab(server, recipe)) as lab:
            draft.describe(lab)
            for timed in bench_run.timer([bench_run.survey(lab)]).record():
                yield bench_run.joined(draft.report(), timed, complete=bool(timed.results))
        return
    except Halted as halted:
        result = regressions.broken(BENCH, halted)
    except Inconclusive as error:
        result = Result(scenario=BENCH, verdict="inconclusive", reason=str(error))
    yield bench_run.joined(draft.report(), Timed([result]), complete=True)
