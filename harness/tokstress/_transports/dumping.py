"""These are the steps that all transports share: pickling a subject, unpickling it, and calling the copy."""

from __future__ import annotations

import io
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tokstress._core.calls import Outcome
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import graph, heartbeat
from tokstress._transports import culprits
from tokstress._transports.arrival import Arrival, Packet, Pickling

Ask = Callable[[Any], tuple[Outcome, ...]]
"""A function that makes the test calls on an object, and returns their outcomes."""


def dumps(subject: Any, transport: Pickling) -> bytes:
    pickler, protocol = transport.pickler()
    pickler(file := io.BytesIO(), protocol).dump(subject)
    return file.getvalue()


def failure_to_send(subject: Any, transport: Pickling, error: BaseException) -> Arrival:
    """Return the record of a subject that could not be sent, with the parts that are to blame."""
    return Arrival(transport.name, culprits=culprits.undumpable(subject, transport, error))


def pack(subject: Any, transport: Pickling) -> Packet:
    """Pickle the subject as the transport would, and record the size and the time, or the failure."""
    # We measure CPU time, because other jobs run meanwhile.
    started = time.thread_time()
    try:
        payload = dumps(subject, transport)
    except BaseException as error:
        return Packet(failure_to_send(subject, transport, error))
    finally:
        heartbeat.beat()
    return Packet(
        Arrival(transport.name, size=len(payload), dump_seconds=time.thread_time() - started), payload
    )


def unpack(packet: Packet, ask: Ask, again: Pickling | None = None) -> Arrival:
    """Unpickle a packet and call the copy.

    With `again`, the copy first makes a second round trip that way.
    """
    if (payload := packet.payload) is None:
        return packet.arrival
    if again is None:
        return receive(packet.arrival, lambda: pickle.loads(payload), ask)
    try:
        repacked = pack(pickle.loads(payload), again)
    except BaseException as error:
        return _unloadable(packet.arrival, error)
    return unpack(repacked, ask)


def receive(arrival: Arrival, load: Callable[[], Any], ask: Ask) -> Arrival:
    """Get the copy from `load`, call it, and add the results or the loading error to `arrival`."""
    started = time.thread_time()
    try:
        arrived = load()
    except BaseException as error:
        return _unloadable(arrival, error)
    finally:
        heartbeat.beat()
    return call_copy(replace(arrival, load_seconds=time.thread_time() - started), arrived, ask)


def _unloadable(arrival: Arrival, error: BaseException) -> Arrival:
    return replace(arrival, unloadable=outcome_of(Raised(error)), suspect=culprits.suspect(error))


def call_copy(arrival: Arrival, arrived: Any, ask: Ask) -> Arrival:
    """Add to `arrival` the state of the copy that `arrived`, and the outcomes of calling that copy."""
    # multiprocessing shares tensors and does not copy them, so calling one copy would change the state of the
    # next.
    for tensor in graph.tensors(arrived):
        if tensor.device.type == "cpu" and tensor.is_shared():
            tensor.data = tensor.data.clone()
    return replace(arrival, state=graph.describe(arrived), outcomes=ask(arrived))
