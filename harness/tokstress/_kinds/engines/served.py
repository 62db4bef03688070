"""Finds out which engine a processor is written for, and wraps the processor as a subject."""

import inspect
from dataclasses import dataclass
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.subject import Recipe
from tokstress._kinds.engines.history import Setup
from tokstress._kinds.engines.schedulers.scheduler import Scheduler
from tokstress._kinds.engines.schedulers.sglang import Sglang
from tokstress._kinds.engines.schedulers.trtllm import Trtllm
from tokstress._kinds.engines.schedulers.vllm import Vllm
from tokstress._kinds.engines.schedulers.vllm_v1 import VllmV1

ENGINE = "engine-processor"
SCHEDULERS: dict[str, type[Scheduler]] = {each.name: each for each in (VllmV1, Vllm, Sglang, Trtllm)}


@dataclass(frozen=True)
class Served:
    """An engine's processor as a subject. A scheduler builds the processor itself from `target`."""

    engine: str
    target: Any
    """The processor's class. For TensorRT-LLM, any callable that builds the processor."""


def start(served: Served, setup: Setup) -> Scheduler:
    return SCHEDULERS[served.engine](served.target, setup)


def _engine_of(cls: Any) -> str:
    return next((name for name, each in SCHEDULERS.items() if inspect.isclass(cls) and each.fits(cls)), "")


def before_building(factory: Any, recipe: Recipe) -> Served | None:
    """Return the subject if the factory is itself a processor that an engine builds, and otherwise None."""
    if recipe.engine == "trtllm" and recipe.params and not inspect.isclass(factory):
        return _allowed(Served(recipe.engine, factory), recipe)
    if engine := _engine_of(factory):
        return _allowed(Served(engine, factory), recipe)
    if (recipe.engine or recipe.params) and inspect.isclass(factory):
        raise _misfit(recipe, "")
    return None


def once_built(factory: Any, built: Any, recipe: Recipe) -> Any:
    """Return a `Served` if the factory gave an engine's processor, and otherwise what the factory gave."""
    if engine := _engine_of(built):
        return _allowed(Served(engine, built), recipe)
    if Trtllm.fits(type(built)):
        return _allowed(Served("trtllm", factory), recipe)
    if inspect.isfunction(built) and len(inspect.signature(built).parameters) == 5 and recipe.engine:
        return _allowed(Served("trtllm", factory), recipe)
    if recipe.engine or recipe.params:
        raise _misfit(recipe, "")
    return built


def _allowed(served: Served, recipe: Recipe) -> Served:
    if recipe.engine not in ("", served.engine):
        raise _misfit(recipe, served.engine)
    if recipe.strategy != "none" or recipe.device != "cpu":
        raise UsageError(f"{recipe.target} is for {served.engine}, so it takes no --strategy and no --device")
    return served


def _misfit(recipe: Recipe, fitting: str) -> UsageError:
    if recipe.engine:
        problem = f"does not fit {recipe.engine}, which needs a class with {SCHEDULERS[recipe.engine].shape}"
        if fitting:
            problem += f"; it fits {fitting}"
        return UsageError(f"{recipe.target} {problem}")
    shapes = "; ".join(f"{name}: {each.shape}" for name, each in SCHEDULERS.items())
    return UsageError(f"--params is for an engine's processor, and {recipe.target} fits none ({shapes})")
