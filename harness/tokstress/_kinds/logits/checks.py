"""Registers the plans, the offer and the workloads for a logits processor."""

from tokstress._core.settings import Settings
from tokstress._core.subject import Profile, Recipe
from tokstress._kinds.logits.churn import Churn
from tokstress._kinds.logits.collision import Collision
from tokstress._kinds.logits.loops import DECODE
from tokstress._kinds.logits.offer import LogitsOffer
from tokstress._kinds.logits.on_device import OnDevice
from tokstress._kinds.logits.pace import Pace
from tokstress._kinds.logits.processors import LOGITS
from tokstress._kinds.logits.timing import workloads_for
from tokstress._kinds.logits.variation import Variation
from tokstress._kinds.offer import Checks, Fit


def _fit(recipe: Recipe, profile: Profile, settings: Settings) -> Fit:
    if DECODE not in profile.methods:  # it cannot be called, or no factory made it
        return Fit.NOT_AT_ALL
    if any(each.name in ("scores", "logits") for each in profile.parameters[1:3]):
        return Fit.SURE
    if settings.calls or sum(each.required for each in profile.parameters) == 1:
        return Fit.LAST_RESORT
    return Fit.LIKELY if profile.kind == LOGITS else Fit.POSSIBLE


CHECKS = Checks(
    fit=_fit,
    offer=LogitsOffer,
    workloads=lambda offer, lab, text: workloads_for(offer.style, lab, text),
    plans=(Variation, Collision, Churn, Pace, OnDevice),
    side_by_side=(Variation, Collision),
)
