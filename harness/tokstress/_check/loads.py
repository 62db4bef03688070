"""Runs serial and stress plans, and judges their histories."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from tokstress._check import diagnose, findings, races
from tokstress._check.references import Fault, References
from tokstress._check.tally import Tally
from tokstress._data.calls import DECODE, Call
from tokstress._data.errors import OutOfBudget
from tokstress._data.history import Event
from tokstress._data.plans import Race, Serial, Stress
from tokstress._data.report import Finding
from tokstress._engine import drivers, oracle, serial
from tokstress._engine.oracle import Violation
from tokstress._runner.child import BrokeDown

ROUND_SECONDS = 3.0
"""After this long a round repeats no more calls, so a slow subject is not a slow run. Each is still made."""
_SHORTEST_ROUND = 0.1
_SAMPLED = 50
_VICTIMS = 4
_PARTNERS = 5
_RETRIES = 3
_OFTEN = 10
"""An error that shows this often in a round will show in a replay."""
_MOST_FOR_A_LOOP = 60


def _seconds(tally: Tally) -> float:
    return min(ROUND_SECONDS, max(_SHORTEST_ROUND, tally.share_end - time.monotonic()))


def run_serial(references: References, tally: Tally, plan: Serial) -> None:
    for call in dict.fromkeys(plan.calls):
        if references.is_hollow(call):
            tally.add(findings.of_hollow_method(call, references.outcome(call)))
    calls = references.offered(tally, plan.calls)
    if not calls:
        return
    try:
        outcomes = references.lab.run(serial.in_order, calls, _seconds(tally))
    except BrokeDown as error:
        made = calls[: error.breakdown.step + 1]
        with suppress(OutOfBudget):
            try:
                diagnose.run_serially(references, made[-2:])
            except BrokeDown:
                made = made[-2:]
        raise Fault(findings.of_breakdown(error.breakdown, Serial(made))) from None
    tally.count(outcomes)
    wrong = list(oracle.violations(calls, outcomes, references.outcome))
    tally.wrong += len(wrong)
    if not wrong:
        return
    made, found = calls[: wrong[0].step + 1], None
    with references.lab.overtime(), suppress(OutOfBudget, BrokeDown):
        references.require_repeatable(wrong[0].call)
        found = diagnose.history(references, made)
    tally.add(found or findings.of_chance(Serial(made), wrong[0]))


def stress_round(
    references: References, plan: Stress, seconds: float = ROUND_SECONDS
) -> tuple[list[Event], list[Violation]]:
    """The events of one round in the order of their starts, and the violations among them."""
    rebuild = plan.driver in ("processes", "mixed")
    events: list[Event] = references.lab.run(drivers.stress, plan, seconds, rebuild=rebuild)
    events.sort(key=lambda event: event.start)
    calls, outcomes = (plan.calls[event.call] for event in events), (event.outcome for event in events)
    return events, list(oracle.violations(calls, outcomes, references.outcome))


def run_stress(references: References, tally: Tally, plan: Stress) -> None:
    plan = replace(plan, calls=references.offered(tally, plan.calls))
    if not plan.calls:
        return
    tally.concurrent = tally.sampled = True
    try:
        events, wrong = stress_round(references, plan, _seconds(tally))
    except BrokeDown as error:
        raise Fault(findings.of_breakdown(error.breakdown, plan)) from None
    tally.count([event.outcome for event in events])
    tally.overlaps += oracle.overlaps(events)
    tally.wrong += len(wrong)
    if not wrong:
        return
    found = None
    with references.lab.overtime(), suppress(OutOfBudget, BrokeDown, Fault):
        found = _cause(references, plan, events, wrong)
    tally.add(found or findings.of_chance(plan, wrong[0]))
    # The explorer cannot pause inside the backend, so its finding leaves out the error that users know.
    if borrows := [each for each in wrong if each.is_borrow]:
        found = None
        with references.lab.overtime(), suppress(OutOfBudget, BrokeDown, Fault):
            found = _borrow_by_two(references, plan, _guesses(plan, events, borrows))
        tally.add(found or findings.of_chance(plan, borrows[0]))


def _borrow_by_two(references: References, plan: Stress, guesses: list[Race]) -> Finding | None:
    """The error again, with only two of the calls."""
    for guess in guesses[:_PARTNERS]:
        small = replace(plan, calls=(guess.a, guess.b))
        again = [each for each in stress_round(references, small)[1] if each.is_borrow]
        if len(again) >= _OFTEN:
            return findings.of_chance(small, again[0])
    return None


def _cause(
    references: References, plan: Stress, events: list[Event], wrong: list[Violation]
) -> Finding | None:
    """Hand the calls that collided to the explorer, which can shrink them and name the line."""
    references.require_repeatable(wrong[0].call)
    guesses = _guesses(plan, events, wrong)
    # Calls that collided from two processes shared no subject, so there is nothing to explore.
    for start in range(0, len(guesses) * (plan.driver != "processes"), _PARTNERS):
        aside = Tally()
        races.run(references, aside, guesses[start : start + _PARTNERS], generated=True)
        if aside.findings:
            return next(iter(aside.findings.values()))
    first = events[wrong[0].step]
    lead_up = [plan.calls[e.call] for e in events[: wrong[0].step + 1] if e.process == first.process]
    if found := diagnose.history(references, lead_up):
        return found
    references.require_repeatable(wrong[0].call, rebuild=True)
    # The overlap is in native code or between processes; all that is left is to try fewer calls.
    for guess in guesses[:_RETRIES]:
        small = replace(plan, calls=(guess.a, guess.b))
        if again := stress_round(references, small)[1]:
            return findings.of_chance(small, again[0])
    return None


def _guesses(plan: Stress, events: list[Event], wrong: list[Violation]) -> list[Race]:
    """Pairs of calls that may have collided, the likeliest first."""
    sample = wrong[:_SAMPLED]
    nearby = [dict.fromkeys(plan.calls[e.call] for e in oracle.beside(v.step, events)) for v in sample]
    # The culprit keeps turning up beside the victims.
    sightings = Counter(call for calls in nearby for call in calls)

    def awkward(call: Call) -> bool:
        return len(call.key) > 1000  # slow to explore and to shrink

    victims = {victim.call: calls for victim, calls in reversed(list(zip(sample, nearby, strict=True)))}
    raises = {victim.call: victim.expected.raised for victim in sample}
    guesses, most = [], _MOST_FOR_A_LOOP if plan.calls[0].method == DECODE else None
    for victim in sorted(raises, key=lambda call: (raises[call], awkward(call)))[:_VICTIMS]:
        partners = sorted(victims[victim], key=lambda call: (awkward(call), -sightings[call]))
        guesses += [Race(victim, partner, "wrapper-lines", most) for partner in partners[:_PARTNERS]]
    return guesses
