"""The job that times a subject. It does as it is told, turn by turn, so that two subjects can alternate."""

import asyncio
import itertools
import multiprocessing
import pickle
import sys
import threading
import time
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple

from tokstress._bench.protection import Switch
from tokstress._bench.readings import YARDSTICKS, Refusal, Sizes, Turn
from tokstress._core.errors import WorkerDied
from tokstress._core.jobs import Build, Emit
from tokstress._core.subject import STRATEGIES, Recipe
from tokstress._kinds.workloads import PICKLE, PROCESSES, THREADS, TimedCall, Work, Workloads
from tokstress._subjects import invoke
from tokstress._subjects.building import load_target, strategy_of
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat, idleness, memory_use

_STARTS = 100_000
_HELPED = 1.25


class _Span(NamedTuple):
    """One worker's part of a turn."""

    start: float
    end: float
    latencies: "array[float]"
    units: int
    waited: float
    """Seconds for which a lone worker was ready to run and had no core."""
    is_helped: bool = False


@dataclass(frozen=True)
class Order:
    verb: Literal["time", "weigh", "modules"]
    work: Work = Work("")  # noqa: RUF009
    calls: int = 1
    """For each worker."""
    pickling: bool = False
    side: int = 0
    """Which of the strategies."""


def serve(
    build: Build,
    emit: Emit[Any],
    receive: Callable[[], Order],
    workloads: Workloads,
    strategies: Sequence[Recipe],
) -> None:
    """Emit once when ready, and then the answer to each order: a `Refusal` if the subject raised.

    Strategies wrap the subject in this one process, so that its luck is the same for all.
    """
    # Forked now, while there is no subject and no thread. They build one only if they get an order.
    helpers = [_Helper(build, workloads) for _ in range(PROCESSES)]
    target, callers = cache(build), Callers()
    builds: list[Build] = [partial(_wrapped, target, each) for each in strategies] or [build]
    sides = [_Bench(each, workloads, callers, helpers) for each in builds]
    protected = [each.strategy == "protect" for each in strategies]
    switch = None
    emit(None)
    while True:
        order = receive()
        if any(protected):  # it changes the classes that all sides use
            target()
            switch = switch or Switch()
            switch.turn(on=protected[order.side])
        emit(sides[order.side].answer(order))


def _wrapped(target: Build, recipe: Recipe) -> Any:
    """A strategy that may change its argument gets its own. Ours cure a user's object in place."""
    stays_as_it_is = recipe.strategy == "none" or (
        recipe.strategy in STRATEGIES and recipe.source in ("builtin", "pretrained")
    )
    own = target() if stays_as_it_is else load_target(recipe, again=True)
    return strategy_of(recipe.strategy, recipe.roots)(own)


class _Bench:
    def __init__(
        self, build: Build, workloads: Workloads, callers: "Callers", helpers: Sequence["_Helper"] = ()
    ) -> None:
        self._build, self._workloads, self._helpers = build, workloads, helpers
        self._callers = callers
        self._timed_calls: dict[str, TimedCall] = {}
        # No input comes twice, so a cache earns nothing, and one that has no bound shows in memory.
        self._numbers: dict[str, Iterator[int]] = {}

    @cached_property
    def _subject(self) -> Any:
        self._workloads.before_building()
        return self._build()

    def answer(self, order: Order) -> Any:
        if order.verb == "modules":
            return _modules()
        if order.verb == "weigh":
            return self._weigh(order)
        started = time.perf_counter()
        spans = self._in_processes(order) if order.work.driver == "processes" else self.spans(order)
        if isinstance(spans, Refusal):
            return spans
        return Turn(
            seconds=max(span.end for span in spans) - min(span.start for span in spans) - spans[0].waited,
            latencies=array("d", itertools.chain.from_iterable(span.latencies for span in spans)),
            units=sum(span.units for span in spans),
            pace=(time.perf_counter() - started) / order.calls,
            is_helped=spans[0].is_helped,
        )

    def spans(self, order: Order) -> list[_Span] | Refusal:
        subject, work = self._subject, order.work
        try:
            if work.name not in self._timed_calls:
                self._timed_calls[work.name] = _timed_call(self._workloads, work, subject)
                self._numbers[work.name] = itertools.count(zlib.crc32(work.name.encode()) % _STARTS)
            timed_call, numbers = self._timed_calls[work.name], self._numbers[work.name]
            call = _blocking(timed_call)
            if work.workers > 1 and not work.is_loop:
                # Settings that another workload left behind change now, and not in a race.
                call(timed_call.prepare(next(numbers)))
            shares = [
                [_prepared(timed_call, next(numbers)) for _ in range(order.calls)]
                for _ in range(work.workers)
            ]
            alone = work.workers == 1 and bool(self._helpers)
            if work.driver == "asyncio":
                return asyncio.run_coroutine_threadsafe(
                    _tasks(work, timed_call, shares), invoke.event_loop()
                ).result()
            return self._callers.run(work.workers, lambda: _calls(work, call, shares.pop(), alone))
        except BaseException as error:
            raised = outcome_of(invoke.failure(error))
            where = f" (at {raised.place})" if raised.place else ""
            return Refusal(raised.text + where, offered=not isinstance(error, AttributeError | TypeError))

    def _in_processes(self, order: Order) -> list[_Span] | Refusal:
        for helper in self._helpers:
            helper.give(replace(order, work=replace(order.work, driver="threads", workers=1)))
        answers = [helper.answer() for helper in self._helpers]
        refusal = next((each for each in answers if isinstance(each, Refusal)), None)
        return refusal or [span for spans in answers for span in spans]

    def _weigh(self, order: Order) -> Sizes | Refusal:
        """This must be a new process's first order, so that the subject is built between the readings."""
        ours = {helper.pid for helper in self._helpers}
        self._callers.run(order.work.workers, lambda: None)
        before = memory_use.private_bytes(ours)
        if isinstance(refusal := self.spans(order), Refusal):
            return refusal
        memory, pickled = max(0, memory_use.private_bytes(ours) - before), None
        if order.pickling:
            with suppress(Exception):  # the `pickle.*` scenarios say whether that is a fault
                pickled = len(pickle.dumps(self._subject))
        return Sizes(memory, pickled)


