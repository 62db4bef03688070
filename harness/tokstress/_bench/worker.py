"""The job that times one subject. It sleeps between orders, so that several subjects can take turns."""

import asyncio
import gc
import itertools
import pickle
import sys
import threading
import time
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import psutil

from tokstress._bench.readings import YARDSTICKS, Refusal, Sizes, Turn
from tokstress._core.jobs import Build, Emit
from tokstress._core.subject import Recipe
from tokstress._kinds.workloads import PICKLE, THREADS, TimedCall, Work, Workloads
from tokstress._processes import forkserver
from tokstress._subjects import invoke
from tokstress._subjects.building import strategy_of
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat, idleness, memory_use

_FIRST_NUMBERS = 100_000
"""Each workload numbers its inputs from its own start, which is below this."""
_OTHER_THREADS = 1.25
"""If the process used this many times the CPU of its one worker, other threads did much of the work."""


@dataclass(frozen=True)
class Order:
    """A method of `Worker` to call, with its arguments."""

    method: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    acknowledge: bool = False
    """Emit once before starting, so that the harness can set another process going meanwhile."""


def serve(build: Build, emit: Emit[Any], workloads: Workloads, strategy: Recipe | None) -> None:
    """Emit once when ready, and then the answer to each order."""
    worker = Worker(build, workloads, strategy)
    emit(None)
    while True:
        order: Order = forkserver.channel.recv()
        if order.acknowledge:
            emit(None)
        emit(order.method(worker, *order.arguments))


class _Span(NamedTuple):
    """One thread's or task's part of a turn."""

    start: float
    end: float
    latencies: "array[float]"
    units: int
    waited: float = 0.0
    """The seconds for which a lone worker was ready to run and had no core."""
    uses_other_threads: bool = False


class Worker:
    def __init__(self, build: Build, workloads: Workloads, strategy: Recipe | None) -> None:
        self._build, self._workloads, self._strategy = build, workloads, strategy
        self._callers, self._process = Callers(), psutil.Process()
        self._timed_calls: dict[tuple[str, str], TimedCall] = {}
        # No input comes twice, so a cache earns nothing, and one that has no bound shows in memory.
        self._numbers: dict[str, Iterator[int]] = {}
        self._latest: Work | None = None

    @cached_property
    def _subject(self) -> Any:
        self._workloads.before_building()
        if self._strategy:
            return strategy_of(self._strategy.strategy, self._strategy.roots)(self._build())
        return self._build()

    def build(self) -> None:
        _ = self._subject

    def weigh(self, load: Work, calls: int, pickling: bool) -> Sizes | Refusal:
        """The memory that this process gains by building the subject and serving the load."""
        self._callers.run(load.workers, lambda: None)  # our threads are no part of the subject
        before = memory_use.private_bytes(())
        if isinstance(refusal := self._turn(load, calls), Refusal):
            return refusal
        memory, pickled = max(0, memory_use.private_bytes(()) - before), None
        if pickling:
            with suppress(Exception):  # the `pickle.*` scenarios say whether that is a fault
                pickled = len(pickle.dumps(self._subject))
        return Sizes(memory, pickled)

    def time(self, work: Work, calls: int) -> Turn | Refusal:
        """One turn, in which each worker makes so many calls."""
        if work != self._latest:
            # Otherwise one workload would pay for freeing another's garbage, such as unpickled tokenizers.
            gc.collect()
            if self._latest is None:
                gc.freeze()  # so that the later collections are quick
            self._latest = work
        return self._turn(work, calls)

    def modules(self) -> dict[str, str]:
        """The file of each module that has been imported."""
        # Through `__dict__`, because a lazy module imports things when it is asked for an attribute.
        files = {name: getattr(e, "__dict__", {}).get("__file__") for name, e in list(sys.modules.items())}
        return {name: file for name, file in files.items() if isinstance(file, str)}

    def _turn(self, work: Work, calls: int) -> Turn | Refusal:
        subject = self._subject
        began = time.perf_counter()
        try:
            spans, cpu = self._spans(subject, work, calls)
        except BaseException as error:
            raised = outcome_of(invoke.failure(error))
            where = f" (at {raised.place})" if raised.place else ""
            return Refusal(raised.text + where, offered=not isinstance(error, AttributeError | TypeError))
        start, end = min(span.start for span in spans), max(span.end for span in spans)
        return Turn(
            seconds=end - start - spans[0].waited,
            latencies=array("d", itertools.chain.from_iterable(span.latencies for span in spans)),
            units=sum(span.units for span in spans),
            pace=(time.perf_counter() - began) / calls,
            started=start,
            cores=cpu / (end - start),
            uses_other_threads=spans[0].uses_other_threads,
            resident=self._process.memory_info().rss,
        )

    def _spans(self, subject: Any, work: Work, calls: int) -> tuple[list[_Span], float]:
        """Each worker's span, and the CPU time that the process used for all of them."""
        if (key := (work.name, work.driver)) not in self._timed_calls:
            self._timed_calls[key] = self._timed_call(work, subject)
        timed_call = self._timed_calls[key]
        first = zlib.crc32(work.name.encode()) % _FIRST_NUMBERS
        numbers = self._numbers.setdefault(work.name, itertools.count(first))
        call = _blocking(timed_call)
        workers = 1 if work.driver == "processes" else work.workers  # the others are in other processes
        if workers > 1 and not work.is_loop:
            # Settings that another workload left behind change now, and not in a race.
            call(timed_call.prepare(next(numbers)))
        shares = [[_prepared(timed_call, next(numbers)) for _ in range(calls)] for _ in range(workers)]
        cpu = time.process_time()
        if work.driver == "asyncio":
            spans = asyncio.run_coroutine_threadsafe(
                _tasks(work, timed_call, shares), invoke.event_loop()
            ).result()
        else:
            spans = self._callers.run(workers, lambda: _calls(work, call, shares.pop()))
        return spans, time.process_time() - cpu

    def _timed_call(self, work: Work, subject: Any) -> TimedCall:
        if work == PICKLE:
            return TimedCall(lambda _: pickle.loads(pickle.dumps(subject)))
        if work in YARDSTICKS:
            return TimedCall(_yardstick)
        return self._workloads.timed_call(work, subject)


