"""Lists the built-in plans, and loads a stored plan into its class."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from tokstress._core import plugins
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._kinds.choice import all_checks
from tokstress._plans.api.arguments import Arguments
from tokstress._plans.api.both_orders import BothOrders
from tokstress._plans.api.contest import Contest
from tokstress._plans.api.interrupt import Interrupt
from tokstress._plans.api.reuse import Reuse
from tokstress._plans.boundaries.copied import Copied
from tokstress._plans.boundaries.crossing import Crossing
from tokstress._plans.boundaries.drift import Drift
from tokstress._plans.boundaries.fork import Fork
from tokstress._plans.event_loop import Cancel, Stall
from tokstress._plans.plan import Plan
from tokstress._plans.programs.explore import Explore
from tokstress._plans.programs.scheduled import Scheduled
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.races import Race
from tokstress._plans.race.turns import Turns
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress

_IN_ONE_PROCESS = (Serial, BothOrders, Contest, Reuse, Arguments, Interrupt, Turns)
_ACROSS_PROCESSES = (Crossing, Drift, Copied, Fork)
OURS = (
    *_IN_ONE_PROCESS,
    *_ACROSS_PROCESSES,
    *(Interleaving, Scheduled, Stress, Stall, Cancel),
    *(plan for checks in all_checks() for plan in checks.plans),
)
"""The built-in plans that a finding may hold."""
SIDE_BY_SIDE = (
    *_IN_ONE_PROCESS,
    *_ACROSS_PROCESSES,
    *(Race, Explore),
    *(plan for checks in all_checks() for plan in checks.side_by_side),
)
"""The plans that may run in parallel.

They time nothing and need only one core, so load does not affect them.
"""


class UnknownPlan(dict[str, Any]):
    """A stored plan whose plugin is not installed. All its fields are kept."""

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"a plan of the type {self.get('type')!r}, which no installed plugin has"


@cache
def _classes() -> dict[object, Any]:
    return {getattr(each, "type", each): each for each in (*plugins.load("tokstress.plans", Plan), *OURS)}


def load(data: Any) -> Any:
    """Return a stored plan as an instance of its class, or raise pydantic's `ValidationError`."""
    fields = _adapter(dict[str, Any]).validate_python(data)
    cls = _classes().get(str(fields.get("type")))
    return _adapter(cls).validate_python(fields) if cls else UnknownPlan(fields)


@cache
def _adapter(cls: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(cls)
