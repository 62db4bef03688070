"""The job that times a subject. It does as it is told, turn by turn, so that two subjects can alternate."""

import asyncio
import itertools
import multiprocessing
import pickle
import sys
import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any, Literal

from tokstress._data.workloads import PROCESSES, Refusal, Sizes, Turn, Work
from tokstress._engine import footprint, invoke, pulse
from tokstress._engine.chores import Chore, chore_for
from tokstress._engine.drivers import WorkerDied
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.outcomes import outcome_of
from tokstress._engine.timing import Callers, blocking

_Span = tuple[float, float, "array[float]"]
"""When one worker began and ended, and how long each of its calls took."""


@dataclass(frozen=True)
class Order:
    verb: Literal["time", "weigh", "modules"]
    work: Work = Work("")  # noqa: RUF009
    calls: int = 1
    """For each worker."""
    pickling: bool = False


def serve(build: Build, emit: Emit, receive: Callable[[], Order], text: str) -> None:
    """Emit once when ready, and then the answer to each order: a `Refusal` if the subject raised."""
    # Forked now, while there is no subject and no thread. They build one only if they get an order.
    helpers = [_Helper(build, text) for _ in range(PROCESSES)]
    bench = _Bench(build, text, helpers)
    emit(None)
    while True:
        emit(bench.answer(receive()))


class _Bench:
    def __init__(self, build: Build, text: str, helpers: Sequence["_Helper"] = ()) -> None:
        self._build, self._text, self._helpers = build, text, helpers
        self._callers = Callers()
        self._built: list[Any] = []
        self._chores: dict[str, Chore] = {}
        # No input comes twice, so a cache earns nothing, and one that has no bound shows in memory.
        self._numbers = itertools.count()

    def _subject(self) -> Any:
        if not self._built:
            self._built.append(self._build())
        return self._built[0]

    def answer(self, order: Order) -> Any:
        if order.verb == "modules":
            return _modules()
        if order.work.driver == "processes":
            return self._in_processes(order)
        if order.verb == "weigh":
            return self._weigh(order)
        spans = self.spans(order)
        return spans if isinstance(spans, Refusal) else _turn(spans, self._chores[order.work.name].units)

    def spans(self, order: Order) -> list[_Span] | Refusal:
        subject, work = self._subject(), order.work
        try:
            if work.name not in self._chores:
                self._chores[work.name] = chore_for(work.name, subject, self._text)
            chore = self._chores[work.name]
            call = blocking(chore.call, chore.awaited)
            if work.workers > 1:  # settings that another workload left behind change now, and not in a race
                call(next(self._numbers))
            if work.driver == "asyncio":
                tasks = self._tasks(chore, work.workers, order.calls)
                return asyncio.run_coroutine_threadsafe(tasks, invoke.event_loop()).result()
            return self._callers.run(work.workers, lambda: self._calls(call, order.calls))
        except BaseException as error:
            raised = outcome_of(invoke.failure(error))
            where = f" (at {raised.place})" if raised.place else ""
            return Refusal(raised.text + where, offered=not isinstance(error, AttributeError | TypeError))

    def _calls(self, call: Callable[[int], Any], calls: int) -> _Span:
        clock, beat, latencies = time.perf_counter, pulse.beat, array("d")
        start = before = clock()
        for number in itertools.islice(self._numbers, calls):
            call(number)
            beat()
            now = clock()
            latencies.append(now - before)
            before = now
        return start, before, latencies

    async def _tasks(self, chore: Chore, workers: int, calls: int) -> list[_Span]:
        async def task() -> _Span:
            latencies = array("d")
            start = before = time.perf_counter()
            for number in itertools.islice(self._numbers, calls):
                await (chore.call(number) if chore.awaited else asyncio.to_thread(chore.call, number))
                pulse.beat()
                now = time.perf_counter()
                latencies.append(now - before)
                before = now
            return start, before, latencies

        return await asyncio.gather(*(task() for _ in range(workers)))

    def _in_processes(self, order: Order) -> Turn | Refusal:
        for helper in self._helpers:
            helper.give(replace(order, work=Work(order.work.name)))
        answers = [helper.answer() for helper in self._helpers]
        refusal = next((each for each in answers if isinstance(each, Refusal)), None)
        return refusal or _turn([span for spans in answers for span in spans], 1)

    def _weigh(self, order: Order) -> Sizes | Refusal:
        """This must be a new process's first order, so that the subject is built between the readings."""
        ours = {helper.pid for helper in self._helpers}
        self._callers.run(order.work.workers, lambda: None)
        before = footprint.private_bytes(ours)
        if isinstance(refusal := self.spans(order), Refusal):
            return refusal
        memory, pickled = max(0, footprint.private_bytes(ours) - before), None
        if order.pickling:
            with suppress(Exception):  # the `pickle.*` scenarios say whether that is a fault
                pickled = len(pickle.dumps(self._subject()))
        return Sizes(memory, pickled)


def _turn(spans: Sequence[_Span], units_per_call: int) -> Turn:
    latencies = array("d", itertools.chain.from_iterable(each for *_, each in spans))
    seconds = max(span[1] for span in spans) - min(span[0] for span in spans)
    return Turn(seconds, latencies, len(latencies) * units_per_call)


def _modules() -> dict[str, str]:
    # Through `__dict__`, because a lazy module imports things when it is asked for an attribute.
    files = {name: getattr(each, "__dict__", {}).get("__file__") for name, each in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str)}


class _Helper:
    """One process of the `processes` driver, with a subject of its own."""

    def __init__(self, build: Build, text: str) -> None:
        context = multiprocessing.get_context("fork")
        self._orders, theirs = context.Pipe()
        self._process = context.Process(target=_help, args=(build, text, theirs))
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


def _help(build: Build, text: str, orders: Connection) -> None:
    bench = _Bench(build, text)
    while True:
        orders.send(bench.spans(orders.recv()))
