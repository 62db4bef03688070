"""`Transport` is the protocol that every way of sending a subject implements, those of plugins included."""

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
    """The work to do on a copy of the subject: `task(copy)` makes the test calls, and returns an `Arrival`.

    Both the task and its result can be pickled.
    """

    ask: dumping.Ask
    remote_task: Callable[[bool], RemoteTask]
    """A function that returns this task in a form that another process can run.

    Its argument says whether that process has this one's import path, as a spawned worker does.
    """
    patience: Timeouts
    is_supervised: bool = True
    """Whether a supervisor outside this process would notice a hang in it."""

    def __call__(self, copy: Any) -> Arrival:
        return dumping.call_copy(Arrival(""), copy, self.ask)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.remote_task(True), os.getpid())


def _arrived(remote_task: RemoteTask, sender: int) -> Callable[[Any], Arrival]:
    """Rebuild an unpickled `Task`, and prepare the process to run it if that is not the sender."""
    ask = by_value.receive(remote_task.ask) if os.getpid() == sender else remote_task.start()
    return partial(dumping.call_copy, Arrival(""), ask=ask)


class Transport(Protocol):
    """A way in which programs copy an object or send it to another process, such as pickle or a queue."""

    name: str
    """The name for `--transport`.

    If the transport has variants, the variant follows a colon: `queue:spawn`.
    """
    description: str
    is_bytes: bool = False
    """Whether the transport only turns an object into bytes, which any process may then load."""
    on_request: bool = False
    """Whether the transport is tried only when the user names it, and so is not part of `all`."""

    @abstractmethod
    def carry(self, subject: Any, task: Task) -> Arrival:
        """Send the subject, and return what `task(copy)` returns at the far end.

        Raise if it cannot be sent.
        """

    def missing(self) -> str:
        """Return the reason why this transport cannot be used on this machine, or "" if it can."""
        return ""

    def pickler(self) -> tuple[Any, int | None]:
        """Return the pickler class and protocol for finding the part of a subject that cannot be sent."""
        return ForkingPickler, None

    def cache_key(self, subject: Any) -> str:
        """Return the key under which this transport's library would cache the subject, or "" if none."""
        return ""

    def group(self) -> str:
        """Return the name of this transport's group. Transports of one group share a receiving process.

        `carry_all` is called only on the first transport of a group, and is given the whole group.
        """
        return self.name

    def carry_all(self, group: Sequence["Transport"], subject: Any, task: Task) -> Iterator[Arrival]:
        """Send the subject over each transport of the group. This default suits a group of one."""
        work = partial(carried, self, subject, task)
        try:
            yield work() if task.is_supervised else in_background(work).result(task.patience.busy)
        except TimeoutError:
            yield Arrival(
                self.name, breakdown=Breakdown("hang", f"gave no answer in {task.patience.busy:g} s")
            )


def carried(transport: Transport, subject: Any, task: Task) -> Arrival:
    """Call `transport.carry`. If it fails, return an `Arrival` that names the parts that are to blame."""
    try:
        arrival = transport.carry(subject, task)
    except BaseException as error:
        try:
            transport.carry(None, task)
        except Exception as own:  # The transport cannot even carry None, so the subject is not to blame.
            raise HarnessError(f"the transport {transport.name} fails whatever it carries: {own!r}") from None
        return dumping.failure_to_send(subject, transport, error)
    if not isinstance(arrival, Arrival):
        raise HarnessError(f"the transport {transport.name} must return what the task gave")
    return replace(arrival, transport=transport.name)
