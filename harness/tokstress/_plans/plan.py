"""The seam for a kind of plan."""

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
    """What a scenario yields and a finding stores: a frozen dataclass of calls and JSON values.

    A field `type`, whose default is a word of its own, tells which class a stored one is of.
    """

    @abstractmethod
    def run(self, attempt: Attempt) -> None:
        """Run it in children, judge what they did, and give the attempt any fault, at its smallest."""

    @abstractmethod
    def tell(self, finding: Finding, names: Names) -> Iterable[str | Schedule]:
        """What was done, line by line. A schedule is drawn as a timeline."""

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        """What went wrong this time; empty if nothing did."""
        play(attempt, [self])
        if not attempt.calls and not attempt.findings:
            raise Inconclusive(next(iter(attempt.skipped), "nothing ran"))
        return next((each.summary for each in (*attempt.findings.values(), *attempt.advisories)), "")


def play(attempt: Attempt, plans: Iterable[Plan]) -> None:
    """Run the plans in turn, and stop after the first that finds a fault."""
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
