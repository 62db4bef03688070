"""Sends a subject through real `multiprocessing`: a queue, a pipe, a pool, process arguments, a DataLoader.

Starting a process costs seconds of imports, so one pool worker serves the first four: its initializer's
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
from typing import Any

from tokstress._data import transports
from tokstress._data.arrivals import Arrival, Parcel, Patience
from tokstress._data.history import Breakdown
from tokstress._engine import parcels
from tokstress._engine.far_side import Errand, Lookout, in_background, lookout, report_stacks_to


@dataclass(frozen=True)
class _Envelope:
    """Is dumped when and where `multiprocessing` dumps it, and arrives as a `Parcel`.

    A bare subject that failed to load would end the worker without a word, and under spawn leave its
    parent writing to a pipe for ever. Under fork, arguments are inherited, and this arrives as it is.
    """

    subject: Any
    transport: str

    def __reduce__(self) -> tuple[Any, ...]:
        parcel = parcels.pack(self.subject, self.transport)
        return Parcel, (parcel.arrival, parcel.payload)


def _opened(sent: Parcel | _Envelope, ask: parcels.Ask) -> Arrival:
    if isinstance(sent, Parcel):
        return parcels.unpack(sent, ask)
    return parcels.answered(Arrival(sent.transport), sent.subject, ask)


class _Queue(multiprocessing.queues.Queue):  # type: ignore[type-arg]
    dropped: BaseException | None = None

    def _on_queue_feeder_error(self, error: BaseException, _: Any) -> None:
        """The usual one only prints the error, and the consumer waits for ever."""
        self.dropped = error
        self.put(None)


_worker: dict[str, Any] = {}
"""In the pool's worker: its ends of the channels."""


def _start_worker(errand: Errand, stacks: str, queue: Any, pipe: Any, argument: Any) -> None:
    report_stacks_to(stacks)
    _worker.update(ask=errand.start(), queue=queue.get, pipe=pipe.recv, process=argument)


def _take(transport: str, sent: Any = None) -> Arrival:
    end = _worker.get(transports.channel(transport), sent)
    if callable(end):
        return parcels.receive(Arrival(transport), end, _worker["ask"])
    return _opened(end, _worker["ask"])


@contextmanager
def _main_hidden() -> Iterator[None]:
    """A spawned child runs the main script again, which a caller's test script may not expect."""
    main, sys.modules["__main__"] = sys.modules["__main__"], (bare := ModuleType("__main__"))
    vars(bare).update(vars(main), __spec__=None, __file__=None)
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _started(watching: Lookout, start: Callable[[], Any]) -> Any:
    known = multiprocessing.active_children()
    with _main_hidden():
        result = start()
    for child in multiprocessing.active_children():
        if child not in known and child.pid:
            watching.follow(child.pid)
    return result


def through_worker(
    subject: Any, chosen: Sequence[str], errand: Errand, patience: Patience
) -> Iterator[Arrival]:
    """The transports share one start method. Those after a hang or a crash are not tried."""
    context: Any = multiprocessing.get_context(transports.variant(chosen[0]))
    by_channel = {transports.channel(each): each for each in chosen}
    queue, (far_end, near_end) = _Queue(ctx=context), context.Pipe(duplex=False)
    queue.cancel_join_thread()
    argument = _Envelope(subject, by_channel["process"]) if "process" in by_channel else None

    def send(transport: str) -> Arrival:
        name = transports.channel(transport)
        answer = pool.submit(_take, transport, _Envelope(subject, transport) if name == "pool" else None)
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
        return parcels.refused(subject, transport, refusal) if refusal else arrival

    with lookout(patience) as watching, closing(queue), near_end, far_end:
        arguments = (errand, watching.stacks, queue, far_end, argument)
        pool = ProcessPoolExecutor(1, context, _start_worker, arguments)
        try:
            _started(watching, lambda: pool.submit(os.getpid))
            far_end.close()  # so that writing to a worker that has died raises
            # Arguments are last: a forked worker inherits them, and what it inherits may hang it.
            for transport in sorted(chosen, key=lambda each: transports.channel(each) == "process"):
                yield (arrival := _awaited(watching, transport, in_background(lambda: send(transport))))  # noqa: B023
                if arrival.breakdown:
                    return
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _awaited(watching: Lookout, transport: str, answer: Future[Arrival]) -> Arrival:
    result = watching.wait(answer)
    return Arrival(transport, breakdown=result) if isinstance(result, Breakdown) else result


@dataclass
class _Dataset:
    sent: Any
    errand: Errand
    stacks: str

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: int) -> Arrival:
        report_stacks_to(self.stacks)
        return _opened(self.sent, self.errand.start())


def _as_it_is(item: Arrival) -> Arrival:
    return item


def through_data_loader(subject: Any, transport: str, errand: Errand, patience: Patience) -> Arrival:
    from torch.utils.data import DataLoader

    with lookout(patience) as watching:
        loader = DataLoader(
            _Dataset(_Envelope(subject, transport), errand, watching.stacks),
            batch_size=None,
            num_workers=1,
            collate_fn=_as_it_is,
            multiprocessing_context=transports.variant(transport),
            generator=sys.modules["torch"].Generator(),  # or it draws its seed from the caller's
        )
        # Not on the main thread, where it would install a signal handler that raises when a worker ends.
        answer = in_background(lambda: list(_started(watching, lambda: iter(loader)))[0])  # noqa: RUF015
        return _awaited(watching, transport, answer)
