"""Registers the plans, the offer and the workloads for an engine's processor."""

from tokstress._core.errors import UsageError, unknown
from tokstress._core.settings import Settings
from tokstress._core.subject import Profile, Recipe
from tokstress._kinds.engines.delivery import Delivery
from tokstress._kinds.engines.history import ENGINES
from tokstress._kinds.engines.lag import Lag
from tokstress._kinds.engines.offer import Engine
from tokstress._kinds.engines.served import ENGINE
from tokstress._kinds.engines.timing import workloads_for
from tokstress._kinds.engines.traffic import Traffic
from tokstress._kinds.engines.turnover import Turnover
from tokstress._kinds.offer import Checks, Fit

_MOST_PARAMS = 32


def _fit(recipe: Recipe, profile: Profile, settings: Settings) -> Fit:
    return Fit.SURE if profile.kind == ENGINE else Fit.NOT_AT_ALL


def _check_recipe(recipe: Recipe) -> None:
    if recipe.engine and recipe.engine not in ENGINES:
        raise unknown("engine", str(recipe.engine), ENGINES)
    if len(recipe.params) > _MOST_PARAMS:
        raise UsageError(f"at most {_MOST_PARAMS} sets of parameters are taken; got {len(recipe.params)}")
    if not (recipe.engine or recipe.params):
        return
    if recipe.source in ("builtin", "pretrained", "json"):
        raise UsageError(f"an engine needs a processor's class, as in myapp:Mine; got {recipe.target}")
    if recipe.requests:
        raise UsageError(
            "an engine makes its own requests, so --requests cannot go with --engine or --params"
        )


CHECKS = Checks(
    fit=_fit,
    offer=Engine,
    workloads=workloads_for,
    plans=(Traffic, Turnover, Delivery, Lag),
    check_recipe=_check_recipe,
)
