"""These transports only serialise or copy a subject: pickle, cloudpickle, `copy.deepcopy` and `copy.copy`."""

import copy
import pickle
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokstress._transports import dumping, interpreter
from tokstress._transports.arrival import Arrival
from tokstress._transports.transport import Task, Transport


class Pickle(Transport):
    description = "the pickle module, protocols 2 to the highest"
    is_bytes = True

    def __init__(self, protocol: int) -> None:
        self.name, self._protocol = f"pickle:{protocol}", protocol

    def pickler(self) -> tuple[Any, int | None]:
        return pickle.Pickler, self._protocol

    def group(self) -> str:
        return "bytes"

    def carry(self, subject: Any, task: Task) -> Arrival:
        return next(self.carry_all([self], subject, task))

    def carry_all(self, group: Sequence[Transport], subject: Any, task: Task) -> Iterator[Arrival]:
        """Send the subject to a new interpreter, both after one round trip and after two.

        A check does not use this method: to be quick, it unpickles the bytes in forks.
        """
        packed = [(dumping.pack(subject, each), each) for each in group]
        yield from (packet.arrival for packet, _ in packed if packet.payload is None)
        sent_twice = [(packet, each) for packet, each in packed if packet.payload is not None]
        sent_once = [(packet, None) for packet, _ in sent_twice]
        if sent_once:
            yield from interpreter.deliver([*sent_once, *sent_twice], task.remote_task(True), task.patience)


class Cloudpickle(Pickle):
    description = "as Ray, Dask and serving engines send objects"

    def __init__(self) -> None:
        self.name = "cloudpickle"

    def pickler(self) -> tuple[Any, int | None]:
        return interpreter.Interpreter().pickler()


class Deepcopy(Transport):
    name, description = "deepcopy", "copy.deepcopy, within one process"
    copied = staticmethod(copy.deepcopy)

    def pickler(self) -> tuple[Any, int | None]:
        return pickle.Pickler, None

    def carry(self, subject: Any, task: Task) -> Arrival:
        started = time.thread_time()
        arrived = self.copied(subject)
        seconds = time.thread_time() - started
        return replace(task(arrived), load_seconds=seconds)


class Copy(Deepcopy):
    name = "copy"
    description = "copy.copy of a logits processor, as engines make for each sample of a request"
    copied = staticmethod(copy.copy)  # type: ignore[assignment]
