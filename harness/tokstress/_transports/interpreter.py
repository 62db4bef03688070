"""Loads dumped subjects in a new interpreter, which shares no module, global or hash seed with this one."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from tokstress._core.history import Breakdown
from tokstress._transports import dumping
from tokstress._transports.arrival import Arrival, Packet, Timeouts
from tokstress._transports.remote import RemoteTask, in_background, report_stacks_to, watchdog
from tokstress._transports.transport import Task, Transport

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from tokstress._transports.interpreter import serve; serve(int(sys.argv[1]), sys.argv[2])"
)


class Interpreter(Transport):
    name, description = "interpreter", "cloudpickle, to an unrelated interpreter, as on a remote worker"

    def pickler(self) -> tuple[Any, int | None]:
        import cloudpickle

        return cloudpickle.Pickler, None

    def carry(self, subject: Any, task: Task) -> Arrival:
        if (packet := dumping.pack(subject, self)).payload is None:
            return packet.arrival
        [arrival] = deliver([(packet, None)], task.remote_task(False), task.patience)
        return arrival

    def carry_all(self, group: Sequence[Transport], subject: Any, task: Task) -> Iterator[Arrival]:
        yield self.carry(subject, task)  # `carry` supervises its own child


def serve(descriptor: int, stacks: str) -> None:
    report_stacks_to(stacks)
    with Connection(descriptor) as connection:
        ask = connection.recv().start()
        while True:
            packet, again = connection.recv()
            connection.send(dumping.unpack(packet, ask, again))


def default_path() -> list[str]:
    """Return the import path that this Python has when it is started in the current folder."""
    line = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.path))"]
    path: list[str] = json.loads(
        subprocess.run(line, capture_output=True, check=True).stdout.splitlines()[-1]
    )
    return [os.path.abspath(entry) for entry in path]


def deliver(
    sent: Sequence[tuple[Packet, Transport | None]], remote_task: RemoteTask, patience: Timeouts
) -> Iterator[Arrival]:
    """Load each packet in one new interpreter, and yield how it arrived.

    A packet's transport, if it has one, sends it on again there. We stop at the first hang or crash.
    """
    ours, theirs = socket.socketpair()
    with watchdog(patience) as watching, Connection(ours.detach()) as connection:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, str(theirs.fileno()), watching.stacks, *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"},
            )
        watching.follow(process.pid)

        def exchange(*messages: object) -> Arrival:
            for message in messages:
                connection.send(message)
            arrival: Arrival = connection.recv()
            return arrival

        try:
            for number, item in enumerate(sent):
                result = watching.wait(in_background(lambda: exchange(*[remote_task] * (number == 0), item)))  # noqa: B023
                if isinstance(result, Breakdown):
                    yield replace(item[0].arrival, breakdown=result)
                    return
                yield result
        finally:
            process.kill()
            process.wait()
