"""The score of one scenario while it runs, and the verdict that it has earned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokstress._data.calls import Outcome
from tokstress._data.report import Code, Finding, Result, Verdict
from tokstress._data.wording import count


@dataclass
class Tally:
    share_end: float = float("inf")
    """When work that a pass can do without must stop."""
    soak: bool = False
    """Go on with random rounds until then."""
    strict: bool = False
    """The user asked for this very scenario, so what is otherwise only advice is a fault."""
    asked_for: bool = False
    """The user named its family, at least."""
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
    findings: dict[str, Finding] = field(default_factory=dict)

    def count(self, outcomes: Sequence[Outcome]) -> None:
        self.calls += len(outcomes)
        self.returned += sum(not outcome.raised for outcome in outcomes)

    def absorb(self, other: "Tally") -> None:
        """Count its work as ours; not its findings."""
        for name in ("calls", "returned", "overlaps", "schedules", "planned", "wrong"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.concurrent |= other.concurrent
        self.skipped |= other.skipped

    def add(self, finding: Finding) -> None:
        self.findings.setdefault(finding.cause, finding)

    def advise(self, finding: Finding) -> None:
        if self.strict:
            self.add(finding)
        elif all(finding.cause != each.cause for each in self.advisories):
            self.advisories.append(finding)

    def result(
        self, scenario: str, seconds: float, stopped: tuple[Verdict, str] | None, code: Code
    ) -> Result:
        verdict, reason = self._verdict(stopped)
        return Result(
            scenario=scenario,
            verdict=verdict,
            reason=reason,
            code=code if (verdict, reason) == stopped else "",
            sampled=self.sampled,
            seconds=round(seconds, 3),
            calls=self.calls,
            overlaps=self.overlaps,
            schedules=self.schedules,
            wrong=self.wrong,
            skipped=tuple(dict.fromkeys([*self.skipped, *self.unoffered])),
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
