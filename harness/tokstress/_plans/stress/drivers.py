"""The stress drivers make calls from real threads, processes and asyncio tasks. They only record outcomes."""

import asyncio
import faulthandler
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from tokstress._core.calls import Call, Outcome
from tokstress._core.errors import WorkerDied
from tokstress._core.history import Event
from tokstress._core.jobs import Build
from tokstress._subjects import invoke, requests
from tokstress._subjects.outcomes import outcome_of

Driver = Literal["threads", "processes", "asyncio", "mixed"]
_SWITCH_INTERVAL = 2e-5
"""Python switches threads this often, in seconds, during a round. A short interval makes more overlaps."""
_MIXED_PROCESSES = 2
_LONGEST_RUN = 4
"""A worker makes at most this many neighbouring calls before it jumps to a random place in the list."""
_LARGEST_DUMP = 1 << 19
"""The most bytes to read of the stacks that a crashed worker has dumped."""
_FEWEST_CALLS = 5
"""Each worker makes this many calls even if time is up, so that a slow first call cannot end the round."""


@dataclass(frozen=True)
class Round:
    """A round of stress says which calls are made, by what kind of worker, and how many times."""

    driver: Driver
    calls: tuple[Call, ...]
    workers: int = 8
    calls_each: int = 200
    seed: int = 0


def stress(build: Build, plan: Round, seconds: float) -> list[Event]:
    """Run one round, and return an event for each call. Workers stop repeating calls after `seconds`."""
    workers = range(plan.workers)
    if plan.driver == "threads":
        return _Workers(build(), plan, seconds).run(threads=workers)
    if plan.driver == "asyncio":
        return _Workers(build(), plan, seconds).run(tasks=workers)
    if plan.driver == "processes":
        return _in_processes(build, plan, seconds, [([worker], []) for worker in workers])
    shares = [workers[process::_MIXED_PROCESSES] for process in range(_MIXED_PROCESSES)]
    return _in_processes(build, plan, seconds, [(share[::2], share[1::2]) for share in shares if share])


@dataclass
class _Workers:
    """This class runs the threads and tasks of one process, which all share one subject."""

    subject: Any
    plan: Round
    seconds: float
    process: int = 0
    _end: float = 0.0
    # Workers only append, add and `setdefault` on these, each of which is atomic.
    _made: set[int] = field(default_factory=set)
    _events: list[Event] = field(default_factory=list)
    _known: dict[Outcome, Outcome] = field(default_factory=dict)

    def run(
        self, threads: Sequence[int] = (), tasks: Sequence[int] = (), wait: Callable[[], Any] = lambda: None
    ) -> list[Event]:
        def release() -> None:
            wait()
            self._end = time.monotonic() + self.seconds

        invoke.set_up(self.subject)
        barrier = threading.Barrier(len(threads) + bool(tasks), action=release)
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        try:
            with ThreadPoolExecutor(len(threads) + 1) as pool:
                running = [pool.submit(self._thread, worker, barrier) for worker in threads]
                if tasks:
                    loop = invoke.event_loop()
                    running.append(asyncio.run_coroutine_threadsafe(self._tasks(tasks, barrier), loop))
                for each in running:
                    each.result()
        finally:
            sys.setswitchinterval(interval)
        return self._events

    def _call_indices(self, worker: int) -> Iterator[int]:
        """Yield the index of each call that this worker is to make.

        Even if time is up, the worker finishes with any call in its share of the list that nobody has made.
        """
        for index in self._random_runs(worker):
            self._made.add(index)
            yield index
        share = range(worker, len(self.plan.calls), self.plan.workers)
        yield from (index for index in share if index not in self._made)

    def _random_runs(self, worker: int) -> Iterator[int]:
        """Yield short runs of consecutive indices, so that generated sequences of calls stay in order."""
        rng = random.Random(f"{self.plan.seed} {worker}")
        index = left = 0
        for made in range(self.plan.calls_each):
            if made >= _FEWEST_CALLS and time.monotonic() > self._end:
                return
            if not left:
                index, left = rng.randrange(len(self.plan.calls)), rng.randint(1, _LONGEST_RUN)
            index, left = (index + 1) % len(self.plan.calls), left - 1
            yield index

    def _record(self, worker: int, index: int, result: Any, start: float, end: float) -> None:
        outcome = outcome_of(result)
        outcome = self._known.setdefault(outcome, outcome)
        self._events.append(Event(index, outcome, self.process, worker, start, end))

    def _timed(self, index: int) -> tuple[Any, float, float]:
        start = time.monotonic()
        return invoke.perform(self.subject, self.plan.calls[index]), start, time.monotonic()

    def _thread(self, worker: int, barrier: threading.Barrier) -> None:
        barrier.wait()
        for index in self._call_indices(worker):
            self._record(worker, index, *self._timed(index))

    async def _tasks(self, workers: Sequence[int], barrier: threading.Barrier) -> None:
        await asyncio.to_thread(barrier.wait)
        await asyncio.gather(*(self._task(worker) for worker in workers))

    async def _task(self, worker: int) -> None:
        for index in self._call_indices(worker):
            call = self.plan.calls[index]
            if invoke.is_coroutine(self.subject, call.method):
                start = time.monotonic()
                result = await invoke.perform_on_loop(self.subject, call)
                self._record(worker, index, result, start, time.monotonic())
            else:
                self._record(worker, index, *await asyncio.to_thread(self._timed, index))


_Share = tuple[Sequence[int], Sequence[int]]
"""The numbers of the workers that one process runs as threads, and of those that it runs as tasks."""
_inherited: tuple[Build, Any, Sequence[IO[bytes]]]
"""A forked worker inherits the subject's builder, the starting barrier, and each worker's crash file."""


def _in_processes(build: Build, plan: Round, seconds: float, shares: list[_Share]) -> list[Event]:
    global _inherited
    # Safe here: this process comes from the preloaded server, and has no subject and no threads.
    context = multiprocessing.get_context("fork")
    dumps = [tempfile.TemporaryFile() for _ in shares]  # noqa: SIM115 - in one file, two crashes would mix
    _inherited = build, context.Barrier(len(shares)), dumps
    pool = ProcessPoolExecutor(len(shares), mp_context=context)
    running = [pool.submit(_work, plan, seconds, process, share) for process, share in enumerate(shares)]
    workers = multiprocessing.active_children()
    try:
        # Collect results as workers end, because a worker that fails to build leaves the rest at the barrier.
        return [event for done in as_completed(running) for event in done.result()]
    except BrokenProcessPool:
        pool.shutdown()
        # The pool ends the other workers with SIGTERM, which may cut a dump short. So take the longest dump.
        os.write(
            invoke.stacks_descriptor, max((os.pread(e.fileno(), _LARGEST_DUMP, 0) for e in dumps), key=len)
        )
        raise WorkerDied(next((each.exitcode for each in workers if each.exitcode != -15), -15)) from None


def _work(plan: Round, seconds: float, process: int, share: _Share) -> list[Event]:
    build, barrier, dumps = _inherited
    faulthandler.enable(dumps[process], all_threads=True)
    events = _Workers(build(), plan, seconds, process).run(*share, wait=barrier.wait)
    requests.tear_down()
    return events
