"""`assert_round_trips`: the checks of `pickle.*`, on any object in the caller's own process."""

import multiprocessing
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tokstress._core.calls import Outcome
from tokstress._core.errors import UsageError
from tokstress._core.report import Finding
from tokstress._core.settings import DEFAULT_TIMEOUT, Settings
from tokstress._plans.boundaries import causes
from tokstress._subjects import by_value
from tokstress._subjects.devices import has_started_cuda
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import graph
from tokstress._transports import interpreter, registry
from tokstress._transports.arrival import IMPORTS, Arrival, Timeouts
from tokstress._transports.multiprocess import START_METHODS
from tokstress._transports.remote import RemoteTask
from tokstress._transports.transport import Task
from tokstress._views.story import evidence
from tokstress._views.terminal import printable

T = TypeVar("T")

_ROOT = causes.Root("obj", "obj")


def round_trip_findings(
    obj: T, probe: Callable[[T], object], names: Sequence[str], timeout: float, caller: str
) -> dict[str, tuple[Finding, list[str]]]:
    """Return a finding for each cause, with the transports on which it showed."""
    state = graph.describe(obj)
    program = (caller, getattr(probe, "__module__", None) or caller)
    # A probe may change the object, as a decoding step does, so the original is probed last.
    seen = list(_arrivals(obj, probe, _usable(names), Timeouts(timeout, timeout + IMPORTS), program))
    expected = outcome_of(probe(obj))
    found: dict[str, tuple[Finding, list[str]]] = {}
    for arrival in seen:
        troubles = list(causes.troubles(arrival, _ROOT, state, None))
        if not troubles and arrival.outcomes != (expected,):
            outcomes, changes = (expected, *arrival.outcomes), graph.differences(state, arrival.state)
            troubles = [causes.of_difference("probe(copy)", (outcomes[0], outcomes[1]), _ROOT, changes, None)]
        for each in troubles:
            found.setdefault(each.cause, (each, []))[1].append(arrival.transport)
    return found


def _usable(names: Sequence[str]) -> list[str]:
    """Return the transports to try.

    One that cannot work here is left out, unless it was asked for by name.
    """
    registry.require_installed(names)
    chosen = [each for each in registry.select(names) if each != "copy" or each in names]
    torch = sys.modules.get("torch")
    if not any(name.startswith("dataloader") for name in names) and not torch:
        chosen = [each for each in chosen if registry.channel(each) != "dataloader"]
    chosen = [
        each for each in chosen if registry.channel(each) in names or not registry.named(each).missing()
    ]
    methods = multiprocessing.get_all_start_methods()
    unusable = {each for each in START_METHODS if each not in methods}
    if has_started_cuda():
        unusable.add("fork")
    chosen = [each for each in chosen if registry.variant(each) not in unusable]
    if not chosen:
        raise UsageError("no transport is left to try, so nothing would be asserted")
    return chosen


def _outcomes_of_probe(probe: Callable[[Any], object], copy: Any) -> tuple[Outcome, ...]:
    try:
        return (outcome_of(probe(copy)),)
    except Exception as error:
        return (outcome_of(Raised(error)),)


def _arrivals(
    obj: Any, probe: Callable[[Any], object], chosen: list[str], patience: Timeouts, program: Sequence[str]
) -> Iterator[Arrival]:
    """Send the object over each transport, and yield what arrived.

    `program` names the caller's own modules. Real workers would have those, so they are made available.
    """
    ask, homes = partial(_outcomes_of_probe, probe), by_value.own_modules(*program)
    roots = list(filter(None, map(by_value.import_root, program)))

    def remote_task(related: bool) -> RemoteTask:
        held = (value for _, value in graph.walk(obj, graph.parts))
        own = [each for value in held for each in (value, type(value)) if by_value.is_defined_in(each, homes)]
        try:
            asking = by_value.send(ask, homes)
        except Exception as error:
            raise UsageError(
                f"cannot send the probe to another process ({type(error).__name__}: {error}); "
                "let it use its argument, and not the object itself"
            ) from None
        try:
            preparing = by_value.send(partial(len, own), homes)
        except Exception:  # the transports will say what is wrong with these classes
            preparing = b""
        return RemoteTask([*(sys.path if related else interpreter.default_path()), *roots], preparing, asking)

    for group in registry.groups(chosen):
        yield from registry.carry(obj, group, Task(ask, remote_task, patience, is_supervised=False))


def assert_round_trips(
    obj: T,
    probe: Callable[[T], object],
    *,
    transports: str | Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> None:
    """Assert that `obj` survives being sent to other processes.

    In each of them, `probe(copy)` must give what `probe(obj)` gives here. Otherwise this raises
    `AssertionError`, which names the attribute at fault and the cure. `transports` takes the same names as
    `--transport`, and the default is all of them.
    """
    __tracebackhide__ = True
    if not callable(probe):
        raise UsageError(f"the probe must be a function of the object; got a {type(probe).__name__}")
    names = [transports] if isinstance(transports, str) else list(transports)
    timeout = Settings(timeout=timeout).timeout  # `Settings` validates it
    caller = sys._getframe(1).f_globals.get("__name__", "__main__")
    found = round_trip_findings(obj, probe, names, timeout, caller)
    if not found:
        return
    lines = [f"this {type(obj).__name__} does not survive a round trip"]
    for finding, failed in found.values():
        cure = str(replace(finding.remedy, can_opt_out=False))  # that line names the command's options
        if finding.remedy.can_opt_out:
            cure += "\nIf you never send it this way, pass transports=[...]."
        told = [*evidence(finding), f"Fails on: {', '.join(dict.fromkeys(failed))}"]
        lines += ["", *told, "Cure:     " + textwrap.indent(cure, " " * 10).lstrip()]
    raise AssertionError(printable("\n".join(lines)))
