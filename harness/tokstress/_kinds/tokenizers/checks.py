"""Registers the plans, the offer and the workloads for a tokenizer."""

from tokstress._core.settings import Settings
from tokstress._core.subject import Profile, Recipe
from tokstress._kinds.offer import Checks, Fit
from tokstress._kinds.tokenizers.crowd import Crowd
from tokstress._kinds.tokenizers.mirror import Mirror
from tokstress._kinds.tokenizers.offer import TokenizerCalls, has_calls_of_its_own
from tokstress._kinds.tokenizers.parity.parity import Parity
from tokstress._kinds.tokenizers.timing import workloads_for


def _fit(recipe: Recipe, profile: Profile, settings: Settings) -> Fit:
    return Fit.SURE if has_calls_of_its_own(profile) else Fit.POSSIBLE


CHECKS = Checks(
    fit=_fit,
    offer=TokenizerCalls,
    workloads=workloads_for,
    plans=(Mirror, Crowd, Parity),
    side_by_side=(Mirror, Parity),
)
