"""Runs a scenario's crossings side by side, and judges each copy by a subject that stayed at home."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tokstress._check import arrivals, findings, shrink
from tokstress._check.references import Fault, References
from tokstress._check.tally import Tally
from tokstress._data import transports
from tokstress._data.arrivals import Arrival, Original, Parcel
from tokstress._data.audits import Crossing
from tokstress._data.calls import READ, Call, Outcome
from tokstress._data.errors import Inconclusive, OutOfBudget
from tokstress._data.history import Breakdown
from tokstress._data.plans import Serial
from tokstress._data.report import Finding
from tokstress._data.wording import spell
from tokstress._engine import crossing, graph
from tokstress._runner.child import BrokeDown


@dataclass(frozen=True)
class _Trip:
    plan: Crossing
    arrival: Arrival
    original: Original | None
    """After the whole journey, unless that broke down."""


class Homebody:
    """What a subject answers that is sent nowhere."""

    def __init__(self, references: References) -> None:
        self._lab = references.lab
        self._known: dict[object, Original] = {}

    def after(self, before: Sequence[Call], probes: Sequence[Call], *, rebuild: bool = False) -> Original:
        key = (*before, None, *probes, rebuild)
        if key not in self._known:
            try:
                self._known[key] = self._lab.run(crossing.stay, before, probes, rebuild=rebuild)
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
            again: Original = self._lab.run(crossing.stay, (*before, *changes), probes)
            if again.outcomes[index] != right:
                raise Inconclusive(f"{spell(probe)} gives different results on fresh subjects")
            return index
        return None


def run(references: References, tally: Tally, plans: Sequence[Crossing]) -> None:
    home = Homebody(references)
    for trip in _trips(references, home, plans):
        found = list(_judge(references, home, trip))
        arrival = trip.arrival
        tally.count(arrival.outcomes)
        tally.other_work["round trip"] += 1
        if trip.original and arrival.transport == trip.plan.transports[0]:
            tally.overlaps += trip.original.overlaps
        costs = {
            "bytes": arrival.size,
            "dump_seconds": arrival.dump_seconds,
            "load_seconds": arrival.load_seconds,
        }
        tally.measurements.append(
            {"name": "round trip", "transport": arrival.transport, "state": trip.plan.state}
            | {"verdict": "fail" if found else "pass"}
            | {name: round(cost, 6) for name, cost in costs.items() if cost is not None}
        )
        for finding in found:
            if finding.cause not in tally.findings:
                with references.lab.overtime():
                    tally.add(_smallest(references, home, finding))


def _trips(references: References, home: Homebody, plans: Sequence[Crossing]) -> Iterator[_Trip]:
    lab = references.lab
    parts = [replace(plan, transports=each) for plan in plans for each in crossing.journeys(plan.transports)]
    jobs = [
        (crossing.pack, part, lab.recipe, lab.longest)
        if transports.is_bytes(part.transports[0])
        else (
            crossing.travel,
            part,
            lab.recipe,
            lab.patience_abroad(inherited=_is_forked(part), asleep=_asleep(home, part)),
        )
        for part in parts
    ]
    unpacking: dict[object, tuple[Any, ...]] = {}
    pending: list[tuple[object, _Trip]] = []
    for part, items in zip(parts, list(lab.several(jobs)), strict=True):
        original = items[-1] if isinstance(items[-1], Original) else None
        sent = [each for each in items if isinstance(each, Parcel | Arrival)]
        if isinstance(items[-1], Breakdown):
            sent.append(
                Arrival(part.transports[min(len(sent), len(part.transports) - 1)], breakdown=items[-1])
            )
        for each in sent:
            if isinstance(each, Arrival) or each.payload is None:
                yield _Trip(part, each if isinstance(each, Arrival) else each.arrival, original)
                continue
            # The same bytes, asked the same, are loaded only once. The first two only name the protocol.
            key: object = (
                hashlib.sha256(memoryview(each.payload)[2:]).digest(),
                part.probes,
                part.twice and each.arrival.transport,
            )
            unpacking.setdefault(key, (crossing.unpack, items[0], each, part.twice, lab.recipe.device))
            pending.append((key, _Trip(part, each.arrival, original)))
    loaded = dict(zip(unpacking, lab.several(unpacking.values(), rebuild=True), strict=True))
    for key, trip in pending:
        item, ours = loaded[key][0], trip.arrival
        if isinstance(item, Breakdown):
            yield replace(trip, arrival=replace(ours, breakdown=item))
        else:
            yield replace(
                trip, arrival=replace(item, transport=ours.transport, dump_seconds=ours.dump_seconds)
            )


def _is_forked(part: Crossing) -> bool:
    return transports.variant(part.transports[0]) == "fork"


def _asleep(home: Homebody, part: Crossing) -> float:
    return home.after((*part.before, *part.changes), part.probes).asleep if _is_forked(part) else 0.0


def _judge(references: References, home: Homebody, trip: _Trip) -> Iterator[Finding]:
    plan, arrival = replace(trip.plan, transports=(trip.arrival.transport,)), trip.arrival
    root = references.profile.root
    stayed = home.after((*plan.before, *plan.changes), plan.probes)
    sure = plan.beside is None or plan.held
    for finding in arrivals.troubles(arrival, root, stayed.state, plan):
        yield replace(finding, deterministic=sure)
    for is_original, answers in enumerate((arrival, None if plan.beside else trip.original)):
        wrong = answers and home.first_wrong(plan.before, plan.changes, plan.probes, answers.outcomes)
        if answers is None or not isinstance(wrong, int):
            continue
        changes = () if is_original else graph.differences(stayed.state, arrival.state)
        if changes:  # caches and counters come last, since a sound copy may drop them
            settled = home.after(plan.changes, plan.probes, rebuild=True).state
            changes = tuple(sorted(changes, key=lambda each: settled.get(each.state) != each.before))
        who = (
            f"{'After the original was sent,' if is_original else 'On the copy,'} {spell(plan.probes[wrong])}"
        )
        outcomes = stayed.outcomes[wrong], answers.outcomes[wrong]
        up_to = replace(plan, probes=plan.probes[: wrong + 1])
        finding = arrivals.of_difference(who, outcomes, root, changes, up_to, is_original=bool(is_original))
        yield replace(finding, deterministic=sure)


def _smallest(references: References, home: Homebody, finding: Finding) -> Finding:
    plan = finding.plan
    assert isinstance(plan, Crossing)
    if finding.kind == "unpicklable":
        finding = replace(finding, plan=(plan := replace(plan, probes=plan.probes[:1])))
    if finding.kind in ("hang", "crash") or not finding.deterministic:
        return finding
    evidence = {plan: finding}

    def smaller(plan: Crossing) -> Iterator[Crossing]:
        yield replace(plan, probes=plan.probes[-1:], before=())
        yield replace(plan, probes=plan.probes[-1:])
        yield replace(plan, changes=())
        yield from (replace(plan, changes=(each,)) for each in plan.changes)

    def shows(candidate: Crossing) -> bool:
        with suppress(Fault, BrokeDown):
            for trip in _trips(references, home, [candidate]):
                found = _judge(references, home, trip)
                evidence.update((candidate, each) for each in found if each.id == finding.id)
        return candidate in evidence

    with suppress(OutOfBudget):
        return evidence[shrink.smallest(plan, smaller, shows)]
    return finding
