"""Times one subject, or two in pairs of short turns, so that whatever disturbs one disturbs the other."""

import random
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tokstress._bench.readings import YARDSTICKS, Sizes, Turn
from tokstress._bench.stopwatch import Stopwatch
from tokstress._bench.survey import Survey
from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Breakdown
from tokstress._kinds.workloads import PICKLE, Work, Workloads
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab

TURNS = 3
"""For each workload in one process. A process has a luck of its own, so no verdict may rest on a few."""
_TURN_SECONDS = 0.008
_CROWDED_TURN_SECONDS = 0.016
_FEWEST_CALLS = 2
_LONG_CALL = 0.03
_QUICK_BUILD = 0.1
_LOAD_SECONDS = 3.0
_SECOND_CHANCES = 5

_T = TypeVar("_T")


@dataclass
class Log:
    """What was read off one subject. Two logs of one run have the same turns, in the same order."""

    load: Work
    """Under which the sizes were read."""
    turns: dict[Work, list[Turn]] = field(default_factory=dict)
    sizes: list[Sizes] = field(default_factory=list)

    @property
    def helped(self) -> set[Work]:
        return {work for work, turns in self.turns.items() if statistics.median(t.is_helped for t in turns)}


class Halted(Exception):
    """A subject hung, crashed or raised. The candidate is side 0."""

    def __init__(self, side: int, work: Work, breakdown: Breakdown) -> None:
        super().__init__(f"{breakdown.what} in the workload '{work}'")
        self.side, self.work, self.breakdown = side, work, breakdown


def calls_for(work: Work, pace: float) -> int:
    """How many calls each worker makes in a turn."""
    if work.workers == 1:
        return max(1, round(_TURN_SECONDS / pace))
    return max(_FEWEST_CALLS if pace < _LONG_CALL else 1, round(_CROWDED_TURN_SECONDS / pace))


class Rounds:
    def __init__(
        self, labs: Sequence[Lab], workloads: Sequence[Workloads], surveys: Sequence[Survey], seed: int
    ) -> None:
        self._labs, self.workloads, self._random = labs, workloads, random.Random(seed)
        common = [work for work in surveys[0].pace if all(work in each.pace for each in surveys)]
        self._pace = {work: max(each.pace[work] for each in surveys) for work in common}
        self.works = [work for work in common if work not in YARDSTICKS]
        self._load, sizes = workloads[0].memory_load.work, workloads[0].memory_load.sizes
        each_call = statistics.median(self._pace[work] / work.workers for work in self.works)
        self._size = next((size for size in sizes if size * each_call < _LOAD_SECONDS), sizes[-1])
        self.load = replace(self._load, name=f"{self._size:,} {self._load.name}")
        self.logs = [Log(self.load) for _ in labs]
        self.played = 0

    def play(self, wanted: Collection[Work], end: float) -> None:
        """One round: a fresh process for each subject, warmed, and `TURNS` turns at each wanted workload."""
        weighing = self.load in wanted
        # A fork of the template is quicker to make, but inherits the luck of the template's memory layout.
        rebuild = weighing or max(lab.built.seconds for lab in self._labs) < _QUICK_BUILD
        works = [work for work in self.works if work in wanted]
        with ExitStack() as stack:
            watches = self._each(
                self.load,
                lambda side: stack.enter_context(
                    Stopwatch(self._labs[side], self.workloads[side], rebuild=rebuild)
                ),
            )
            if weighing:
                pickling = PICKLE in self.works
                sizes = self._each(
                    self.load, lambda side: watches[side].weigh(self._load, self._size, pickling=pickling)
                )
                for log, each in zip(self.logs, sizes, strict=True):
                    log.sizes.append(each)
            calls = {work: self._warm(watches, work) for work in works}
            for turn_number in range(TURNS if works else 0):
                for work in works:
                    if time.monotonic() > end:  # turns are too short for the supervisor to notice
                        raise OutOfBudget
                    for log, turn in zip(self.logs, self._pair(watches, work, calls[work]), strict=True):
                        log.turns.setdefault(work, []).append(turn)
                # Only a stored baseline needs them, so beside a live one a few are enough.
                for work in YARDSTICKS if turn_number == 0 or len(watches) == 1 else ():
                    [turn] = self._pair(watches[:1], work, calls_for(work, self._pace[work]))
                    self.logs[0].turns.setdefault(work, []).append(turn)
        self.played += 1

    def breaks_too(self, side: int, work: Work) -> bool:
        """Whether this subject also breaks down at a workload, given several turns to show it."""
        try:
            with Stopwatch(self._labs[side], self.workloads[side], rebuild=True) as watch:
                watch.weigh(self._load, self._size, pickling=False)
                for _ in range(_SECOND_CHANCES * TURNS if work in self._pace else 0):
                    watch.time(work, calls_for(work, self._pace[work]))
        except BrokeDown:
            return True
        return False

    def _warm(self, watches: Sequence[Stopwatch], work: Work) -> int:
        """Returns the calls for a turn. Both subjects make as many, so the slower one sets the number."""
        if work in self.logs[0].turns:
            self._pace[work] = max(statistics.median(t.pace for t in log.turns[work]) for log in self.logs)
        calls = calls_for(work, self._pace[work])
        if work != PICKLE or calls > 1:  # a large vocabulary's round trip is long, and gains nothing by it
            self._pair(watches, work, (calls + 1) // 2)
        return calls

    def _pair(self, watches: Sequence[Stopwatch], work: Work, calls: int) -> list[Turn]:
        return self._each(work, lambda side: watches[side].time(work, calls), len(watches))

    def _each(self, work: Work, step: Callable[[int], _T], sides: int | None = None) -> list[_T]:
        """In a drawn order, so that no rhythm of the machine can favour one side."""
        sides = sides or len(self._labs)
        done = {}
        for side in self._random.sample(range(sides), sides):
            try:
                done[side] = step(side)
            except BrokeDown as error:
                raise Halted(side, work, error.breakdown) from None
        return [done[side] for side in range(sides)]
