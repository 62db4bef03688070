"""The harness's end of a supervised process in which a subject is timed."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import psutil

from tokstress._bench import worker
from tokstress._bench.readings import Refusal, Sizes, Turn
from tokstress._bench.worker import Order, Worker
from tokstress._core.history import Breakdown
from tokstress._core.subject import Recipe
from tokstress._kinds.workloads import Work, Workloads
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab

_T = TypeVar("_T")
_Process = Generator[Any, Order | None, None]


@dataclass(frozen=True)
class Side:
    """One of the subjects that take turns: a candidate, a baseline, or a strategy in a comparison."""

    lab: Lab
    workloads: Workloads
    strategy: Recipe | None = None
    """Each process wraps its copy of the lab's subject in this recipe's strategy."""


def room_for_timing(lab: Lab) -> int:
    """The bytes that timing may use beyond the lab's default limit. The user's own limit is never raised."""
    return 0 if lab.max_memory else int(psutil.virtual_memory().available) // 3


class Stopwatch:
    """Gives orders to a fresh process. Each raises `BrokeDown` if the subject hangs, dies or grows too large.

    With `rebuild`, the process builds the subject itself. Otherwise it is a fork of one that has done so.
    """

    def __init__(self, side: Side, *, rebuild: bool = False) -> None:
        self._side, self._open = side, ExitStack()
        self._process = self._new_process(rebuild)
        self._others: list[_Process] = []
        """For a workload that runs in several processes. They start when it first needs them."""

    def _new_process(self, rebuild: bool) -> _Process:
        side = self._side
        room = room_for_timing(side.lab)
        process = side.lab.stream(worker.serve, side.workloads, side.strategy, rebuild=rebuild, room=room)
        next(self._open.enter_context(closing(process)))
        return process

    def start_building(self) -> None:
        """Have the subject built. This returns at once, and the next call must be `wait`."""
        self._process.send(Order(Worker.build, acknowledge=True))

    def start_weighing(self, load: Work, calls: int, *, pickling: bool) -> None:
        """Like `start_building`, but the subject then serves so many calls in all, and its sizes are read."""
        self._process.send(Order(Worker.weigh, (load, calls // load.workers, pickling), acknowledge=True))

    def wait(self) -> Sizes | None:
        """Wait until the subject has been built or weighed. Returns its sizes in the second case."""
        sizes: Sizes | Refusal | None = next(self._process)
        return _unless_raised(sizes)

    def attempt(self, work: Work, calls: int) -> Turn | Refusal:
        """One turn, in which each worker makes so many calls."""
        if work.driver != "processes":
            return self._within_memory(self._process.send(Order(Worker.time, (work, calls))))
        while len(self._others) < work.workers - 1:
            self._others.append(self._new_process(rebuild=False))
        processes = [self._process, *self._others[: work.workers - 1]]
        for each in processes:
            each.send(Order(Worker.time, (work, calls), acknowledge=True))
        return _joined([self._within_memory(next(each)) for each in processes])

    def time(self, work: Work, calls: int) -> Turn:
        """Like `attempt`, for a workload that the subject has been seen to do. An error is a breakdown."""
        return _unless_raised(self.attempt(work, calls))

    def modules(self) -> dict[str, str]:
        """The file of each module that the process has imported so far."""
        answer: dict[str, str] = self._process.send(Order(Worker.modules))
        return answer

    def _within_memory(self, answer: Turn | Refusal) -> Turn | Refusal:
        """Most turns end before the supervisor next looks at the process, so we look too."""
        limit = self._side.lab.max_memory
        if limit and isinstance(answer, Turn) and answer.resident > limit << 20:
            raise BrokeDown(Breakdown("unbounded-growth", f"grew past the limit of {limit:,} MiB"))
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()


def _joined(answers: Sequence[Turn | Refusal]) -> Turn | Refusal:
    """One turn from the parts that several processes took side by side."""
    turns = []
    for each in answers:
        if isinstance(each, Refusal):
            return each
        turns.append(each)
    started = min(each.started for each in turns)
    return Turn(
        seconds=max(each.started + each.seconds for each in turns) - started,
        latencies=[latency for each in turns for latency in each.latencies],
        units=sum(each.units for each in turns),
        pace=max(each.pace for each in turns),
        started=started,
    )


def _unless_raised(answer: _T | Refusal) -> _T:
    if isinstance(answer, Refusal):
        raise BrokeDown(Breakdown("exception", f"raised {answer.error}"))
    return answer
