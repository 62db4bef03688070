"""Which class a stored plan is of."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from tokstress._core import plugins
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._kinds.engines.delivery import Delivery
from tokstress._kinds.engines.lag import Lag
from tokstress._kinds.engines.traffic import Traffic
from tokstress._kinds.engines.turnover import Turnover
from tokstress._kinds.logits.churn import Churn
from tokstress._kinds.logits.collision import Collision
from tokstress._kinds.logits.on_device import OnDevice
from tokstress._kinds.logits.pace import Pace
from tokstress._kinds.logits.variation import Variation
from tokstress._kinds.objects.turns import Turns
from tokstress._kinds.tokenizers.crowd import Crowd
from tokstress._kinds.tokenizers.mirror import Mirror
from tokstress._kinds.tokenizers.parity.parity import Parity
from tokstress._plans.api.arguments import Arguments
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
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress

OURS = (
    *(Interleaving, Serial, Stress, Mirror, Contest, Reuse, Arguments, Crowd, Stall, Cancel),
    *(Interrupt, Turns, Scheduled, Traffic, Turnover, Delivery, Lag, Parity),
    *(Crossing, Drift, Copied, Fork, Variation, Collision, Churn, Pace, OnDevice),
)
SIDE_BY_SIDE = (
    *(Race, Serial, Turns, Mirror, Contest, Reuse, Arguments, Interrupt, Parity, Explore),
    *(Crossing, Drift, Copied, Fork, Variation, Collision),
)
"""They time nothing, and need no two cores of their own, so other work does not change what they find."""


class UnknownPlan(dict[str, Any]):
    """One whose plugin is not installed. It is kept whole."""

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"a plan of the type {self.get('type')!r}, which no installed plugin has"


@cache
def _classes() -> dict[object, Any]:
    return {getattr(each, "type", each): each for each in (*plugins.load("tokstress.plans", Plan), *OURS)}


def load(data: Any) -> Any:
    """Raises pydantic's `ValidationError`."""
    fields = _adapter(dict[str, Any]).validate_python(data)
    cls = _classes().get(str(fields.get("type")))
    return _adapter(cls).validate_python(fields) if cls else UnknownPlan(fields)


@cache
def _adapter(cls: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(cls)
