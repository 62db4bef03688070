"""`Stress` judges a round of free-running workers, and hands the calls that collided to the explorer."""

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
"""The number of wrong outcomes to examine when guessing which calls collided."""
_VICTIMS = 4
"""The most calls with a wrong outcome for which we look for a culprit."""
_PARTNERS = 5
"""The most suspected culprits to race against each call that went wrong."""
_RETRIES = 3
"""The most pairs of calls that get a stress round of their own, if the explorer finds no cause."""
_OFTEN = 10
"""An error that occurs this many times in one round is expected to occur in a replay too."""
_MOST_FOR_A_LOOP = 60
"""About this many schedules are tried in each race of two decoding loops."""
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
            found = _find_cause(attempt.references, self, events, wrong)
        attempt.add(
            _with_coroutine_suspects(attempt.references, found or _by_chance(self, wrong[0]), wrong[0].call)
        )
        # The explorer cannot pause inside the backend, so "Already borrowed" needs a finding of its own.
        if borrows := [each for each in wrong if each.is_borrow]:
            found = None
            with attempt.lab.overtime(), suppress(OutOfBudget, BrokeDown, Fault):
                found = _borrow_error_from_a_pair(
                    attempt.references, self, _suspected_races(self, events, borrows)
                )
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
    """Run one round in a child. Return its events in the order of their starts, and the wrong outcomes."""
    rebuild = plan.driver in ("processes", "mixed")
    events = references.lab.run(drivers.stress, plan, seconds, rebuild=rebuild)
    events.sort(key=lambda event: event.start)
    calls, outcomes = (plan.calls[event.call] for event in events), (event.outcome for event in events)
    return events, list(oracle.violations(calls, outcomes, references.outcome))


def _borrow_error_from_a_pair(references: References, plan: Stress, guesses: list[Race]) -> Finding | None:
    """Return a finding in which only two of the calls cause "Already borrowed", or None if no pair does."""
    for guess in guesses[:_PARTNERS]:
        small = replace(plan, calls=(guess.a, guess.b))
        again = [each for each in stress_round(references, small)[1] if each.is_borrow]
        if len(again) >= _OFTEN:
            return _by_chance(small, again[0])
    return None


def _find_cause(
    references: References, plan: Stress, events: list[Event], wrong: list[Violation]
) -> Finding | None:
    """Look for a small, reproducible cause of the wrong outcomes, and return its finding if there is any.

    The explorer is tried first, since it can name the line. Then the calls are made with no threads. Last,
    pairs of calls are stressed by themselves.
    """
    references.require_repeatable(wrong[0].call)
    guesses = _suspected_races(plan, events, wrong)
    # Calls that collided from two processes shared no subject, so there is nothing to explore.
    if plan.driver != "processes":
        for start in range(0, len(guesses), _PARTNERS):
            scratch = Attempt(references)
            races.explore(scratch, guesses[start : start + _PARTNERS], generated=True)
            if scratch.findings:
                return next(iter(scratch.findings.values()))
    first = events[wrong[0].step]
    lead_up = [plan.calls[e.call] for e in events[: wrong[0].step + 1] if e.process == first.process]
    if found := serial.diagnose_sequence(references, lead_up):
        return found
    references.require_repeatable(wrong[0].call, rebuild=True)
    # The overlap is in native code or between processes; all that is left is to try fewer calls.
    for guess in guesses[:_RETRIES]:
        small = replace(plan, calls=(guess.a, guess.b))
        if again := stress_round(references, small)[1]:
            return _by_chance(small, again[0])
    return None


def _suspected_races(plan: Stress, events: list[Event], wrong: list[Violation]) -> list[Race]:
    """Return races between the calls that may have collided, the likeliest first."""
    sample = wrong[:_SAMPLED]
    nearby = [
        dict.fromkeys(plan.calls[e.call] for e in oracle.overlapping_events(v.step, events)) for v in sample
    ]
    # The likeliest culprit is the call that most often overlapped a wrong outcome.
    sightings = Counter(call for calls in nearby for call in calls)

    def is_long(call: Call) -> bool:
        return len(call.key) > 1000  # slow to explore and to shrink

    victims = {victim.call: calls for victim, calls in reversed(list(zip(sample, nearby, strict=True)))}
    raises = {victim.call: victim.expected.raised for victim in sample}
    most = _MOST_FOR_A_LOOP if operations.of(plan.calls[0]).is_a_loop else None
    guesses = []
    for victim in sorted(raises, key=lambda call: (raises[call], is_long(call)))[:_VICTIMS]:
        partners = sorted(victims[victim], key=lambda call: (is_long(call), -sightings[call]))
        guesses += [Race(victim, partner, "wrapper-lines", most) for partner in partners[:_PARTNERS]]
    return guesses


def _with_coroutine_suspects(references: References, finding: Finding, call: Call) -> Finding:
    """If a coroutine went wrong for no known cause, suggest the wrapper's state that the call writes.

    That state is only a suspect, because the explorer cannot switch tasks at an `await`.
    """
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
    """Make the finding for a wrong outcome that only stress reproduces."""
    finding = findings.of_unreproduced(plan, violation)
    if plan.driver != "processes" or violation.is_borrow:
        return finding
    return replace(finding, causes=(_SHARED_BY_PROCESSES(),), remedy=cures.BETWEEN_PROCESSES)
