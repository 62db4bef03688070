"""`BothOrders` checks that a cache does not mistake one call for another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tokstress._core.calls import Call
from tokstress._core.oracle import Violation
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans import findings, serial
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._plans.serial import Serial


@dataclass(frozen=True)
class BothOrders(Plan):
    """Make the calls forwards on one fresh subject and backwards on another, and compare their outcomes."""

    calls: tuple[Call, ...]
    type: Literal["both-orders"] = "both-orders"

    def run(self, attempt: Attempt) -> None:
        if attempt.offers(self.calls[0]) and (finding := depends_on_order(attempt, self.calls)):
            attempt.add(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some(self.calls)


def depends_on_order(attempt: Attempt, calls: tuple[Call, ...]) -> Finding | None:
    """Return a finding if some call's outcome depends on the order of the calls, or else None.

    Two runs are enough. If two calls share a cache entry, whichever comes later gets the wrong answer.
    """
    forward = serial.outcomes_in_order(attempt.lab, calls)
    backward = serial.outcomes_in_order(attempt.lab, calls[::-1])[::-1]
    attempt.count([*forward, *backward])
    index = next(
        (n for n, pair in enumerate(zip(forward, backward, strict=True)) if pair[0] != pair[1]), None
    )
    if index is None:
        return None
    victim, expected = calls[index], attempt.outcome(calls[index])
    attempt.references.require_repeatable(victim)
    if forward[index] != expected:
        earlier, actual = calls[:index], forward[index]
    else:
        earlier, actual = calls[:index:-1], backward[index]
    while len(earlier) > 1:  # Bisect the earlier calls to find the culprit.
        halves = earlier[: len(earlier) // 2], earlier[len(earlier) // 2 :]
        guilty = next(
            (
                half
                for half in halves
                if serial.outcomes_in_order(attempt.lab, (*half, victim))[-1] != expected
            ),
            None,
        )
        if guilty is None:
            break
        earlier = guilty
    lead_up = (*earlier, victim)
    found = serial.diagnose_sequence(attempt.references, lead_up)
    return found or findings.of_unreproduced(
        Serial(lead_up), Violation(len(earlier), victim, expected, actual)
    )
