"""Defines `Scenario`, and finds the installed scenarios through entry points."""

import fnmatch
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from tokstress._core.errors import HarnessError, UsageError, unknown
from tokstress._plans.plan import Plan
from tokstress._run.subject import Subject

GROUP = "tokstress.scenarios"
_FAMILIES = (
    "requests",
    "race",
    "parity",
    "api",
    "pickle",
    "fork",
    "asyncio",
    "memory",
    "logits",
    "offload",
)
"""The families of scenarios, in the order in which they run. Any other family follows these."""
_LAST_FAMILY = "stress"
"""The family that runs last, because it uses whatever is left of the budget."""
_ID = re.compile(r"[a-z][a-z0-9_-]*\.[a-z0-9][a-z0-9_-]*")

Planner = Callable[[Subject], Iterable[Plan]]


@dataclass(frozen=True)
class Scenario:
    """A named function that yields the plans with which to check a subject."""

    id: str
    description: str
    plans: Planner
    opt_in: bool = False
    named: bool = False
    """Whether the user chose the scenario by its exact id, which turns its advisories into failures."""
    asked_for: bool = False
    """Whether the user chose the scenario, or its family, by name."""


def scenario(id: str, *, opt_in: bool = False) -> Callable[[Planner], Scenario]:
    """Turn a function that yields plans into a scenario. Its docstring says what breaks and how to cure it.

    An opt-in scenario runs only when it is chosen by its exact id.
    """
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise ValueError(f"a scenario id is family.name in lower case, such as race.truncation; got {id!r}")
    return lambda plans: Scenario(id, inspect.getdoc(plans) or "", plans, opt_in)


def installed() -> list[Scenario]:
    """Every scenario, in the order in which they run: by family, and then as they were defined."""
    found: dict[str, Scenario] = {}
    ours_first = sorted(
        entry_points(group=GROUP), key=lambda e: (not e.value.startswith("tokstress_"), e.name)
    )
    for entry in ours_first:
        for each in _load(entry):
            if found.setdefault(each.id, each) is not each:
                raise UsageError(f"two plugins define the scenario {each.id}; one is {entry.value}")
    return sorted(found.values(), key=_rank)


def _rank(each: Scenario) -> int:
    family = each.id.partition(".")[0]
    if family == _LAST_FAMILY:
        return len(_FAMILIES) + 1
    return _FAMILIES.index(family) if family in _FAMILIES else len(_FAMILIES)


def _load(entry: EntryPoint) -> Iterator[Scenario]:
    try:
        loaded = entry.load()
        candidates = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
        lists = (each if isinstance(each, list) else [each] for each in candidates)
        scenarios = [each for some in lists for each in some if isinstance(each, Scenario)]
        if not scenarios:
            raise TypeError("it holds no scenario")
    except Exception as error:
        # A broken plugin becomes a scenario that errs, so that its checks cannot vanish from a passing run.
        problem = f"cannot load the plugin {entry.value}: {type(error).__name__}: {error}"

        def fail(_: Subject) -> Iterable[Plan]:
            raise HarnessError(problem)

        scenarios = [Scenario(f"plugin.{entry.name}", problem, fail)]
    yield from scenarios


def select(patterns: Sequence[str]) -> list[Scenario]:
    """Return the scenarios that match these globs. With no globs, return all that are not opt-in."""
    everything = installed()
    if not patterns:
        return [each for each in everything if not each.opt_in]
    chosen: set[str] = set()
    for pattern in patterns:
        matches = [each for each in everything if fnmatch.fnmatchcase(each.id, pattern)]
        allowed = {each.id for each in matches if not each.opt_in or each.id == pattern}
        if matches and not allowed:
            raise UsageError(f"{pattern!r} matches only opt-in scenarios; name one exactly: {matches[0].id}")
        if not allowed:
            raise unknown("scenario", pattern, (each.id for each in everything))
        chosen |= allowed
    families = {pattern.partition(".")[0].rstrip("*") for pattern in patterns}
    return [
        replace(each, named=each.id in patterns, asked_for=each.id.partition(".")[0] in families)
        for each in everything
        if each.id in chosen
    ]
