"""This module defines `Plan`, the protocol that every kind of plan implements, and runs plans."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from tokstress._core.errors import HarnessError, Inconclusive
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._processes.child import BrokeDown


@runtime_checkable
class Plan(Protocol):
    """A plan is one experiment on a subject. Scenarios yield plans, and findings store them for replay.

    A plan is a frozen dataclass of calls and JSON values. Its field `type` has a default that is unique to
    the class, and so identifies the class in a stored report.
    """

    @abstractmethod
    def run(self, attempt: Attempt) -> None:
        """Run the plan in child processes, and add any fault to the attempt, shrunk as far as possible."""

    @abstractmethod
    def tell(self, finding: Finding, names: Names) -> Iterable[str | Schedule]:
        """Describe what the plan did, one line at a time. The views draw a `Schedule` as a timeline."""

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        """Run the plan again, and return what went wrong. Return "" if nothing did."""
        play(attempt, [self])
        if not attempt.calls and not attempt.findings:
            raise Inconclusive(next(iter(attempt.skipped), "nothing ran"))
        return next((each.summary for each in (*attempt.findings.values(), *attempt.advisories)), "")


def play(attempt: Attempt, plans: Iterable[Plan]) -> None:
    """Run the plans in order, and stop after the first that finds a fault. Deferred plans run last."""
    for plan in plans:
        if not isinstance(plan, Plan):
            raise HarnessError(f"the scenario yielded a {type(plan).__name__}, which is not a plan")
        try:
            plan.run(attempt)
        except BrokeDown as error:
            raise Fault(findings.of_breakdown(error.breakdown, plan)) from None
        if attempt.findings:
            return
    for run, gathered in attempt.deferred.items():
        run(attempt, gathered)
