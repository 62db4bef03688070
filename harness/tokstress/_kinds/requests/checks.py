"""Registers the offer and the workloads for a subject that has a file of requests."""

from tokstress._core.settings import Settings
from tokstress._core.subject import Profile, Recipe
from tokstress._kinds.offer import Checks, Fit
from tokstress._kinds.requests.offer import RequestCalls
from tokstress._kinds.requests.timing import workloads_for


def _fit(recipe: Recipe, profile: Profile, settings: Settings) -> Fit:
    return Fit.SURE if recipe.requests else Fit.NOT_AT_ALL


CHECKS = Checks(fit=_fit, offer=RequestCalls, workloads=workloads_for)
