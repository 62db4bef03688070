"""`Crossing` checks that a copy sent over a transport answers like a subject that was never sent."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, cast

from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Breakdown
from tokstress._core.report import Finding
from tokstress._core.wording import Names, spell
from tokstress._plans import shrink
from tokstress._plans.attempt import Attempt
from tokstress._plans.boundaries import causes, sending
from tokstress._plans.boundaries.sending import Journey, Original, Unsent
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import emitting
from tokstress._tracing import graph
from tokstress._transports import registry
from tokstress._transports.arrival import Arrival, Packet
from tokstress._transports.remote import RemoteTask


@dataclass(frozen=True)
class Crossing(Journey, Plan):
    """Make the calls `before` and the `changes`, and send the subject over each transport.

    Each copy, and the original afterwards, must answer the `probes` as a subject does that was never sent.
    """

    type: Literal["crossing"] = "crossing"

    def __post_init__(self) -> None:
        for name in self.transports:
            if (self.twice or self.beside) and not registry.named(name).is_bytes:
                raise ValueError(f"twice and beside are for pickle and cloudpickle, not for {name}")

    @property
    def state(self) -> str:
        """The word for the subject's condition when it is sent, as shown in the table of round trips."""
        marks = {"busy": self.beside, "twice": self.twice, "changed": self.changes, "used": self.before}
        return next((name for name, mark in marks.items() if mark), "fresh")

    def run(self, attempt: Attempt) -> None:
        # All crossings run together, so that one fault does not leave the table of round trips incomplete.
        attempt.deferred.setdefault(_run_crossings, []).append(self)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield from names.some((*self.before, *self.changes))
        if self.beside:
            yield f"other threads are inside {names.spell(self.beside)}"
        again = ", and sent on again" if self.twice else ""
        yield f"sent by {', '.join(self.transports)}{again}"
        if finding.kind != "unpicklable":
            yield from names.some(self.probes)


@dataclass(frozen=True)
class _Trip:
    """A trip is the result of sending the subject over one transport."""

    plan: Crossing
    arrival: Arrival
    original: Original | None
    """The original subject's record after the whole journey, or None if the journey broke down."""


def _run_crossings(attempt: Attempt, plans: Sequence[Crossing]) -> None:
    """Run the plans, record the cost of each round trip, and add a shrunk finding for each new cause."""
    unsent = Unsent(attempt.references)
    for trip in _trips(attempt.references, unsent, plans):
        found = list(_judge(attempt.references, unsent, trip))
        arrival = trip.arrival
        attempt.count(arrival.outcomes)
        attempt.other_work["round trip"] += 1
        if trip.original and arrival.transport == trip.plan.transports[0]:
            attempt.overlaps += trip.original.overlaps
        costs = {
            "bytes": arrival.size,
            "dump_seconds": arrival.dump_seconds,
            "load_seconds": arrival.load_seconds,
        }
        attempt.measurements.append(
            {"name": "round trip", "transport": arrival.transport, "state": trip.plan.state}
            | {"verdict": "fail" if found else "pass"}
            | {name: round(cost, 6) for name, cost in costs.items() if cost is not None}
        )
        for finding in found:
            if finding.causes not in attempt.findings:
                with attempt.lab.overtime():
                    attempt.add(_smallest(attempt.references, unsent, finding))


