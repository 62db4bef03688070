"""`Copied` checks that a copy of a thread-safe subject is thread-safe too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure, Guard
from tokstress._core.errors import Inconclusive, Skip, UsageError
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names
from tokstress._plans import findings, serial
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._plans.race import races
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.races import Race

_UNSAFE_COPY = CauseType("unsafe-copy", "a copy that is not thread-safe")
_CURE = Cure("let __reduce__ and __deepcopy__ give the copy guards of its own, or:", Guard())


@dataclass(frozen=True)
class Copied(Plan):
    """Run the races on a copy of the subject. The copy must survive every race that the original survives."""

    transport: str
    races: tuple[Race, ...]
    shown: Interleaving | None = None
    """In a finding, this is the schedule in which the copy failed."""
    type: Literal["copied"] = "copied"

    def run(self, attempt: Attempt) -> None:
        try:
            with attempt.lab.of_copy(self.transport) as lab:
                of_copy = serial.references_for(lab, attempt.profile)
                on_copy = Attempt(of_copy, attempt.share_end)
                if races.goes_wrong(on_copy, self.races):
                    if races.goes_wrong(Attempt(attempt.references), self.races):
                        raise Skip("the original is not thread-safe either")
                    on_copy = Attempt(of_copy)
                    races.explore(on_copy, self.races)
                    if not on_copy.findings:
                        raise Inconclusive("the copy went wrong once, and not again")
        except UsageError:
            attempt.skip(f"it does not survive {self.transport}")
            return
        attempt.absorb(on_copy)
        for found in on_copy.findings.values():
            shown = found.plan if isinstance(found.plan, Interleaving) else None
            found = findings.with_cause(found, _UNSAFE_COPY())
            attempt.add(replace(found, remedy=_CURE, plan=replace(self, shown=shown)))

    def tell(self, finding: Finding, names: Names) -> Iterator[str | Schedule]:
        yield f"tok = a copy of it, by {self.transport}"
        if self.shown:
            yield from self.shown.schedules
