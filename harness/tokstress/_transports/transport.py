"""The seam for a transport."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any, Protocol

from tokstress._core.errors import HarnessError
from tokstress._core.history import Breakdown
from tokstress._subjects import by_value
from tokstress._transports import dumping
from tokstress._transports.arrival import Arrival, Timeouts
from tokstress._transports.remote import RemoteTask, in_background


@dataclass(frozen=True)
class Task:
    """`task(copy)` puts the questions to a copy of the subject. It pickles, and so does what it returns."""

    ask: dumping.Ask
    remote_task: Callable[[bool], RemoteTask]
    """For another process, given whether that is a relative of this one."""
    patience: Timeouts
    is_supervised: bool = True
    """A hang in this process will be noticed from outside."""

    def __call__(self, copy: Any) -> Arrival:
        return dumping.answered(Arrival(""), copy, self.ask)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.remote_task(True), os.getpid())


def _arrived(remote_task: RemoteTask, sender: int) -> Callable[[Any], Arrival]:
    ask = by_value.receive(remote_task.ask) if os.getpid() == sender else remote_task.start()
    return partial(dumping.answered, Arrival(""), ask=ask)


class Transport(Protocol):
    """A way in which programs hand an object on."""

    name: str
    """For `--transport`. After a colon comes its protocol or its start method, if it has several."""
    description: str
    is_bytes: bool = False
    """It only makes bytes, which any process may then load."""
    on_request: bool = False
    """It is tried only if it is named, and is not among `all`."""

    @abstractmethod
    def carry(self, subject: Any, task: Task) -> Arrival:
        """Send the subject over, and return what `task(copy)` gives there. Raise if it cannot be sent."""

    def missing(self) -> str:
        """Why it cannot be used here; empty if it can."""
        return ""

    def pickler(self) -> tuple[Any, int | None]:
        """The class and protocol with which to look for the part of a subject that cannot be sent."""
        return ForkingPickler, None

    def cache_key(self, subject: Any) -> str:
        """What its library files results under, if it has a cache."""
        return ""

    def group(self) -> str:
        """Those of one group share a far side: the first's `carry_all` gets them all."""
        return self.name

    def carry_all(self, group: Sequence["Transport"], subject: Any, task: Task) -> Iterator[Arrival]:
        work = partial(carried, self, subject, task)
        try:
            yield work() if task.is_supervised else in_background(work).result(task.patience.busy)
        except TimeoutError:
            yield Arrival(
                self.name, breakdown=Breakdown("hang", f"gave no answer in {task.patience.busy:g} s")
            )


def carried(transport: Transport, subject: Any, task: Task) -> Arrival:
    try:
        arrival = transport.carry(subject, task)
    except BaseException as error:
        try:
            transport.carry(None, task)
        except Exception as own:  # then the subject is not to blame
            raise HarnessError(f"the transport {transport.name} fails whatever it carries: {own!r}") from None
        return dumping.refused(subject, transport, error)
    if not isinstance(arrival, Arrival):
        raise HarnessError(f"the transport {transport.name} must return what the task gave")
    return replace(arrival, transport=transport.name)
