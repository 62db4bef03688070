"""This module defines the one method that a finding needs from its plan."""

from collections.abc import Iterable
from typing import Protocol

from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names


class Told(Protocol):
    """This is any plan that can describe what it did.

    Modules that `Plan` itself depends on use this protocol, which avoids a circle of imports.
    """

    def tell(self, finding: Finding, names: Names) -> Iterable[str | Schedule]: ...