def _trips(references: References, unsent: Unsent, plans: Sequence[Crossing]) -> Iterator[_Trip]:
    """Send the subject as the plans say, and yield a trip for each plan and transport."""
    lab = references.lab
    parts = [replace(plan, transports=each) for plan in plans for each in registry.groups(plan.transports)]
    jobs = [
        (
            part,
            lab.recipe,
            lab.remote_timeouts(inherited=_is_forked(part), asleep=_asleep(unsent, part)),
            lab.cpu_timeout,
        )
        for part in parts
    ]
    unpacking: dict[object, tuple[RemoteTask, Packet, bool, str]] = {}
    pending: list[tuple[object, _Trip]] = []
    for part, items in zip(parts, list(lab.run_parallel(sending.send, jobs)), strict=True):
        original = items[-1] if isinstance(items[-1], Original) else None
        sent = [each for each in items if isinstance(each, Packet | Arrival)]
        if isinstance(items[-1], Breakdown):
            sent.append(
                Arrival(part.transports[min(len(sent), len(part.transports) - 1)], breakdown=items[-1])
            )
        for each in sent:
            if isinstance(each, Arrival) or each.payload is None:
                yield _Trip(part, each if isinstance(each, Arrival) else each.arrival, original)
                continue
            # Equal pickles with equal probes are loaded once. The first two bytes only name the protocol.
            key: object = (
                hashlib.sha256(memoryview(each.payload)[2:]).digest(),
                part.probes,
                part.twice and each.arrival.transport,
            )
            unpacking.setdefault(key, (cast(RemoteTask, items[0]), each, part.twice, lab.recipe.device))
            pending.append((key, _Trip(part, each.arrival, original)))
    loaded = dict(
        zip(
            unpacking,
            lab.run_parallel(emitting(sending.unpack), unpacking.values(), rebuild=True),
            strict=True,
        )
    )
    for key, trip in pending:
        item, ours = loaded[key][0], trip.arrival
        if isinstance(item, Breakdown):
            yield replace(trip, arrival=replace(ours, breakdown=item))
        else:
            yield replace(
                trip, arrival=replace(item, transport=ours.transport, dump_seconds=ours.dump_seconds)
            )


def _is_forked(part: Crossing) -> bool:
    return registry.variant(part.transports[0]) == "fork"


def _asleep(unsent: Unsent, part: Crossing) -> float:
    return unsent.after((*part.before, *part.changes), part.probes).asleep if _is_forked(part) else 0.0


def _judge(references: References, unsent: Unsent, trip: _Trip) -> Iterator[Finding]:
    """Yield a trip's findings: the copy did not arrive, it answered wrongly, or the original changed."""
    plan, arrival = replace(trip.plan, transports=(trip.arrival.transport,)), trip.arrival
    root = causes.Root.of(references.profile)
    stayed = unsent.after((*plan.before, *plan.changes), plan.probes)
    sure = plan.beside is None or plan.held
    for finding in causes.troubles(arrival, root, stayed.state, plan):
        yield replace(finding, deterministic=sure)
    to_judge: list[Arrival | Original] = [arrival]
    if trip.original and not plan.beside:
        to_judge.append(trip.original)
    for answers in to_judge:
        is_original = isinstance(answers, Original)
        wrong = unsent.first_wrong(plan.before, plan.changes, plan.probes, answers.outcomes)
        if wrong is None:
            continue
        changes = (
            answers.moved if isinstance(answers, Original) else graph.differences(stayed.state, arrival.state)
        )
        if changes:  # caches and counters come last, since a sound copy may drop them
            settled = unsent.after(plan.changes, plan.probes, rebuild=True).state
            changes = tuple(sorted(changes, key=lambda each: settled.get(each.state) != each.before))
        is_shared = arrival.transport == "copy"
        sent = "After its copy had gone on, the original's" if is_shared else "After the original was sent,"
        who = f"{sent if is_original else 'On the copy,'} {spell(plan.probes[wrong])}"
        outcomes = stayed.outcomes[wrong], answers.outcomes[wrong]
        up_to = replace(plan, probes=plan.probes[: wrong + 1])
        finding = causes.of_difference(who, outcomes, root, changes, up_to, is_original=is_original)
        if isinstance(answers, Original) and arrival.transport == "copy":
            finding = causes.of_sharing(finding, root, answers.moved)
        yield replace(finding, deterministic=sure)
        if is_original:
            return
    if trip.original and (edits := causes.edits_of_a_tokenizer(trip.original.moved)):
        yield causes.of_an_edit(arrival.transport, root, edits, replace(plan, probes=plan.probes[:1]))


def _smallest(references: References, unsent: Unsent, finding: Finding) -> Finding:
    """Return the finding with as few calls in its plan as still show the same fault."""
    plan = finding.plan
    assert isinstance(plan, Crossing)
    if finding.kind == "unpicklable":
        plan = replace(plan, probes=plan.probes[:1])
        finding = replace(finding, plan=plan)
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
            for trip in _trips(references, unsent, [candidate]):
                found = _judge(references, unsent, trip)
                evidence.update((candidate, each) for each in found if each.id == finding.id)
        return candidate in evidence

    with suppress(OutOfBudget):
        return evidence[shrink.smallest(plan, smaller, shows)]
    return finding
