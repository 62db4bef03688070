"""The one loop of timing rounds, for `bench`, `gate` and `compare`.

In a round each side gets a fresh process. The sides then take short turns at each workload, one straight
after the other, so that whatever disturbs one side disturbs the others too.
"""

import math
import random
import statistics
import time
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from tokstress._bench.readings import YARDSTICKS, Sizes, Turn
from tokstress._bench.stopwatch import Side, Stopwatch
from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Breakdown
from tokstress._kinds.workloads import PICKLE, MemoryLoad, Work
from tokstress._processes.child import BrokeDown

TURNS = 3
"""For each workload in one process. One process runs a little faster or slower than the next for as long as
it lives, so no verdict may rest on a few of them."""
_TURN_SECONDS, _TURN_SECONDS_WITH_WORKERS = 0.008, 0.016
_LONG_CALL = 0.03
"""Seconds. Each of several workers makes at least two calls in a turn, unless a call takes longer."""
_RECENT_TURNS = 3
"""The quickest of so many turns sets the next one's number of calls."""
_QUICK_BUILD = 0.1
"""Seconds. A subject that is built this fast is built anew for every round, and not forked."""
_LOAD_SECONDS, _STORED_LOAD_SECONDS = 3.0, 30.0
"""The longest that the load for reading memory should take: a new one, and a stored baseline's."""
_ROUNDS_TO_REPRODUCE = 5
_START = Work("start")


@dataclass
class Log:
    """What was measured on one side. At a workload that two sides share, their turns pair up in order."""

    load: Work
    """The one under which the sizes were read."""
    turns: dict[Work, list[Turn]] = field(default_factory=dict)
    sizes: list[Sizes] = field(default_factory=list)

    @property
    def using_other_threads(self) -> set[Work]:
        """The workloads in which one worker usually kept other threads busy too."""
        return {
            w for w, turns in self.turns.items() if statistics.median(t.uses_other_threads for t in turns)
        }


class Halted(Exception):
    """A side hung, crashed, raised or grew too large. In a gate, side 0 is the candidate."""

    def __init__(self, side: int, work: Work, breakdown: Breakdown) -> None:
        super().__init__(f"{breakdown.what} in the workload '{work}'")
        self.side, self.work, self.breakdown = side, work, breakdown


def calls_for(work: Work, pace: float) -> int:
    """How many calls each worker makes in a turn, if one call takes `pace` seconds."""
    if work.workers == 1:
        return max(1, round(_TURN_SECONDS / pace))
    return max(2 if pace < _LONG_CALL else 1, round(_TURN_SECONDS_WITH_WORKERS / pace))


def equal_calls(work: Work, paces: Sequence[float]) -> list[int]:
    """All sides make as many calls as suits the slowest, and so get the very same inputs."""
    return [calls_for(work, max(paces))] * len(paces)


def _named(load: Work, calls: int) -> Work:
    return replace(load, name=f"{calls:,} {load.name}")


def _load_size(load: MemoryLoad, each_call: float, stored: Container[Work]) -> int:
    """A stored figure can only be compared with one that was read after as many calls."""
    for calls in load.sizes:
        if _named(load.work, calls) in stored and calls * each_call < _STORED_LOAD_SECONDS:
            return calls
    return next((calls for calls in load.sizes if calls * each_call < _LOAD_SECONDS), load.sizes[-1])


