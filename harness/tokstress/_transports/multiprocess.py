"""These transports send a subject through real `multiprocessing`: by queue, pipe, pool or process argument.

Starting a process costs seconds of imports, so one pool worker serves all four. The arguments of its
initializer stand for the arguments of a `Process`.
"""

import multiprocessing
import multiprocessing.queues
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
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
    """One way of sending through `multiprocessing`, under one start method."""

    def __init__(self, channel: str, start_method: str) -> None:
        self.name, self.description = f"{channel}:{start_method}", CHANNELS[channel]
        self.channel, self.start_method = channel, start_method

    def group(self) -> str:
        return self.start_method

    def carry(self, subject: Any, task: Task) -> Arrival:
        return next(self.carry_all([self], subject, task))

    def carry_all(self, group: Sequence[Transport], subject: Any, task: Task) -> Iterator[Arrival]:
        return _send_to_worker(subject, cast(Sequence[Channel], group), task.remote_task(True), task.patience)


@dataclass(frozen=True)
class Envelope:
    """A wrapper that has `multiprocessing` pickle a subject as usual, but deliver it as a `Packet` of bytes.

    A bare subject that failed to unpickle would end the worker with no message, and under spawn would leave
    the parent writing to a pipe for ever. Under fork, arguments are inherited, and the envelope arrives
    unchanged.
    """

    subject: Any
    transport: Transport

    def __reduce__(self) -> tuple[Any, ...]:
        packet = dumping.pack(self.subject, self.transport)
        return Packet, (packet.arrival, packet.payload)


def opened(sent: Packet | Envelope, ask: dumping.Ask) -> Arrival:
    """Take the subject out of what arrived in a worker, and call it."""
    if isinstance(sent, Packet):
        return dumping.unpack(sent, ask)
    return dumping.call_copy(Arrival(sent.transport.name), sent.subject, ask)


class _Queue(multiprocessing.queues.Queue):  # type: ignore[type-arg]
    """A `multiprocessing.Queue` that reports an item which could not be pickled."""

    dropped: BaseException | None = None

    def _on_queue_feeder_error(self, error: BaseException, _: Any) -> None:
        """Keep the pickling error and unblock the consumer. The default method only prints the error."""
        self.dropped = error
        self.put(None)


_worker: dict[str, Any] = {}
"""The state of the pool's worker process: its `ask` function, and its end of each channel."""


def _start_worker(remote_task: RemoteTask, stacks: str, queue: Any, pipe: Any, argument: Any) -> None:
    report_stacks_to(stacks)
    _worker.update(ask=remote_task.start(), queue=queue.get, pipe=pipe.recv, process=argument)


def _receive(transport: Channel, sent: Any = None) -> Arrival:
    end = _worker.get(transport.channel, sent)
    if callable(end):
        return dumping.receive(Arrival(transport.name), end, _worker["ask"])
    return opened(end, _worker["ask"])


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Hide the main script within this block, so that a spawned child does not run it again."""
    main = sys.modules["__main__"]
    bare = ModuleType("__main__")
    sys.modules["__main__"] = bare
    vars(bare).update(vars(main), __spec__=None, __file__=None)
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def started(watching: Watchdog, start: Callable[[], Any]) -> Any:
    """Call `start`, which starts a worker process, and have the watchdog follow that process."""
    known = multiprocessing.active_children()
    with _main_hidden():
        result = start()
    for child in multiprocessing.active_children():
        if child not in known and child.pid:
            watching.follow(child.pid)
    return result


def _send_to_worker(
    subject: Any, chosen: Sequence[Channel], remote_task: RemoteTask, patience: Timeouts
) -> Iterator[Arrival]:
    """Send the subject over each chosen channel to one worker, and stop after a hang or a crash.

    The channels must all have the same start method.
    """
    context: Any = multiprocessing.get_context(chosen[0].start_method)
    by_channel = {each.channel: each for each in chosen}
    queue = _Queue(ctx=context)
    far_end, near_end = context.Pipe(duplex=False)
    queue.cancel_join_thread()
    argument = Envelope(subject, by_channel["process"]) if "process" in by_channel else None

    def send(transport: Channel) -> Arrival:
        name = transport.channel
        answer = pool.submit(_receive, transport, Envelope(subject, transport) if name == "pool" else None)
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
        if name == "queue":
            refusal = queue.dropped
        return dumping.failure_to_send(subject, transport, refusal) if refusal else arrival

    with watchdog(patience) as watching, closing(queue), near_end, far_end:
        arguments = (remote_task, watching.stacks, queue, far_end, argument)
        pool = ProcessPoolExecutor(1, context, _start_worker, arguments)
        try:
            started(watching, lambda: pool.submit(os.getpid))
            far_end.close()  # so that writing to a worker that has died raises
            # Process arguments are tried last: a forked worker inherits them, and an inherited subject may
            # hang it.
            for transport in sorted(chosen, key=lambda each: each.channel == "process"):
                answer = in_background(partial(send, transport))
                arrival = awaited(watching, transport.name, answer)
                yield arrival
                if arrival.breakdown:
                    return
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def awaited(watching: Watchdog, transport: str, answer: Future[Arrival]) -> Arrival:
    """Wait for the worker's answer. If the worker hangs or crashes, return an `Arrival` that says so."""
    result = watching.wait(answer)
    return Arrival(transport, breakdown=result) if isinstance(result, Breakdown) else result
