"""Dumping a subject, loading it, and asking the copy: what every transport does at its two ends."""

import copy
import io
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tokstress._data.arrivals import Arrival, Parcel
from tokstress._data.calls import Outcome
from tokstress._engine import culprits, graph, pulse
from tokstress._engine.outcomes import Raised, outcome_of

Ask = Callable[[Any], tuple[Outcome, ...]]
"""Puts the questions to an object."""


def dumps(subject: Any, transport: str) -> bytes:
    pickler, protocol = culprits.pickler(transport)
    pickler(file := io.BytesIO(), protocol).dump(subject)
    return file.getvalue()


def round_trip(subject: Any, transport: str) -> Any:
    return copy.deepcopy(subject) if transport == "deepcopy" else pickle.loads(dumps(subject, transport))


def refused(subject: Any, transport: str, error: BaseException) -> Arrival:
    return Arrival(transport, culprits=culprits.undumpable(subject, transport, error))


def pack(subject: Any, transport: str) -> Parcel:
    # CPU time, because other jobs run meanwhile.
    started = time.thread_time()
    try:
        payload = dumps(subject, transport)
    except BaseException as error:
        return Parcel(refused(subject, transport, error))
    finally:
        pulse.beat()
    return Parcel(Arrival(transport, size=len(payload), dump_seconds=time.thread_time() - started), payload)


def unpack(parcel: Parcel, ask: Ask, *, twice: bool = False) -> Arrival:
    if (payload := parcel.payload) is None:
        return parcel.arrival
    if not twice:
        return receive(parcel.arrival, lambda: pickle.loads(payload), ask)
    try:
        again = pack(pickle.loads(payload), parcel.arrival.transport)
    except BaseException as error:
        return _unloadable(parcel.arrival, error)
    return unpack(again, ask)


def receive(arrival: Arrival, load: Callable[[], Any], ask: Ask) -> Arrival:
    started = time.thread_time()
    try:
        arrived = load()
    except BaseException as error:
        return _unloadable(arrival, error)
    finally:
        pulse.beat()
    return answered(replace(arrival, load_seconds=time.thread_time() - started), arrived, ask)


def _unloadable(arrival: Arrival, error: BaseException) -> Arrival:
    return replace(arrival, unloadable=outcome_of(Raised(error)), suspect=culprits.suspect(error))


def answered(arrival: Arrival, arrived: Any, ask: Ask) -> Arrival:
    # multiprocessing shares tensors and does not copy them, so one copy's answers would move the next on.
    for tensor in graph.tensors(arrived):
        if tensor.device.type == "cpu" and tensor.is_shared():
            tensor.data = tensor.data.clone()
    return replace(arrival, state=graph.describe(arrived), outcomes=ask(arrived))


def deep_copy(subject: Any, ask: Ask) -> Arrival:
    started = time.thread_time()
    try:
        arrived = copy.deepcopy(subject)
    except BaseException as error:
        return refused(subject, "deepcopy", error)
    return answered(Arrival("deepcopy", load_seconds=time.thread_time() - started), arrived, ask)
