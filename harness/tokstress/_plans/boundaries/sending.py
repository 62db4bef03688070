"""The jobs that send a subject, and the subject that stays at home to compare it with."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokstress._core.calls import READ, Call, Outcome
from tokstress._core.errors import Inconclusive
from tokstress._core.history import Write
from tokstress._core.jobs import Build, Emit
from tokstress._core.subject import Recipe
from tokstress._core.wording import spell
from tokstress._plans import findings
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._plans.serial import Serial
from tokstress._processes.child import BrokeDown
from tokstress._subjects import devices, holding, requests
from tokstress._subjects.building import deployed_path, load_factory, load_requests
from tokstress._subjects.invoke import ask, perform
from tokstress._tracing import graph, heartbeat
from tokstress._tracing.idleness import wait_until
from tokstress._transports import dumping, registry
from tokstress._transports.arrival import Arrival, Packet, Timeouts
from tokstress._transports.remote import PARALLELISM, RemoteTask, in_background
from tokstress._transports.transport import Task

_CROWD = 8
_QUIET = 0.02
_SWITCH_INTERVAL = 1e-4


@dataclass(frozen=True)
class Journey:
    """What is done to a subject, how it is sent, and what its copy is asked."""

    transports: tuple[str, ...]
    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    changes: tuple[Call, ...] = ()
    twice: bool = False
    """The far side sends its copy round once more. For pickle and cloudpickle only, as is `beside`."""
    beside: Call | None = None
    """Other threads make this call while the subject is dumped."""
    held: bool = False
    """They stand still inside the tokenizer, and do not run on."""


@dataclass(frozen=True)
class Original:
    """The subject that stayed behind."""

    outcomes: tuple[Outcome, ...]
    state: Mapping[str, str]
    """What it held when it was sent."""
    overlaps: int = 0
    asleep: float = 0.0
    """Seconds in which its answers used no CPU."""
    moved: tuple[Write, ...] = ()
    """What changed in it while it was sent, and its copy was used."""


def _prepared(build: Build, *calls: Call) -> Any:
    os.environ[PARALLELISM] = "false"  # some transports fork, and `fork.parallel` is about that
    ask(calls, subject := build())
    return subject


def stay(build: Build, before: Sequence[Call], probes: Sequence[Call]) -> Original:
    """The `Original` of a subject that is sent nowhere."""
    subject = _prepared(build, *before)
    state, lead = graph.describe(subject), time.perf_counter() - time.process_time()
    outcomes = ask(probes, subject)
    return Original(outcomes, state, asleep=max(0.0, time.perf_counter() - time.process_time() - lead))


def _make_requests(recipe: Recipe, probes: Sequence[Call], copy: Any) -> tuple[Outcome, ...]:
    load_requests(recipe)
    outcomes = ask(probes, copy)
    requests.tear_down()
    return outcomes


def _remote_task(recipe: Recipe, probes: Sequence[Call], related: bool) -> RemoteTask:
    """A spawned worker imports the program again, and has its parent's path. A remote one has neither."""
    name = os.path.basename(recipe.target).rpartition(".py:")[0]
    # Neither could import a factory that came as an object, or a file whose name was already taken.
    is_ours = recipe.source == "pickle" or (recipe.source == "file" and f"{name}_" in sys.modules)
    imports = is_ours or (related and recipe.source in ("file", "module"))
    prepare = partial(load_factory, recipe) if imports else int
    asks = partial(_make_requests, recipe, probes) if recipe.requests else partial(ask, probes)
    functions = (pickle.dumps((each, ())) for each in (prepare, asks))
    return RemoteTask(list(sys.path) if related else deployed_path(recipe), *functions)


