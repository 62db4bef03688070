"""The harness's end of one supervised process in which a subject is timed."""

from collections.abc import Sequence
from typing import Any, Self, cast

import psutil

from tokstress._bench import worker
from tokstress._bench.readings import Refusal, Sizes, Turn
from tokstress._bench.worker import Order
from tokstress._core.history import Breakdown
from tokstress._core.jobs import Build, Emit
from tokstress._core.subject import Recipe
from tokstress._kinds.workloads import Work, Workloads
from tokstress._processes import forkserver
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab


def _job(build: Build, emit: Emit[Any], workloads: Workloads, strategies: Sequence[Recipe]) -> None:
    worker.serve(build, emit, forkserver.channel.recv, workloads, strategies)


class Stopwatch:
    """Its process sleeps between orders. Any order raises `BrokeDown` if the subject hangs or crashes."""

    def __init__(
        self, lab: Lab, workloads: Workloads, strategies: Sequence[Recipe] = (), *, rebuild: bool = False
    ) -> None:
        room = psutil.virtual_memory().available // 3
        self._answers = lab.stream(_job, workloads, strategies, rebuild=rebuild, room=room)
        next(self._answers)

    def attempt(self, work: Work, calls: int, side: int = 0) -> Turn | Refusal:
        """`calls` is for each worker."""
        answer: Turn | Refusal = self._answers.send(Order("time", work, calls, side=side))
        return answer

    def time(self, work: Work, calls: int, side: int = 0) -> Turn:
        """For a workload that the subject has been seen to do, so that to raise is to break down."""
        return cast(Turn, _unless_raised(self.attempt(work, calls, side)))

    def weigh(self, load: Work, calls: int, *, pickling: bool) -> Sizes:
        """Only as the first order, and with `rebuild`. `calls` is for all workers."""
        order = Order("weigh", load, calls // load.workers, pickling)
        return cast(Sizes, _unless_raised(self._answers.send(order)))

    def modules(self) -> dict[str, str]:
        """The file of each module that the process has imported so far."""
        answer: dict[str, str] = self._answers.send(Order("modules"))
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._answers.close()


def _unless_raised(answer: object) -> object:
    if isinstance(answer, Refusal):
        raise BrokeDown(Breakdown("exception", f"raised {answer.error}"))
    return answer
