"""The exceptions that stop a run or a scenario before it reaches a verdict."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad usage or input. The message names the cause."""


class Skip(Exception):
    """Raised by a scenario that cannot run, with the reason. The report lists the scenario as unchecked."""


class NotApplicable(Skip):
    """The subject has nothing for the scenario to check, so skipping it leaves no gap."""


class Absent(str):
    """A skip reason for a feature that the subject lacks. Such a skip leaves no gap in the check."""


class OtherKind(NotApplicable):
    """The scenario is for another kind of subject."""


class Inconclusive(Exception):
    """The scenario has too little evidence to pass or fail. The message is the reason."""


class OutOfBudget(Inconclusive):
    def __init__(self) -> None:
        super().__init__("the budget ran out first; raise --budget")


class ReachedOut(Inconclusive):
    """The sandbox stopped a guessed call. That call is skipped from now on, so the job can be retried."""

    def __init__(self) -> None:
        super().__init__("a guessed call tried to reach outside its process, and was stopped")


class HarnessError(Exception):
    """A failure of tokstress itself, and never of the subject."""


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """Return the error for an unknown name, with the closest choice or else all the choices."""
    choices = list(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(choices)}"
    return UsageError(f"unknown {what} {name!r}; {hint}")


def require_one_of(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


class WorkerDied(Exception):
    """A pool worker died. The exception's argument is the worker's exit status."""