def _timed_call(workloads: Workloads, work: Work, subject: Any) -> TimedCall:
    if work == PICKLE:
        return TimedCall(lambda _: pickle.loads(pickle.dumps(subject)))
    if work in YARDSTICKS:
        return TimedCall(_yardstick)
    return workloads.timed_call(work, subject)


def _yardstick(_: int) -> None:
    """Like a tokenizer's call, this runs some Python and then native code that lets go of the GIL."""
    zlib.compress(repr({str(each): [each] * 4 for each in range(300)}).encode())


def _blocking(timed_call: TimedCall) -> Callable[[Any], Any]:
    if not timed_call.awaited:
        return timed_call.call
    return lambda given: asyncio.run_coroutine_threadsafe(
        timed_call.call(given), invoke.event_loop()
    ).result()


def _prepared(timed_call: TimedCall, number: int) -> Any:
    heartbeat.beat()
    return timed_call.prepare(number)


class _Lap:
    """Times one worker's calls."""

    def __init__(self, work: Work) -> None:
        self._is_loop, self._latencies, self._units = work.is_loop, array("d"), 0
        self._start = self._last = time.perf_counter()

    def ended(self, result: Any) -> None:
        now = time.perf_counter()
        units, latencies = result if self._is_loop else (1, (now - self._last,))
        self._latencies.extend(latencies)
        self._units += units
        self._last = now
        heartbeat.beat()

    def span(self) -> _Span:
        return _Span(self._start, self._last, self._latencies, self._units, 0.0)


def _calls(work: Work, call: Callable[[Any], Any], inputs: Sequence[Any], alone: bool) -> _Span:
    """CPU time alone would miss a call that sleeps, or waits for a lock or for another process."""
    before, working, all_working = idleness.run_queue_seconds(), time.thread_time(), time.process_time()
    lap = _Lap(work)
    for each in inputs:
        lap.ended(call(each))
    span, worked = lap.span(), time.thread_time() - working
    waited = (idleness.run_queue_seconds() - before) * alone
    is_helped = alone and time.process_time() - all_working > _HELPED * worked
    return span._replace(waited=max(0.0, min(waited, span.end - span.start - worked)), is_helped=is_helped)


async def _tasks(work: Work, timed_call: TimedCall, shares: Sequence[Sequence[Any]]) -> list[_Span]:
    async def task(inputs: Sequence[Any]) -> _Span:
        lap = _Lap(work)
        for each in inputs:
            lap.ended(
                await (
                    timed_call.call(each) if timed_call.awaited else asyncio.to_thread(timed_call.call, each)
                )
            )
        return lap.span()

    return await asyncio.gather(*map(task, shares))


def _modules() -> dict[str, str]:
    # Through `__dict__`, because a lazy module imports things when it is asked for an attribute.
    files = {name: getattr(each, "__dict__", {}).get("__file__") for name, each in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str)}


class _Helper:
    """One process of the `processes` driver, with a subject of its own."""

    def __init__(self, build: Build, workloads: Workloads) -> None:
        context = multiprocessing.get_context("fork")
        self._orders, theirs = context.Pipe()
        self._process = context.Process(target=_help, args=(build, workloads, theirs))
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def give(self, order: Order) -> None:
        with suppress(OSError):  # `answer` reports one that has died
            self._orders.send(order)

    def answer(self) -> Any:
        try:
            return self._orders.recv()
        except (EOFError, OSError):
            self._process.join()
            raise WorkerDied(self._process.exitcode) from None


def _help(build: Build, workloads: Workloads, orders: Connection) -> None:
    bench = _Bench(build, workloads, Callers())
    while True:
        orders.send(bench.spans(orders.recv()))


class Callers:
    """Threads that live as long as the measurement, so that a replica for each is paid for only once."""

    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1) for _ in range(THREADS)]

    def run(self, threads: int, work: Callable[[], Any]) -> list[Any]:
        barrier = threading.Barrier(threads)

        def together() -> Any:
            barrier.wait()
            return work()

        running = [each.submit(together) for each in self._threads[:threads]]
        return [each.result() for each in running]
