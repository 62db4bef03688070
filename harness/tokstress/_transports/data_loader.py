"""This transport sends a subject to a worker of torch's `DataLoader`, as part of the dataset."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from tokstress._transports.arrival import Arrival
from tokstress._transports.multiprocess import Envelope, awaited, opened, started
from tokstress._transports.remote import RemoteTask, in_background, report_stacks_to, watchdog
from tokstress._transports.transport import Task, Transport


@dataclass
class _Dataset:
    """A dataset whose only item is the result of calling the subject in the loader's worker."""

    sent: Any
    remote_task: RemoteTask
    stacks: str

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: int) -> Arrival:
        report_stacks_to(self.stacks)
        return opened(self.sent, self.remote_task.start())


def _identity(item: Arrival) -> Arrival:
    return item


class DataLoaderWorker(Transport):
    description = "the dataset of torch's DataLoader workers"

    def __init__(self, start_method: str) -> None:
        self.name, self._start_method = f"dataloader:{start_method}", start_method

    def missing(self) -> str:
        return "" if find_spec("torch") else "DataLoader workers need torch, which is not installed"

    def carry(self, subject: Any, task: Task) -> Arrival:
        from torch.utils.data import DataLoader

        with watchdog(task.patience) as watching:
            loader = DataLoader(
                _Dataset(Envelope(subject, self), task.remote_task(True), watching.stacks),
                batch_size=None,
                num_workers=1,
                collate_fn=_identity,
                multiprocessing_context=self._start_method,
                # Without a generator of its own, the loader draws a seed from the caller's global one.
                generator=sys.modules["torch"].Generator(),
            )
            # On the main thread, the loader would install a signal handler that raises when a worker ends.
            answer = in_background(lambda: list(started(watching, lambda: iter(loader)))[0])  # noqa: RUF015
            return awaited(watching, self.name, answer)

    def carry_all(self, group: Sequence[Transport], subject: Any, task: Task) -> Iterator[Arrival]:
        yield self.carry(subject, task)  # `carry` has its own watchdog, so the default timeout is not needed.
