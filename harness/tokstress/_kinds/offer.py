"""The interface between a kind of subject and a run: the kind's `Checks`, and an `Offer` per subject."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.report import Finding
from tokstress._core.settings import Settings
from tokstress._core.subject import Profile, Recipe
from tokstress._kinds.workloads import Workloads
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._processes.lab import Lab


class WrongKind(UsageError):
    """Calling the subject showed that it is not of this kind, so the next kind is tried."""


class Offer:
    """The calls that one subject supports.

    Each kind has a subclass, which finds them by calling the subject.
    """

    description = "a subject"
    unmet = ""
    """Why the subject could not be made to do its work, or "" if it could. If set, no scenario can pass."""
    notes: Sequence[str] = ()
    unused: Sequence[str] = ()
    """The user's options that no scenario can use, each with the reason."""
    may_run_side_by_side = False
    first_scenarios: Sequence[str] = ()
    """The scenarios to run first under a budget, since they find this kind's commonest faults."""

    def __init__(
        self, references: References, settings: Settings, refusals: Sequence[WrongKind] = ()
    ) -> None:
        """`refusals` says why the subject is not of the kinds that were tried before."""
        self._references = references

    def why_not(self, wanted: str) -> str:
        """Say why a scenario for another kind of subject does not apply."""
        return f"it is {self.description}, and this scenario is for {wanted}"

    def public_methods(self) -> list[str]:
        """Name the methods that a report lists if no scenario has called them."""
        methods = self._references.profile.methods
        listed = [name for name, each in methods.items() if each.listed and not each.is_constructor]
        return sorted(listed, key=lambda name: methods[name].parameters is None)  # the user's own first

    def tolerated_in_transit(self, transports: Sequence[str], *, is_asked_for: bool) -> Sequence[str]:
        """Return the kinds of finding that are only advice when the subject is sent over these transports.

        Raise `OtherKind` if such a subject is never sent that way.
        """
        return ()

    def adapt(self, finding: Finding) -> Finding:
        """Return the finding with the cure and the words that suit this subject."""
        return finding


class Fit(IntEnum):
    """How well a subject's profile fits a kind. Kinds are tried in this order."""

    SURE = auto()
    """The subject can only be of this kind, so no other kind is tried."""
    LIKELY = auto()
    POSSIBLE = auto()
    UNLIKELY = auto()
    LAST_RESORT = auto()
    NOT_AT_ALL = auto()


@dataclass(frozen=True, kw_only=True)
class Checks:
    """Everything that a run needs from one kind of subject.

    Each kind's `checks.py` defines it as `CHECKS`.
    """

    fit: Callable[[Recipe, Profile, Settings], Fit]
    offer: type[Offer]
    workloads: Callable[[Any, Lab, str], Workloads]
    """Returns what `bench` and `gate` time, given the subject's offer and a text to cut prompts from."""
    plans: Sequence[type[Plan]] = ()
    """The kind's own plans, which a report may hold."""
    side_by_side: Sequence[type[Plan]] = ()
    """The kind's plans that time nothing, and so may run in parallel with other work."""
    check_recipe: Callable[[Recipe], None] = lambda recipe: None
    """Raises `UsageError` if the options that belong to this kind make no sense."""
    prepare_replay: Callable[[References, Finding], None] = lambda references, finding: None
