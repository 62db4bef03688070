"""An `Attempt` counts the work that one scenario does on one subject, and turns that into a verdict."""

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
"""A round stops repeating calls after this long, so that a slow subject does not make a slow run.

Every call is still made at least once.
"""
_SHORTEST_ROUND = 0.1
"""A round gets at least this many seconds, however little of the budget is left."""


@dataclass
class Attempt:
    """An attempt is one run of a scenario on a subject. Plans record their work and their findings in it."""

    references: References
    share_end: float = float("inf")
    """The time, by the monotonic clock, at which optional work must stop.

    Work that is needed for a pass may go on until the whole budget runs out.
    """
    soak: bool = False
    """Whether to keep running random rounds until `share_end`."""
    strict: bool = False
    """Whether the user chose this scenario by its id. If so, advisories count as faults."""
    asked_for: bool = False
    """Whether the user chose this scenario or its family by name."""
    advisory_kinds: Sequence[str] = ()
    """Findings of these kinds are reported as advisories, unless the attempt is `strict`."""
    earned: bool = False
    """Whether enough work has been done for a pass, even if the budget runs out now."""
    concurrent: bool = False
    """Whether calls were meant to overlap. If so, a run in which none did is inconclusive."""
    sampled: bool = False
    """Whether the work was a random sample, so that another run may not meet the same fault."""
    calls: int = 0
    returned: int = 0
    """The number of calls that returned a result, and did not raise."""
    overlaps: int = 0
    schedules: int = 0
    planned: int = 0
    """The number of schedules that were planned. It exceeds `schedules` if some were not run."""
    wrong: int = 0
    other_work: Counter[str] = field(default_factory=Counter)
    """Counts of any other work, keyed by the noun to print, such as "round trip"."""
    skipped: dict[str, None] = field(default_factory=dict)
    """The reasons for which calls or plans were skipped, as an ordered set."""
    unoffered: Sequence[str] = ()
    """The reasons why some of the usual calls were not available to the scenario."""
    advisories: list[Finding] = field(default_factory=list)
    measurements: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[tuple[Cause, ...], Finding] = field(default_factory=dict)
    deferred: dict[Callable[["Attempt", list[Any]], None], list[Any]] = field(default_factory=dict)
    """The plans that run in groups after all others, keyed by the function that runs each group."""

    @property
    def lab(self) -> Lab:
        return self.references.lab

    @property
    def profile(self) -> Profile:
        return self.references.profile

    @property
    def round_seconds(self) -> float:
        """The seconds for which a round may repeat calls, given the subject and the remaining budget."""
        longest = ROUND_SECONDS / 3 if self.profile.has_weights else ROUND_SECONDS
        return min(longest, max(_SHORTEST_ROUND, self.share_end - time.monotonic()))

    def outcome(self, call: Call) -> Outcome:
        """Return the outcome that the call has when it is made alone, on a fresh subject."""
        return self.references.outcome(call)

    def offered(self, calls: Iterable[Call]) -> tuple[Call, ...]:
        """Return the calls that the subject offers, and record why each of the others is skipped."""
        calls = tuple(calls)
        reasons = {call: self.references.refusal(call) for call in dict.fromkeys(calls)}
        self.skipped |= dict.fromkeys(filter(None, reasons.values()))
        return tuple(call for call in calls if not reasons[call])

    def offers(self, *calls: Call) -> bool:
        return self.offered(calls) == calls

    def skip(self, reason: str) -> None:
        self.skipped[reason] = None

    def expect(self, plan: Told, call: Call, actual: Outcome, *, cause: str, cure: str) -> None:
        """Count the outcome, and add a finding if it differs from the call's outcome when made alone."""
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
        """Add another attempt's counts and skip reasons to this attempt. Its findings are left out."""
        for name in ("calls", "returned", "overlaps", "schedules", "planned", "wrong"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.concurrent |= other.concurrent
        self.skipped |= other.skipped

    def add(self, finding: Finding) -> None:
        """Record a finding, unless an earlier finding has the same causes."""
        if finding.kind in self.advisory_kinds and not self.strict:
            self.advise(finding)
            self.skip("it does not survive this; name a --transport to make that a fault")
        else:
            self.findings.setdefault(finding.causes, finding)

    def advise(self, finding: Finding) -> None:
        """Record a finding as an advisory, or as a fault if the attempt is `strict`."""
        if self.strict:
            self.add(finding)
        elif all(finding.causes != each.causes for each in self.advisories):
            self.advisories.append(finding)

    def result(
        self, scenario: str, seconds: float, stopped: tuple[Verdict, str] | None, code: Code
    ) -> Result:
        """Return the scenario's result. If it ended early, `stopped` has the verdict and the reason."""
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
            if self.skipped:
                return "skipped", next(iter(self.skipped))
            return "inconclusive", "it ran nothing"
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
