"""The part of a plan that a finding needs: the plan can say what it did."""

from collections.abc import Iterable
from typing import Protocol

from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names


class Told(Protocol):
    def tell(self, finding: Finding, names: Names) -> Iterable[str | Schedule]: ...
