"""Sends a subject through real `multiprocessing`: a queue, a pipe, a pool, process arguments.

Starting a process costs seconds of imports, so one pool worker serves all four: its initializer's
arguments are those of a `Process`.
"""

import multiprocessing
import multiprocessing.queues
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

from tokstress._core.history import Breakdown
from tokstress._transports import dumping
from tokstress._transports.arrival import Arrival, Packet, Timeouts
from tokstress._transports.remote import RemoteTask, Watchdog, in_background, report_stacks_to, watchdog
from tokstress._transports.transport import Task, Transport

START_METHODS = ("spawn", "forkserver", "fork")
CHANNELS = {
    "queue": "a multiprocessing.Queue",
    "pipe": "a multiprocessing.Pipe",
    "process": "the arguments of a multiprocessing.Process",
    "pool": "a task for a process pool",
}


class Channel(Transport):
    def __init__(self, channel: str, start_method: str) -> None:
        self.name, self.description = f"{channel}:{start_method}", CHANNELS[channel]
        self.channel, self.start_method = channel, start_method

    def group(self) -> str:
        return self.start_method

    def carry(self, subject: Any, task: Task) -> Arrival:
        return next(self.carry_all([self], subject, task))

    def carry_all(self, group: Sequence[Transport], subject: Any, task: Task) -> Iterator[Arrival]:
        return _through_worker(subject, cast(Sequence[Channel], group), task.remote_task(True), task.patience)


@dataclass(frozen=True)
class Envelope:
    """Is dumped when and where `multiprocessing` dumps it, and arrives as a `Packet`.

    A bare subject that failed to load would end the worker without a word, and under spawn leave its
    parent writing to a pipe for ever. Under fork, arguments are inherited, and this arrives as it is.
    """

    subject: Any
    transport: Transport

    def __reduce__(self) -> tuple[Any, ...]:
        packet = dumping.pack(self.subject, self.transport)
        return Packet, (packet.arrival, packet.payload)


def opened(sent: Packet | Envelope, ask: dumping.Ask) -> Arrival:
    if isinstance(sent, Packet):
        return dumping.unpack(sent, ask)
    return dumping.answered(Arrival(sent.transport.name), sent.subject, ask)


class _Queue(multiprocessing.queues.Queue):  # type: ignore[type-arg]
    dropped: BaseException | None = None

    def _on_queue_feeder_error(self, error: BaseException, _: Any) -> None:
        """The usual one only prints the error, and the consumer waits for ever."""
        self.dropped = error
        self.put(None)


_worker: dict[str, Any] = {}
"""In the pool's worker: its ends of the channels."""


def _start_worker(remote_task: RemoteTask, stacks: str, queue: Any, pipe: Any, argument: Any) -> None:
    report_stacks_to(stacks)
    _worker.update(ask=remote_task.start(), queue=queue.get, pipe=pipe.recv, process=argument)


def _take(transport: Channel, sent: Any = None) -> Arrival:
    end = _worker.get(transport.channel, sent)
    if callable(end):
        return dumping.receive(Arrival(transport.name), end, _worker["ask"])
    return opened(end, _worker["ask"])


@contextmanager
def _main_hidden() -> Iterator[None]:
    """A spawned child runs the main script again, which a caller's test script may not expect."""
    main, sys.modules["__main__"] = sys.modules["__main__"], (bare := ModuleType("__main__"))
    vars(bare).update(vars(main), __spec__=None, __file__=None)
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def started(watching: Watchdog, start: Callable[[], Any]) -> Any:
    known = multiprocessing.active_children()
    with _main_hidden():
        result = start()
    for child in multiprocessing.active_children():
        if child not in known and child.pid:
            watching.follow(child.pid)
    return result


def _through_worker(
    subject: Any, chosen: Sequence[Channel], remote_task: RemoteTask, patience: Timeouts
) -> Iterator[Arrival]:
    """The transports share one start method. Those after a hang or a crash are not tried."""
    context: Any = multiprocessing.get_context(chosen[0].start_method)
    by_channel = {each.channel: each for each in chosen}
    queue, (far_end, near_end) = _Queue(ctx=context), context.Pipe(duplex=False)
    queue.cancel_join_thread()
    argument = Envelope(subject, by_channel["process"]) if "process" in by_channel else None

    def send(transport: Channel) -> Arrival:
        name = transport.channel
        answer = pool.submit(_take, transport, Envelope(subject, transport) if name == "pool" else None)
        refusal: BaseException | None = None
        if name == "queue":
            queue.put(subject)
        elif name == "pipe":
            try:
                near_end.send(subject)
            except Exception as error:
                refusal = error
                near_end.send(None)
        arrival = answer.result()
        refusal = queue.dropped if name == "queue" else refusal
        return dumping.refused(subject, transport, refusal) if refusal else arrival

    with watchdog(patience) as watching, closing(queue), near_end, far_end:
        arguments = (remote_task, watching.stacks, queue, far_end, argument)
        pool = ProcessPoolExecutor(1, context, _start_worker, arguments)
        try:
            started(watching, lambda: pool.submit(os.getpid))
            far_end.close()  # so that writing to a worker that has died raises
            # Arguments are last: a forked worker inherits them, and what it inherits may hang it.
            for transport in sorted(chosen, key=lambda each: each.channel == "process"):
                yield (arrival := awaited(watching, transport.name, in_background(lambda: send(transport))))  # noqa: B023
                if arrival.breakdown:
                    return
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def awaited(watching: Watchdog, transport: str, answer: Future[Arrival]) -> Arrival:
    result = watching.wait(answer)
    return Arrival(transport, breakdown=result) if isinstance(result, Breakdown) else result
