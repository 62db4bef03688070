"""These jobs send a subject over a transport, and record what a subject that is never sent answers."""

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
"""The most threads that are held inside the tokenizer while the subject is dumped."""
_QUIET = 0.02
_SWITCH_INTERVAL = 1e-4


@dataclass(frozen=True)
class Journey:
    """A journey says what is done to a subject, how the subject is sent, and which calls its copy gets."""

    transports: tuple[str, ...]
    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    changes: tuple[Call, ...] = ()
    twice: bool = False
    """Whether the far side dumps and loads its copy once more. This is for pickle and cloudpickle only."""
    beside: Call | None = None
    """Other threads make this call while the subject is dumped. This is for pickle and cloudpickle only."""
    held: bool = False
    """Whether the threads that make the call `beside` are held inside the tokenizer, or run freely."""


@dataclass(frozen=True)
class Original:
    """This records the answers and the state of a subject that stayed in its own process."""

    outcomes: tuple[Outcome, ...]
    state: Mapping[str, str]
    """A description of the subject's state just before it was sent, keyed by attribute path."""
    overlaps: int = 0
    asleep: float = 0.0
    """The seconds for which the probes used no CPU."""
    moved: tuple[Write, ...] = ()
    """The changes to the subject's state while it was being sent and its copy was being used."""


def _prepared(build: Build, *calls: Call) -> Any:
    # Some transports fork. Forking with parallelism on is a fault of its own, which `fork.parallel` checks.
    os.environ[PARALLELISM] = "false"
    subject = build()
    ask(calls, subject)
    return subject


def answer_unsent(build: Build, before: Sequence[Call], probes: Sequence[Call]) -> Original:
    """Make the calls on a subject that is never sent, and return its answers and its state."""
    subject = _prepared(build, *before)
    state = graph.describe(subject)
    off_cpu_before = time.perf_counter() - time.process_time()
    outcomes = ask(probes, subject)
    asleep = time.perf_counter() - time.process_time() - off_cpu_before
    return Original(outcomes, state, asleep=max(0.0, asleep))


def _make_requests(recipe: Recipe, probes: Sequence[Call], copy: Any) -> tuple[Outcome, ...]:
    load_requests(recipe)
    outcomes = ask(probes, copy)
    requests.tear_down()
    return outcomes


def _remote_task(recipe: Recipe, probes: Sequence[Call], related: bool) -> RemoteTask:
    """Return the task with which another process prepares itself and makes the probes on its copy.

    A `related` process is a spawned worker, which imports the program again and has its parent's import path.
    An unrelated process has only the deployed code.
    """
    name = os.path.basename(recipe.target).rpartition(".py:")[0]
    # No worker could import a factory that came as an object, or a file whose module name was already taken.
    needs_our_loader = recipe.source == "pickle" or (recipe.source == "file" and f"{name}_" in sys.modules)
    imports = needs_our_loader or (related and recipe.source in ("file", "module"))
    prepare = partial(load_factory, recipe) if imports else int  # `int()` is a no-op that pickles anywhere.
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
    """Send the subject over one group of transports. Emit an `Arrival` for each, and then the `Original`.

    For transports that only make bytes, emit one `RemoteTask` and then a `Packet` for each transport, in
    place of the arrivals. `unpack` loads those packets in another process.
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
            with calling_in_background(subject, plan.beside):
                packet, overlaps = dump(), overlaps + 1
        emit(packet)
    moved = graph.differences(state, graph.describe(subject)) if plan.beside is None else ()
    return emit(Original(ask(plan.probes, subject), state, overlaps, moved=moved))


def _while_held(subject: Any, call: Call, dump: Callable[[], Packet], longest: float) -> tuple[Packet, int]:
    """Dump the subject while threads are held inside the call. Return the packet and the number held."""
    with holding.crowd(subject, call, _CROWD, _QUIET, longest) as inside:
        dumped = in_background(partial(_dump_without_hooks, dump))
        wait_until(dumped.done, _QUIET, longest)  # A sound dump may wait for the held calls to end.
    return dumped.result(), inside


def _dump_without_hooks(dump: Callable[[], Packet]) -> Packet:
    sys.setprofile(None)
    return dump()


@contextmanager
def calling_in_background(subject: Any, call: Call) -> Iterator[None]:
    """Within this block, two other threads make the call again and again."""
    stop, started = threading.Event(), threading.Barrier(3)

    def keep_calling() -> None:
        perform(subject, holding.unseen(call))
        started.wait()
        # These calls must not count as progress, or a dump that hangs would never be noticed.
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
    """Load a packet, and make the probes on the copy.

    This job runs in a process that never built the subject, so it lacks the factory's globals as a real
    worker would.
    """
    ask = remote_task.start()
    if device == "hpu":
        devices.load_bridge()
    return dumping.unpack(packet, ask, registry.named(packet.arrival.transport) if twice else None)


class Unsent:
    """This class finds out what a subject that is never sent answers, and caches the results."""

    def __init__(self, references: References) -> None:
        self._lab = references.lab
        self._known: dict[object, Original] = {}

    def after(self, before: Sequence[Call], probes: Sequence[Call], *, rebuild: bool = False) -> Original:
        """Return the answers to the probes, and the state, of a fresh subject after the calls `before`."""
        key = (*before, None, *probes, rebuild)
        if key not in self._known:
            try:
                self._known[key] = self._lab.run(answer_unsent, before, probes, rebuild=rebuild)
            except BrokeDown as error:
                raise Fault(findings.of_breakdown(error.breakdown, Serial((*before, *probes)))) from None
        return self._known[key]

    def first_wrong(
        self, before: Sequence[Call], changes: Sequence[Call], probes: Sequence[Call], got: Sequence[Outcome]
    ) -> int | None:
        """Return the index of the first probe whose outcome in `got` is wrong, or None if all are right."""
        expected = self.after((*before, *changes), probes).outcomes
        for index, (probe, right, actual) in enumerate(zip(probes, expected, got, strict=False)):
            if actual == right:
                continue
            # A counter, a time or a process id may well differ in a copy.
            if probe.method == READ and self.after(changes, probes, rebuild=True).outcomes[index] != right:
                continue
            again = self._lab.run(answer_unsent, (*before, *changes), probes)
            if again.outcomes[index] != right:
                raise Inconclusive(f"{spell(probe)} gives different results on fresh subjects")
            return index
        return None
