"""Registers the offer and the workloads for an object that holds a tokenizer."""

from tokstress._core.report import Finding
from tokstress._core.settings import Settings
from tokstress._core.subject import Profile, Recipe
from tokstress._core.traits import Traits
from tokstress._kinds.objects.objects import OBJECT
from tokstress._kinds.objects.offer import ObjectCalls
from tokstress._kinds.objects.profile import describe_object
from tokstress._kinds.offer import Checks, Fit
from tokstress._kinds.tokenizers.timing import workloads_for
from tokstress._plans.references import References


def _fit(recipe: Recipe, profile: Profile, settings: Settings) -> Fit:
    return Fit.SURE if profile.kind == OBJECT else Fit.UNLIKELY


def _prepare_replay(references: References, finding: Finding) -> None:
    if finding.traits != Traits():  # only a finding on an object has traits of its own
        references.profile = references.lab.run(describe_object, references.profile)


CHECKS = Checks(
    fit=_fit,
    offer=ObjectCalls,
    workloads=workloads_for,
    prepare_replay=_prepare_replay,
)
