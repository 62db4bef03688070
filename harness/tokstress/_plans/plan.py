"""The seam for a kind of plan."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from tokstress._core.errors import Inconclusive
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names

if TYPE_CHECKING:
    from tokstress._plans.attempt import Attempt


@runtime_checkable
class Plan(Protocol):
    """What a scenario yields and a finding stores: a frozen dataclass of calls and JSON values.

    A field `type`, whose default is a word of its own, tells which class a stored one is of.
    """

    @abstractmethod
    def run(self, attempt: "Attempt") -> None:
        """Run it in children, judge what they did, and give the attempt any fault, at its smallest."""

    @abstractmethod
    def tell(self, finding: Finding, names: Names) -> Iterable[str | Schedule]:
        """What was done, line by line. A schedule is drawn as a timeline."""

    def replay(self, attempt: "Attempt", finding: Finding) -> str:
        """What went wrong this time; empty if nothing did."""
        attempt.play([self])
        if not attempt.calls and not attempt.findings:
            raise Inconclusive(next(iter(attempt.skipped), "nothing ran"))
        return next((each.summary for each in (*attempt.findings.values(), *attempt.advisories)), "")
