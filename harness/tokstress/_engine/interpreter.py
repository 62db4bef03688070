"""Loads parcels in a new interpreter, which shares no module, global or hash seed with this one."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection

from tokstress._data.arrivals import Arrival, Parcel, Patience
from tokstress._data.history import Breakdown
from tokstress._engine import parcels
from tokstress._engine.far_side import Errand, in_background, lookout, report_stacks_to

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from tokstress._engine.interpreter import serve; serve(int(sys.argv[1]), sys.argv[2])"
)


def serve(descriptor: int, stacks: str) -> None:
    report_stacks_to(stacks)
    with Connection(descriptor) as connection:
        ask = connection.recv().start()
        while True:
            parcel, twice = connection.recv()
            connection.send(parcels.unpack(parcel, ask, twice=twice))


def default_path() -> list[str]:
    """Where this Python looks when it starts, in this folder."""
    line = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.path))"]
    path: list[str] = json.loads(
        subprocess.run(line, capture_output=True, check=True).stdout.splitlines()[-1]
    )
    return [os.path.abspath(entry) for entry in path]


def deliver(sent: Sequence[tuple[Parcel, bool]], errand: Errand, patience: Patience) -> Iterator[Arrival]:
    """Each parcel, and whether it goes round twice. Those after a hang or a crash are not tried."""
    ours, theirs = socket.socketpair()
    with lookout(patience) as watching, Connection(ours.detach()) as connection:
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
                result = watching.wait(in_background(lambda: exchange(*[errand] * (number == 0), item)))  # noqa: B023
                if isinstance(result, Breakdown):
                    yield replace(item[0].arrival, breakdown=result)
                    return
                yield result
        finally:
            process.kill()
            process.wait()