class Rounds:
    def __init__(
        self,
        sides: Sequence[Side],
        paces: Sequence[Mapping[Work, float]],
        seed: int,
        calls: Callable[[Work, Sequence[float]], list[int]] = equal_calls,
        stored: Container[Work] = (),
    ) -> None:
        """`paces` has, for each side, the workloads that it does and about how long a call takes.

        `calls` turns the sides' paces at a workload into their numbers of calls for a turn.
        `stored` has the workloads of a stored baseline.
        """
        self.sides, self._calls, self._random = sides, calls, random.Random(seed)
        self._paces = [{w: deque([pace], _RECENT_TURNS) for w, pace in each.items()} for each in paces]
        self._everything = list(dict.fromkeys(work for each in paces for work in each))
        self.works = [work for work in self._everything if work not in YARDSTICKS]
        each_call = statistics.median(
            max(e.get(work, 0) for e in paces) / work.workers for work in self.works
        )
        self._load = sides[0].workloads.memory_load.work
        self._load_calls = _load_size(sides[0].workloads.memory_load, each_call, stored)
        self.load = _named(self._load, self._load_calls)
        """Ask for this among the workloads, and the round reads each side's memory too."""
        self.logs = [Log(self.load) for _ in sides]
        self.played = 0

    def run(self, wanted: Callable[[], Collection[Work]], end: float = math.inf) -> Iterator[None]:
        """Play rounds until no workload is wanted, or the monotonic clock passes `end`. Yields after each."""
        while wanted():
            try:
                self.play(wanted, end)
            except OutOfBudget:
                yield
                return
            yield

    def play(self, wanted: Callable[[], Collection[Work]], end: float) -> None:
        """One round: a fresh process for each side, a warm-up, and up to `TURNS` turns at each workload."""
        chosen = wanted()
        works = [work for work in self._everything if work in chosen]
        with self._fresh_processes(range(len(self.sides)), weigh=self.load in chosen) as (watches, sizes):
            for side, each in sizes.items():
                self.logs[side].sizes.append(each)
            for work in works:
                self._stop_if_late(work, end)
                self._warm_up(watches, work)
            for number in range(TURNS):
                chosen = wanted() if number else chosen  # a workload may have been decided meanwhile
                for work in (each for each in works if each in chosen):
                    self._stop_if_late(work, end)
                    for side, turn in self._take_turns(watches, work, self._calls_at(work)).items():
                        self.logs[side].turns.setdefault(work, []).append(turn)
        self.played += 1

    def breaks_down(self, side: int, work: Work) -> bool:
        """Whether this side breaks down at the workload, given several turns in which to do so."""
        try:
            with self._fresh_processes([side], weigh=True) as (watches, _):
                for _turn in range(_ROUNDS_TO_REPRODUCE * TURNS if work in self._paces[side] else 0):
                    self._take_turns(watches, work, {side: self._calls_at(work)[side]})
        except Halted:
            return True
        return False

    @contextmanager
    def _fresh_processes(
        self, sides: Collection[int], *, weigh: bool
    ) -> Iterator[tuple[dict[int, Stopwatch], dict[int, Sizes]]]:
        """A process for each side with its subject built, and the sides' sizes if they are to be weighed."""
        labs = [self.sides[side].lab for side in sides]
        # Forks of one process all share its memory layout, which may happen to be a fast or a slow one.
        rebuild = weigh or max(lab.built.seconds for lab in labs) < _QUICK_BUILD
        # Nothing is timed yet, so the sides start together, unless their subjects may want one port or file.
        one_by_one = any(lab.built.unforkable or lab.touches_files for lab in labs)
        order, step = self._shuffled(sides), self.load if weigh else _START
        watches, sizes = dict[int, Stopwatch](), dict[int, Sizes]()
        with ExitStack() as stack:
            for together in [[side] for side in order] if one_by_one else [order]:
                for side in together:
                    with _halting(side, step):
                        watch = watches[side] = stack.enter_context(
                            Stopwatch(self.sides[side], rebuild=rebuild)
                        )
                        if weigh:
                            watch.start_weighing(self._load, self._load_calls, pickling=PICKLE in self.works)
                        else:
                            watch.start_building()
                for side in together:
                    with _halting(side, step):
                        if read := watches[side].wait():
                            sizes[side] = read
            yield watches, sizes

    def _stop_if_late(self, work: Work, end: float) -> None:
        """Turns are too short for the supervisor to notice the time. Every workload gets its first turn."""
        if time.monotonic() > end and any(work in log.turns for log in self.logs):
            raise OutOfBudget

    def _warm_up(self, watches: Mapping[int, Stopwatch], work: Work) -> None:
        calls = self._calls_at(work)
        if work != PICKLE or max(calls.values()) > 1:  # a large pickle is slow, and no faster the second time
            halves = {side: max(work.warm_up_calls, (number + 1) // 2) for side, number in calls.items()}
            self._take_turns(watches, work, halves)

    def _calls_at(self, work: Work) -> dict[int, int]:
        """The calls that each worker makes in the next turn, for each side that does this workload."""
        paces = {side: min(each[work]) for side, each in enumerate(self._paces) if work in each}
        return dict(zip(paces, self._calls(work, list(paces.values())), strict=True))

    def _take_turns(
        self, watches: Mapping[int, Stopwatch], work: Work, calls: Mapping[int, int]
    ) -> dict[int, Turn]:
        turns = {}
        for side in self._shuffled(calls):
            with _halting(side, work):
                turns[side] = watches[side].time(work, calls[side])
            self._paces[side][work].append(turns[side].pace)
        return turns

    def _shuffled(self, sides: Iterable[int]) -> list[int]:
        """The order is drawn each time, so that no rhythm of the machine can favour one side."""
        order = list(sides)
        self._random.shuffle(order)
        return order


@contextmanager
def _halting(side: int, work: Work) -> Iterator[None]:
    try:
        yield
    except BrokeDown as error:
        raise Halted(side, work, error.breakdown) from None
