"""`assert_round_trips`: the checks of `pickle.*`, on any object in the caller's own process."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from tokstress._check import arrivals
from tokstress._data import transports as known
from tokstress._data.arrivals import IMPORTS, Arrival, Patience
from tokstress._data.calls import Outcome
from tokstress._data.errors import UsageError
from tokstress._data.history import Breakdown
from tokstress._data.report import Finding
from tokstress._engine import crossing, definitions, graph, interpreter, parcels
from tokstress._engine.far_side import Errand, in_background
from tokstress._engine.outcomes import Raised, outcome_of

T = TypeVar("T")

_ROOT = "obj"


def round_trip_findings(
    obj: T, probe: Callable[[T], object], names: Sequence[str], timeout: float, caller: str
) -> dict[str, tuple[Finding, list[str]]]:
    """Each cause, with the transports that it showed on."""
    state = graph.describe(obj)
    program = (caller, getattr(probe, "__module__", None) or caller)
    # A probe may move the object on, as a decoding step does, so the object itself is asked last.
    seen = list(_arrivals(obj, probe, _usable(names), Patience(timeout, timeout + IMPORTS), program))
    expected = outcome_of(probe(obj))
    found: dict[str, tuple[Finding, list[str]]] = {}
    for arrival in seen:
        troubles = list(arrivals.troubles(arrival, _ROOT, state, None))
        if not troubles and arrival.outcomes != (expected,):
            outcomes, changes = (expected, *arrival.outcomes), graph.differences(state, arrival.state)
            troubles = [
                arrivals.of_difference("probe(copy)", (outcomes[0], outcomes[1]), _ROOT, changes, None)
            ]
        for each in troubles:
            found.setdefault(each.cause, (each, []))[1].append(arrival.transport)
    return found


def _usable(names: Sequence[str]) -> list[str]:
    """What was not asked for by name is left out where it cannot work."""
    chosen = list(known.select(names))
    torch = sys.modules.get("torch")
    if not any(name.startswith("dataloader") for name in names) and not torch:
        chosen = [each for each in chosen if known.channel(each) != "dataloader"]
    methods = multiprocessing.get_all_start_methods()
    unusable = {each for each in known.START_METHODS if each not in methods}
    unusable |= {"fork"} if torch and torch.cuda.is_initialized() else set()
    chosen = [each for each in chosen if known.variant(each) not in unusable]
    if not chosen:
        raise UsageError("no transport is left to try, so nothing would be asserted")
    return chosen


def _asked(probe: Callable[[Any], object], copy: Any) -> tuple[Outcome, ...]:
    try:
        return (outcome_of(probe(copy)),)
    except Exception as error:
        return (outcome_of(Raised(error)),)


def _arrivals(
    obj: Any, probe: Callable[[Any], object], chosen: list[str], patience: Patience, program: Sequence[str]
) -> Iterator[Arrival]:
    """`program` names the caller's own modules, which every worker has, however they were loaded here."""
    ask, homes = partial(_asked, probe), definitions.own_modules(*program)
    roots = list(filter(None, map(definitions.import_root, program)))

    def errand(related: bool) -> Errand:
        held = (value for _, value in graph.walk(obj, graph.parts))
        own = [
            each for value in held for each in (value, type(value)) if definitions.is_defined_in(each, homes)
        ]
        try:
            asking = definitions.send(ask, homes)
        except Exception as error:
            raise UsageError(
                f"cannot send the probe to another process ({type(error).__name__}: {error}); "
                "let it use its argument, and not the object itself"
            ) from None
        try:
            preparing = definitions.send(partial(len, own), homes)
        except Exception:  # the transports will say what is wrong with these classes
            preparing = b""
        return Errand([*(sys.path if related else interpreter.default_path()), *roots], preparing, asking)

    for journey in crossing.journeys(chosen):
        if known.is_bytes(journey[0]):
            packed = [parcels.pack(obj, transport) for transport in journey]
            yield from (each.arrival for each in packed if each.payload is None)
            if sent := [
                (each, twice) for twice in (False, True) for each in packed if each.payload is not None
            ]:
                yield from interpreter.deliver(sent, errand(True), patience)
        elif journey == ("deepcopy",):
            try:
                yield in_background(partial(parcels.deep_copy, obj, ask)).result(patience.busy)
            except TimeoutError:
                yield Arrival(
                    "deepcopy", breakdown=Breakdown("hang", f"gave no answer in {patience.busy:g} s")
                )
        else:
            yield from crossing.carry(obj, journey, errand, patience)
