"""The harness's end of one supervised process in which a subject is timed."""

from collections.abc import Generator
from typing import Any, Self, cast

import psutil

from tokstress._data.history import Breakdown
from tokstress._data.workloads import Refusal, Sizes, Turn, Work
from tokstress._engine import bench
from tokstress._engine.bench import Material, Order
from tokstress._engine.explorer import Build, Emit
from tokstress._runner import forkserver
from tokstress._runner.child import BrokeDown
from tokstress._runner.lab import Lab


def _job(build: Build, emit: Emit, material: Material) -> None:
    bench.serve(build, emit, forkserver.channel.recv, material)


class Stopwatch:
    """Its process sleeps between orders. Any order raises `BrokeDown` if the subject hangs or crashes."""

    def __init__(self, lab: Lab, material: Material, *, rebuild: bool = False) -> None:
        room = psutil.virtual_memory().available // 4
        self._answers = cast(
            Generator[Any, Order | None, None], lab.stream(_job, material, rebuild=rebuild, room=room)
        )
        next(self._answers)

    def attempt(self, work: Work, calls: int) -> Turn | Refusal:
        """`calls` is for each worker."""
        answer: Turn | Refusal = self._answers.send(Order("time", work, calls))
        return answer

    def time(self, work: Work, calls: int) -> Turn:
        """For a workload that the subject has been seen to do, so that to raise is to break down."""
        return cast(Turn, _unless_raised(self.attempt(work, calls)))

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
