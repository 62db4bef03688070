"""The ways in which a run stops short of a verdict."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad usage or input. The message names the cause."""


class Skip(Exception):
    """A scenario raises this, with the reason, if it cannot run. The run then lists it as unchecked."""


class NotApplicable(Skip):
    """The subject has nothing for the scenario to check, so skipping it leaves no gap."""


class Absent(str):
    """A reason for skipping a call or a plan that leaves no gap: the subject has no such thing."""


class OtherKind(NotApplicable):
    """The scenario is for another kind of subject."""


class Inconclusive(Exception):
    """The scenario cannot earn a verdict. The message is the reason."""


class OutOfBudget(Inconclusive):
    def __init__(self) -> None:
        super().__init__("the budget ran out first; raise --budget")


class ReachedOut(Inconclusive):
    """The sandbox ended a job. The guess that was to blame is left alone from now on, so try again."""

    def __init__(self) -> None:
        super().__init__("a guessed call tried to reach outside its process, and was stopped")


class HarnessError(Exception):
    """Our own failure, never the subject's."""


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    choices = list(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(choices)}"
    return UsageError(f"unknown {what} {name!r}; {hint}")


def require_one_of(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


class WorkerDied(Exception):
    """A pool worker ended with this exit status."""