def send(
    build: Build,
    emit: Emit[RemoteTask | Packet | Arrival | Original],
    plan: Journey,
    recipe: Recipe,
    patience: Timeouts,
    longest: float,
) -> None:
    """Over one group of transports. Emit an `Arrival` for each, and the `Original`.

    Those that only make bytes give an `RemoteTask` and a `Packet` for each instead, for `unpack`.
    """
    if plan.held:
        holding.catch_new_threads()
    subject = _prepared(build, *plan.before, *plan.changes)
    state, overlaps = graph.describe(subject), 0
    task = Task(partial(ask, plan.probes), partial(_remote_task, recipe, plan.probes), patience)
    if not registry.named(plan.transports[0]).is_bytes:
        for arrival in registry.carry(subject, plan.transports, task):
            emit(arrival)
        moved = graph.differences(state, graph.describe(subject))
        return emit(Original(ask(plan.probes, subject), state, moved=moved))
    emit(task.remote_task(True))
    for step, transport in enumerate(map(registry.named, plan.transports)):
        heartbeat.mark(step)
        dump = partial(dumping.pack, subject, transport)
        if plan.beside is None:
            packet = dump()
        elif plan.held:
            packet, met = _while_held(subject, plan.beside, dump, longest)
            overlaps += met
        else:
            with running(subject, plan.beside):
                packet, overlaps = dump(), overlaps + 1
        emit(packet)
    moved = graph.differences(state, graph.describe(subject)) if plan.beside is None else ()
    return emit(Original(ask(plan.probes, subject), state, overlaps, moved=moved))


def _while_held(subject: Any, call: Call, dump: Callable[[], Packet], longest: float) -> tuple[Packet, int]:
    with holding.crowd(subject, call, _CROWD, _QUIET, longest) as inside:
        dumped = in_background(partial(_unhooked, dump))
        wait_until(dumped.done, _QUIET, longest)  # waiting for the callers is sound too
    return dumped.result(), inside


def _unhooked(dump: Callable[[], Packet]) -> Packet:
    sys.setprofile(None)
    return dump()


@contextmanager
def running(subject: Any, call: Call) -> Iterator[None]:
    stop, started = threading.Event(), threading.Barrier(3)

    def keep_calling() -> None:
        perform(subject, holding.unseen(call))
        started.wait()
        # No beat, or a dump that hangs would never be noticed.
        with heartbeat.muted():
            while not stop.is_set():
                perform(subject, holding.unseen(call))

    callers, interval = [in_background(keep_calling) for _ in range(2)], sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    started.wait()
    try:
        yield
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        for each in callers:
            each.result()


def unpack(_: Build, remote_task: RemoteTask, packet: Packet, twice: bool, device: str) -> Arrival:
    """In a fork of the bare server, which never built the subject: globals are missed as in a real worker."""
    ask = remote_task.start()
    if device == "hpu":
        devices.load_bridge()
    return dumping.unpack(packet, ask, registry.named(packet.arrival.transport) if twice else None)


class Unsent:
    """What a subject answers that is sent nowhere."""

    def __init__(self, references: References) -> None:
        self._lab = references.lab
        self._known: dict[object, Original] = {}

    def after(self, before: Sequence[Call], probes: Sequence[Call], *, rebuild: bool = False) -> Original:
        key = (*before, None, *probes, rebuild)
        if key not in self._known:
            try:
                self._known[key] = self._lab.run(stay, before, probes, rebuild=rebuild)
            except BrokeDown as error:
                raise Fault(findings.of_breakdown(error.breakdown, Serial((*before, *probes)))) from None
        return self._known[key]

    def first_wrong(
        self, before: Sequence[Call], changes: Sequence[Call], probes: Sequence[Call], got: Sequence[Outcome]
    ) -> int | None:
        expected = self.after((*before, *changes), probes).outcomes
        for index, (probe, right, actual) in enumerate(zip(probes, expected, got, strict=False)):
            if actual == right:
                continue
            # A counter, a time or a process id may well differ in a copy.
            if probe.method == READ and self.after(changes, probes, rebuild=True).outcomes[index] != right:
                continue
            again = self._lab.run(stay, (*before, *changes), probes)
            if again.outcomes[index] != right:
                raise Inconclusive(f"{spell(probe)} gives different results on fresh subjects")
            return index
        return None
