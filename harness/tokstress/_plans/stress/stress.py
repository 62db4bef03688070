"""`Stress`: judges a round of free-running workers, and hands what collided to the explorer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, get_args

from tokstress._core import operations, oracle
from tokstress._core.calls import Call
from tokstress._core.causes import CauseType
from tokstress._core.errors import Inconclusive, OutOfBudget, Skip, require_one_of
from tokstress._core.history import Event
from tokstress._core.oracle import Violation
from tokstress._core.report import Finding
from tokstress._core.wording import LISTED, Names, count
from tokstress._plans import cures, findings, serial
from tokstress._plans.attempt import ROUND_SECONDS, Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.race import races
from tokstress._plans.race.races import Race
from tokstress._plans.references import References
from tokstress._plans.stress import drivers
from tokstress._plans.stress.drivers import Driver, Round
from tokstress._processes.child import BrokeDown
from tokstress._tracing.frames import in_users_wrapper

_SAMPLED = 50
_VICTIMS = 4
_PARTNERS = 5
_RETRIES = 3
_OFTEN = 10
"""An error that shows this often in a round will show in a replay."""
_MOST_FOR_A_LOOP = 60
_SHARED_BY_PROCESSES = CauseType("shared-by-processes", "what processes share")


@dataclass(frozen=True)
class Stress(Round, Plan):
    """Let `workers` make `calls_each` calls apiece, all at once, in an order that `seed` decides."""

    type: Literal["stress"] = "stress"

    def __post_init__(self) -> None:
        require_one_of("driver", self.driver, get_args(Driver))
        if self.workers < 1 or self.calls_each < 1:
            raise ValueError("workers and calls_each must be at least 1")

    def run(self, attempt: Attempt) -> None:
        if self.driver in ("processes", "mixed") and attempt.lab.device != "cpu":
            raise Skip(f"this takes a second process, and the subject is on {attempt.lab.device}")
        if calls := attempt.offered(self.calls):
            replace(self, calls=calls)._run(attempt)

    def _run(self, attempt: Attempt) -> None:
        attempt.concurrent = attempt.sampled = True
        try:
            events, wrong = stress_round(attempt.references, self, attempt.round_seconds)
        except BrokeDown as error:
            raise Fault(findings.of_breakdown(error.breakdown, self, deterministic=False)) from None
        attempt.count([event.outcome for event in events])
        attempt.overlaps += oracle.overlaps(events)
        attempt.wrong += len(wrong)
        if not wrong:
            return
        found = None
        with attempt.lab.overtime(), suppress(OutOfBudget, BrokeDown, Fault):
            found = _cause(attempt.references, self, events, wrong)
        attempt.add(_for_a_coroutine(attempt.references, found or _by_chance(self, wrong[0]), wrong[0].call))
        # The explorer cannot pause inside the backend, so its finding leaves out the error that users know.
        if borrows := [each for each in wrong if each.is_borrow]:
            found = None
            with attempt.lab.overtime(), suppress(OutOfBudget, BrokeDown, Fault):
                found = _borrow_by_two(attempt.references, self, _guesses(self, events, borrows))
            attempt.add(found or _by_chance(self, borrows[0]))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"{count(self.workers, 'worker')} ({self.driver}), all at once, each making calls such as:"
        yield from (f"  {names.spell(call)}" for call in self.calls[-LISTED:])

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        attempt.references.require_offered(self.calls)
        events, wrong = stress_round(attempt.references, self)
        if not wrong and not oracle.overlaps(events):
            raise Inconclusive("no two calls overlapped")
        return str(min(wrong, key=lambda each: each.kind != finding.kind, default=""))


def stress_round(
    references: References, plan: Stress, seconds: float = ROUND_SECONDS
) -> tuple[list[Event], list[Violation]]:
    """The events of one round in the order of their starts, and the violations among them."""
    rebuild = plan.driver in ("processes", "mixed")
    events = references.lab.run(drivers.stress, plan, seconds, rebuild=rebuild)
    events.sort(key=lambda event: event.start)
    calls, outcomes = (plan.calls[event.call] for event in events), (event.outcome for event in events)
    return events, list(oracle.violations(calls, outcomes, references.outcome))


def _borrow_by_two(references: References, plan: Stress, guesses: list[Race]) -> Finding | None:
    """The error again, with only two of the calls."""
    for guess in guesses[:_PARTNERS]:
        small = replace(plan, calls=(guess.a, guess.b))
        again = [each for each in stress_round(references, small)[1] if each.is_borrow]
        if len(again) >= _OFTEN:
            return _by_chance(small, again[0])
    return None


def _cause(
    references: References, plan: Stress, events: list[Event], wrong: list[Violation]
) -> Finding | None:
    """Hand the calls that collided to the explorer, which can shrink them and name the line."""
    references.require_repeatable(wrong[0].call)
    guesses = _guesses(plan, events, wrong)
    # Calls that collided from two processes shared no subject, so there is nothing to explore.
    for start in range(0, len(guesses) * (plan.driver != "processes"), _PARTNERS):
        aside = Attempt(references)
        races.explore(aside, guesses[start : start + _PARTNERS], generated=True)
        if aside.findings:
            return next(iter(aside.findings.values()))
    first = events[wrong[0].step]
    lead_up = [plan.calls[e.call] for e in events[: wrong[0].step + 1] if e.process == first.process]
    if found := serial.history(references, lead_up):
        return found
    references.require_repeatable(wrong[0].call, rebuild=True)
    # The overlap is in native code or between processes; all that is left is to try fewer calls.
    for guess in guesses[:_RETRIES]:
        small = replace(plan, calls=(guess.a, guess.b))
        if again := stress_round(references, small)[1]:
            return _by_chance(small, again[0])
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
    guesses, most = [], _MOST_FOR_A_LOOP if operations.of(plan.calls[0]).is_a_loop else None
    for victim in sorted(raises, key=lambda call: (raises[call], awkward(call)))[:_VICTIMS]:
        partners = sorted(victims[victim], key=lambda call: (awkward(call), -sightings[call]))
        guesses += [Race(victim, partner, "wrapper-lines", most) for partner in partners[:_PARTNERS]]
    return guesses


def _for_a_coroutine(references: References, finding: Finding, call: Call) -> Finding:
    """The explorer cannot let another task in at an `await`, so what the call writes is only suspected."""
    method = references.profile.methods.get(call.method)
    if (
        finding.deterministic
        or finding.remedy != cures.MAKE_THREAD_SAFE
        or not (method and method.is_coroutine)
    ):
        return finding
    with references.lab.overtime(), suppress(OutOfBudget, Fault):
        writes = findings.notable(references.trace(call).writes)
        if own := {e.state: e.place for e in writes if in_users_wrapper(e.place)}:
            cure = cures.across_an_await(" and ".join(own))
            return replace(finding, where=findings.lines(*own.values()), remedy=cure)
    return finding


def _by_chance(plan: Stress, violation: Violation) -> Finding:
    finding = findings.of_chance(plan, violation)
    if plan.driver != "processes" or violation.is_borrow:
        return finding
    return replace(finding, causes=(_SHARED_BY_PROCESSES(),), remedy=cures.BETWEEN_PROCESSES)
