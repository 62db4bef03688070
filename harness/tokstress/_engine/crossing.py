"""The jobs of a `Crossing` and a `Drift`."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tokstress._data import transports
from tokstress._data.arrivals import Arrival, Drifted, Original, Parcel, Patience
from tokstress._data.audits import Crossing, Drift
from tokstress._data.calls import Call, Outcome
from tokstress._data.history import Write
from tokstress._data.subject import Recipe
from tokstress._engine import channels, devices, graph, holding, interpreter, parcels, pulse
from tokstress._engine.build import deployed_path, load_factory
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.far_side import PARALLELISM, Errand, in_background
from tokstress._engine.idleness import comes_true
from tokstress._engine.invoke import perform
from tokstress._engine.outcomes import outcome_of

_CROWD = 8
_QUIET = 0.02
_SWITCH_INTERVAL = 1e-4


def ask(calls: Sequence[Call], subject: Any) -> tuple[Outcome, ...]:
    return tuple(outcome_of(perform(subject, call)) for call in calls)


def _prepared(build: Build, *calls: Call) -> Any:
    os.environ[PARALLELISM] = "false"  # some transports fork, and `fork.parallel` is about that
    ask(calls, subject := build())
    return subject


def stay(build: Build, emit: Emit, before: Sequence[Call], probes: Sequence[Call]) -> None:
    """Emit the `Original` of a subject that is sent nowhere."""
    subject = _prepared(build, *before)
    state, lead = graph.describe(subject), time.perf_counter() - time.process_time()
    outcomes = ask(probes, subject)
    emit(Original(outcomes, state, asleep=max(0.0, time.perf_counter() - time.process_time() - lead)))


def _errand(recipe: Recipe, probes: Sequence[Call], *, related: bool = True) -> Errand:
    """A spawned worker imports the program again, and has its parent's path. A remote one has neither."""
    name = os.path.basename(recipe.target).rpartition(".py:")[0]
    # Neither could import a factory that came as an object, or a file whose name was already taken.
    is_ours = recipe.source == "pickle" or (recipe.source == "file" and f"{name}_" in sys.modules)
    imports = is_ours or (related and recipe.source in ("file", "module"))
    prepare = partial(load_factory, recipe) if imports else int
    functions = (pickle.dumps((each, ())) for each in (prepare, partial(ask, probes)))
    return Errand(list(sys.path) if related else deployed_path(recipe), *functions)


def pack(build: Build, emit: Emit, plan: Crossing, recipe: Recipe, longest: float) -> None:
    """Emit an `Errand`, a `Parcel` for each transport, and the `Original`."""
    if plan.held:
        holding.catch_new_threads()
    subject = _prepared(build, *plan.before, *plan.changes)
    emit(_errand(recipe, plan.probes))
    state, overlaps = graph.describe(subject), 0
    for step, transport in enumerate(plan.transports):
        pulse.mark(step)
        dump = partial(parcels.pack, subject, transport)
        if plan.beside is None:
            parcel = dump()
        elif plan.held:
            parcel, met = _while_held(subject, plan.beside, dump, longest)
            overlaps += met
        else:
            with _running(subject, plan.beside):
                parcel, overlaps = dump(), overlaps + 1
        emit(parcel)
    emit(Original(ask(plan.probes, subject), state, overlaps))


def _while_held(subject: Any, call: Call, dump: Callable[[], Parcel], longest: float) -> tuple[Parcel, int]:
    with holding.crowd(subject, call, _CROWD, _QUIET, longest) as inside:
        dumping = in_background(partial(_unhooked, dump))
        comes_true(dumping.done, _QUIET, longest)  # waiting for the callers is sound too
    return dumping.result(), inside


def _unhooked(dump: Callable[[], Parcel]) -> Parcel:
    sys.setprofile(None)
    return dump()


@contextmanager
def _running(subject: Any, call: Call) -> Iterator[None]:
    stop, started = threading.Event(), threading.Barrier(3)

    def keep_calling() -> None:
        perform(subject, holding.unseen(call))
        started.wait()
        # No beat, or a dump that hangs would never be noticed.
        with pulse.muted():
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


def unpack(_: Build, emit: Emit, errand: Errand, parcel: Parcel, twice: bool, device: str) -> None:
    """Emit the `Arrival`. This process has never built the subject."""
    ask = errand.start()
    if device == "hpu":
        devices.load_bridge()
    emit(parcels.unpack(parcel, ask, twice=twice))


def carry(
    subject: Any, chosen: Sequence[str], errands: Callable[[bool], Errand], patience: Patience
) -> Iterator[Arrival]:
    """Over one transport that brings its own far side, or several that share one."""
    name = transports.channel(chosen[0])
    if name == "dataloader":
        yield channels.through_data_loader(subject, chosen[0], errands(True), patience)
    elif name != "interpreter":
        yield from channels.through_worker(subject, chosen, errands(True), patience)
    elif (parcel := parcels.pack(subject, name)).payload is None:
        yield parcel.arrival
    else:
        yield from interpreter.deliver([(parcel, False)], errands(False), patience)


def journeys(chosen: Sequence[str]) -> list[tuple[str, ...]]:
    """The transports in groups that share a far side."""
    groups: dict[str, list[str]] = {}
    for each in chosen:
        alone = transports.channel(each) in ("deepcopy", "interpreter", "dataloader")
        groups.setdefault(
            "bytes" if transports.is_bytes(each) else each if alone else transports.variant(each), []
        ).append(each)
    return [tuple(group) for group in groups.values()]


def travel(build: Build, emit: Emit, plan: Crossing, recipe: Recipe, patience: Patience) -> None:
    """Emit an `Arrival` for each transport of one journey, and the `Original`."""
    subject = _prepared(build, *plan.before, *plan.changes)
    state = graph.describe(subject)
    if plan.transports == ("deepcopy",):
        emit(parcels.deep_copy(subject, partial(ask, plan.probes)))
    else:
        errands = partial(_errand, recipe, plan.probes)
        for arrival in carry(subject, plan.transports, lambda related: errands(related=related), patience):
            emit(arrival)
    emit(Original(ask(plan.probes, subject), state))


def drift(build: Build, emit: Emit, plan: Drift) -> None:
    subject = build()
    before = parcels.pack(subject, plan.transport).payload
    outcomes = ask(plan.calls, subject)
    after = parcels.pack(subject, plan.transport).payload
    if before is None or after is None:
        return emit(Drifted(None))
    changes: tuple[Write, ...] = ()
    if before != after:
        try:
            changes = graph.differences(*(graph.describe(pickle.loads(each)) for each in (before, after)))
        except Exception:
            return emit(Drifted(None))
    return emit(Drifted((len(before), len(after)), before == after, changes, outcomes))
