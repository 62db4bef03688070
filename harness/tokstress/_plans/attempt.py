"""One scenario on one subject: what its plans run with, their score, and the verdict that it earns."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokstress._core.calls import Call, Outcome
from tokstress._core.causes import STATE, Cause
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent
from tokstress._core.report import Code, Finding, Result, Verdict
from tokstress._core.subject import Profile
from tokstress._core.wording import count, spell
from tokstress._plans import findings
from tokstress._plans.references import References
from tokstress._plans.told import Told
from tokstress._processes.lab import Lab

ROUND_SECONDS = 3.0
"""After this long a round repeats no more calls, so a slow subject is not a slow run. Each is still made."""
_SHORTEST_ROUND = 0.1


@dataclass
class Attempt:
    references: References
    share_end: float = float("inf")
    """When work that a pass can do without must stop."""
    soak: bool = False
    """Go on with random rounds until then."""
    strict: bool = False
    """The user asked for this very scenario, so what is otherwise only advice is a fault."""
    asked_for: bool = False
    """The user named its family, at least."""
    advisory_kinds: Sequence[str] = ()
    """The kinds of finding that are only advice."""
    earned: bool = False
    """The work that a pass needs is done, so running out of budget is no longer inconclusive."""
    concurrent: bool = False
    sampled: bool = False
    calls: int = 0
    returned: int = 0
    overlaps: int = 0
    schedules: int = 0
    planned: int = 0
    wrong: int = 0
    other_work: Counter[str] = field(default_factory=Counter)
    """By noun, such as round trips."""
    skipped: dict[str, None] = field(default_factory=dict)
    unoffered: Sequence[str] = ()
    """Why some of the usual calls were not among those that the scenario could choose from."""
    advisories: list[Finding] = field(default_factory=list)
    measurements: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[tuple[Cause, ...], Finding] = field(default_factory=dict)
    deferred: dict[Callable[["Attempt", list[Any]], None], list[Any]] = field(default_factory=dict)
    """Plans that run together after the others, by the function that runs them."""

    @property
    def lab(self) -> Lab:
        return self.references.lab

    @property
    def profile(self) -> Profile:
        return self.references.profile

    @property
    def round_seconds(self) -> float:
        longest = ROUND_SECONDS / 3 if self.profile.has_weights else ROUND_SECONDS
        return min(longest, max(_SHORTEST_ROUND, self.share_end - time.monotonic()))

    def outcome(self, call: Call) -> Outcome:
        """What the call gives alone, on a fresh subject."""
        return self.references.outcome(call)

    def offered(self, calls: Iterable[Call]) -> tuple[Call, ...]:
        """Those of the calls that the subject offers. The others are skipped, each with its reason."""
        calls = tuple(calls)
        reasons = {call: self.references.refusal(call) for call in dict.fromkeys(calls)}
        self.skipped |= dict.fromkeys(filter(None, reasons.values()))
        return tuple(call for call in calls if not reasons[call])

    def offers(self, *calls: Call) -> bool:
        return self.offered(calls) == calls

    def skip(self, reason: str) -> None:
        self.skipped[reason] = None

    def expect(self, plan: Told, call: Call, actual: Outcome, *, cause: str, cure: str) -> None:
        """Count the outcome. It is a fault, which `plan` shows, unless the call gives the same alone."""
        self.count([actual])
        if actual != (expected := self.outcome(call)):
            self.references.require_repeatable(call)
            self.wrong += 1
            where = self.references.where(call, actual.place)
            self.add(
                findings.of_difference(
                    STATE(cause), spell(call), expected, actual, where=where, remedy=Cure(cure), plan=plan
                )
            )

    def count(self, outcomes: Sequence[Outcome]) -> None:
        self.calls += len(outcomes)
        self.returned += sum(not outcome.raised for outcome in outcomes)

    def absorb(self, other: "Attempt") -> None:
        """Count its work as ours; not its findings."""
        for name in ("calls", "returned", "overlaps", "schedules", "planned", "wrong"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.concurrent |= other.concurrent
        self.skipped |= other.skipped

    def add(self, finding: Finding) -> None:
        if finding.kind in self.advisory_kinds and not self.strict:
            self.advise(finding)
            self.skip("it does not survive this; name a --transport to make that a fault")
        else:
            self.findings.setdefault(finding.causes, finding)

    def advise(self, finding: Finding) -> None:
        if self.strict:
            self.add(finding)
        elif all(finding.causes != each.causes for each in self.advisories):
            self.advisories.append(finding)

    def result(
        self, scenario: str, seconds: float, stopped: tuple[Verdict, str] | None, code: Code
    ) -> Result:
        verdict, reason = self._verdict(stopped)
        skipped = tuple(dict.fromkeys([*self.skipped, *self.unoffered]))
        if (verdict, reason) != stopped:
            has_no_gap = verdict == "skipped" and all(isinstance(each, Absent) for each in self.skipped)
            code = "not-applicable" if has_no_gap else ""
        return Result(
            scenario=scenario,
            verdict=verdict,
            reason=str(reason),
            code=code,
            sampled=self.sampled,
            seconds=round(seconds, 3),
            calls=self.calls,
            overlaps=self.overlaps,
            schedules=self.schedules,
            wrong=self.wrong,
            skipped=tuple(map(str, skipped)),
            not_applicable=tuple(str(each) for each in skipped if isinstance(each, Absent)),
            findings=tuple(self.findings.values()),
            advisories=tuple(self.advisories),
        )

    def _verdict(self, stopped: tuple[Verdict, str] | None) -> tuple[Verdict, str]:
        if self.findings:
            return "fail", next(iter(self.findings.values())).summary.partition("\n")[0]
        if stopped:
            return stopped
        if not self.calls:
            return (
                ("skipped", next(iter(self.skipped))) if self.skipped else ("inconclusive", "it ran nothing")
            )
        if not self.returned:
            return "inconclusive", "every call raised, just as it does alone"
        if self.concurrent and not self.overlaps:
            return "inconclusive", f"none of its {count(self.calls, 'call')} overlapped another"
        schedules = count(self.schedules, "schedule")
        if self.planned > self.schedules:
            schedules = f"{self.schedules:,} of {count(self.planned, 'schedule')}"
        work = [count(self.calls, "call"), count(self.overlaps, "overlap"), schedules]
        if self.other_work or not (self.overlaps or self.schedules):
            work[1:] = [
                count(n, noun) for noun, n in {**self.other_work, "overlap": self.overlaps}.items() if n
            ]
        return "pass", ", ".join(work)
