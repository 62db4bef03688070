"""The report, as it is stored. Add fields with defaults only: older reports must keep opening."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tokstress._core.causes import AND, Cause, Signature
from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.settings import Waiver
from tokstress._core.subject import Recipe
from tokstress._core.traits import Traits

FORMAT = 1
SPEED = "gate.speed"
SIZE = "gate.memory"
BENCH = "bench.workloads"
TIMED = (SPEED, SIZE, BENCH)
"""The names under which `gate` and `bench` store their results, in place of a scenario's id."""

Verdict = Literal["pass", "fail", "inconclusive", "skipped", "error"]
Code = Literal["", "other-kind", "not-applicable", "out-of-budget", "undecided"]
"""A machine-readable reason for a verdict. "undecided" is for figures that a gate could not judge."""
WORST_FIRST: tuple[str, ...] = ("fail", "error", "inconclusive", "pass", "skipped")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A fault that was found, with its evidence and the smallest plan that reproduces it."""

    id: str
    kind: str
    summary: str
    where: tuple[str, ...]
    cure: str = field(init=False)
    """The `remedy` in words."""
    cause: str = field(init=False)
    """The `causes` in words."""
    remedy: Cure = field(default_factory=Cure)
    causes: tuple[Cause, ...] = ()
    """Why the fault happens.

    Findings with equal causes are shown once, as one race can have several symptoms.
    """
    signature: Signature = field(default_factory=Signature)
    """The facts that the id was made from."""
    changes: tuple[Write, ...] = ()
    expected: Any = None
    actual: Any = None
    stacks: tuple[tuple[str, ...], ...] = ()
    output: str = ""
    deterministic: bool = True
    blocked: bool = False
    broad_id: str = ""
    """The id computed without the exception that was raised. Waivers and baselines may use this id too."""
    traits: Traits = field(default_factory=Traits)
    plan: Any
    """The `Plan` that reproduces the fault, or None if only `bench` or `gate` can."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cure", str(self.remedy))
        object.__setattr__(self, "cause", AND.join(each.words for each in self.causes))


@dataclass(frozen=True, kw_only=True)
class Waived:
    """A fault that the user's configuration lets pass for now."""

    finding: Finding
    reason: str
    expires: str
    waiver: str = ""
    """The finding id that the waiver names. One cause can show under other ids too."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """One scenario's verdict, with its findings and counts of the work that was done."""

    scenario: str
    verdict: Verdict
    reason: str = ""
    code: Code = ""
    sampled: bool = False
    """Whether the calls were random or raced freely, so that another run may find other faults."""
    seconds: float = 0.0
    calls: int = 0
    overlaps: int = 0
    schedules: int = 0
    wrong: int = 0
    skipped: tuple[str, ...] = ()
    """The reasons why calls were skipped."""
    not_applicable: tuple[str, ...] = ()
    """The reasons in `skipped` that leave no gap in the check, because the subject has no such call."""
    findings: tuple[Finding, ...] = ()
    advisories: tuple[Finding, ...] = ()
    waived: tuple[Waived, ...] = ()

    @property
    def evidence(self) -> tuple[Finding, ...]:
        """Every finding that can be replayed, including advisories and waived findings."""
        return (*self.findings, *self.advisories, *(each.finding for each in self.waived))


def overall(verdicts: Iterable[Verdict], *, complete: bool) -> Verdict:
    """Combine verdicts. A pass needs a complete run, at least one pass, and nothing worse than a skip."""
    seen = set(verdicts)
    if "fail" in seen:
        return "fail"
    if "error" in seen:
        return "error"
    return "pass" if complete and "pass" in seen and "inconclusive" not in seen else "inconclusive"


@dataclass(frozen=True, kw_only=True)
class Shard:
    """Which part of a run a report holds."""

    index: int
    count: int
    run: str
    """A digest of the options of the whole run. All shards of one run have the same digest."""
    scenarios: tuple[str, ...]
    """The scenarios that the whole run has for this subject, in order."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """Everything that one run found."""

    format: int = FORMAT
    verdict: Verdict
    complete: bool
    seed: int
    seconds: float
    subject: Recipe
    environment: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    results: tuple[Result, ...]
    measurements: tuple[Mapping[str, Any], ...] = ()
    shard: Shard | None = None
    waivers: tuple[Waiver, ...] = ()
    """The waivers that were in force for this subject, whether or not they were used."""
    unexercised: tuple[str, ...] = ()
    """The subject's public methods that were never called."""
    only_tried: tuple[str, ...] = ()
    """The public methods that were called to see what they do, but that no scenario checked."""
    path: str | None = field(default=None, compare=False)
    """The file in which the report is stored, if any. This field is not written to the file."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def unchecked(self) -> tuple[str, ...]:
        return (*self.only_tried, *self.unexercised)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The run's findings, with only the first for each set of causes."""
        first: dict[tuple[Cause, ...], Finding] = {}
        for result in self.results:
            for finding in result.findings:
                first.setdefault(finding.causes, finding)
        return tuple(first.values())

    def __bool__(self) -> bool:
        # Otherwise `assert check(...)` would be a check that cannot fail.
        return self.passed

    def __repr__(self) -> str:
        return f"<Report {self.subject}: {self.verdict}, {len(self.findings)} finding(s)>"


def combined(reports: Sequence[Report]) -> Verdict:
    """Return one verdict for several reports.

    Every report must pass. Reports of shards are judged as one, since a shard may have no work for a subject.
    """
    if all(report.shard for report in reports):
        verdicts = (result.verdict for report in reports for result in report.results)
        return overall(verdicts, complete=all(report.complete for report in reports))
    return overall((report.verdict for report in reports), complete=True)