def _yardstick(_: int) -> None:
    """Like a tokenizer's call, this runs some Python and then native code that lets go of the GIL."""
    zlib.compress(repr({str(each): [each] * 4 for each in range(300)}).encode())


def _blocking(timed_call: TimedCall) -> Callable[[Any], Any]:
    if not timed_call.awaited:
        return timed_call.call
    loop = invoke.event_loop()
    return lambda given: asyncio.run_coroutine_threadsafe(timed_call.call(given), loop).result()


def _prepared(timed_call: TimedCall, number: int) -> Any:
    heartbeat.beat()
    return timed_call.prepare(number)


class _Clock:
    """Times one worker's calls."""

    def __init__(self, work: Work) -> None:
        self._is_loop, self._latencies, self._units = work.is_loop, array("d"), 0
        self._start = self._last = time.perf_counter()

    def call_ended(self, result: Any) -> None:
        now = time.perf_counter()
        units, latencies = result if self._is_loop else (1, (now - self._last,))
        self._latencies.extend(latencies)
        self._units += units
        self._last = now
        heartbeat.beat()

    def span(self) -> _Span:
        return _Span(self._start, self._last, self._latencies, self._units)


def _calls(work: Work, call: Callable[[Any], Any], inputs: Sequence[Any]) -> _Span:
    """We time by the wall clock: CPU time would miss a sleep, or a wait for a lock or another process."""
    waited, own_cpu, all_cpu = idleness.run_queue_seconds(), time.thread_time(), time.process_time()
    clock = _Clock(work)
    for each in inputs:
        clock.call_ended(call(each))
    span, own_cpu = clock.span(), time.thread_time() - own_cpu
    if work.workers > 1:
        return span
    waited = min(idleness.run_queue_seconds() - waited, span.end - span.start - own_cpu)
    uses_other_threads = time.process_time() - all_cpu > _OTHER_THREADS * own_cpu
    return span._replace(waited=max(0.0, waited), uses_other_threads=uses_other_threads)


async def _tasks(work: Work, timed_call: TimedCall, shares: Sequence[Sequence[Any]]) -> list[_Span]:
    async def task(inputs: Sequence[Any]) -> _Span:
        clock = _Clock(work)
        for each in inputs:
            pending = (
                timed_call.call(each) if timed_call.awaited else asyncio.to_thread(timed_call.call, each)
            )
            clock.call_ended(await pending)
        return clock.span()

    return await asyncio.gather(*map(task, shares))


class Callers:
    """Threads that live as long as the measurement, so that a replica for each is paid for only once."""

    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1) for _ in range(THREADS)]

    def run(self, threads: int, work: Callable[[], Any]) -> list[Any]:
        """Start the work on so many threads at the same moment, and return their results."""
        barrier = threading.Barrier(threads)

        def together() -> Any:
            barrier.wait()
            return work()

        running = [each.submit(together) for each in self._threads[:threads]]
        return [each.result() for each in running]
