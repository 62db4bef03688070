"""Sets each of the candidate's figures against the baseline's, and gives it a verdict."""

import math
import statistics
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tokstress._bench.figures import MEMORY, PICKLE_SIZE, PICKLE_TIME, Figure, Figures
from tokstress._bench.gate import sequential
from tokstress._bench.gate.allowances import Allowances
from tokstress._core.errors import UsageError
from tokstress._core.settings import Waiver
from tokstress._kinds.workloads import Work

DEFAULT_PERCENT = 10.0
_FLOORS = {MEMORY: 4.0, PICKLE_SIZE: 4.0, PICKLE_TIME: 1.0}
"""In MiB, KiB and ms. Less growth than this is no regression, however small the baseline."""
_FEWEST_TO_SUSPECT, _SUSPECT_SHARE = 6, 0.8
"""A figure is likely to fail once it has so many pairs, and this share of them is past the limit."""
_SEVERAL_WORKERS = 1.35
"""A workload with several workers gets this much slack, because its timings scatter by more than 10%.

It passes if its median is within the limit, and a cost of this many times the limit is ruled out. The faults
that such a workload is there to show, a lock or a smaller pool, cost more than that.
"""
_UNSEEN_DRIFT = 1.08
"""Two runs of the same code may differ by this much more than their yardsticks do."""
_DRIFT_EXPONENT = 0.25
"""If the yardstick is x times slower than it was, the subject's drift may differ from that by x ** this."""
_LOST_CORE_EXPONENT = 2.0
"""The same, where x is how much more the yardstick has drifted on many threads than on one."""


@dataclass(frozen=True)
class Limits:
    slowdown: float = DEFAULT_PERCENT
    """Percent more time for the same work."""
    growth: float = DEFAULT_PERCENT
    strict: bool = False
    allowances: Allowances = field(default_factory=Allowances)

    def __post_init__(self) -> None:
        for name, value in (("slowdown", self.slowdown), ("memory growth", self.growth)):
            if not 0 <= value < math.inf:
                raise UsageError(f"the largest {name} must be a percentage of 0 or more; got {value:g}")

    def of(self, figure: Figure) -> float:
        return 1 + (self.growth if figure.is_size else self.slowdown) / 100


@dataclass(frozen=True)
class Judged:
    """One figure with its verdict: the samples of both sides, and the ratios of ours to theirs."""

    figure: Figure
    ours: Sequence[float]
    theirs: Sequence[float]
    ratios: Sequence[float]
    limit: float
    """The highest cost that may pass, once the floor and any waiver are allowed for."""
    verdict: Literal["pass", "fail", "inconclusive", "advisory"]
    unwaived: float
    """The limit with no waiver."""
    waiver: Waiver | None
    ruled_out: float | None = None
    """Any cost above this is ruled out."""

    @property
    def cost(self) -> float:
        return self.figure.cost(statistics.median(self.ratios))

    @property
    def past_limit(self) -> int:
        """How many of the ratios are past the limit."""
        return sum(self.figure.cost(each) > self.limit for each in self.ratios)

    @property
    def is_waived(self) -> bool:
        return self.waiver is not None and self.verdict == "pass" and self.cost > self.unwaived

    @property
    def is_suspect(self) -> bool:
        return len(self.ratios) >= _FEWEST_TO_SUSPECT and self.past_limit >= _SUSPECT_SHARE * len(self.ratios)


def against_live(ours: Figures, theirs: Figures, limits: Limits) -> list[Judged]:
    """Judge figures that were timed in turns with the baseline's."""
    common = {figure: theirs[figure] for figure in ours if len(theirs.get(figure, ())) == len(ours[figure])}
    return [
        _judged(figure, ours[figure], each, each, limits, len(_tested(common)))
        for figure, each in common.items()
    ]


def against_stored(
    ours: Figures,
    theirs: Figures,
    limits: Limits,
    drift: Sequence[float] | None,
    using_other_threads: Container[Work] = (),
) -> list[Judged]:
    """Judge figures against those of a stored report.

    `drift` is how many times slower the yardstick is now, on one thread and on many. It is None if the report
    is from another machine, and then every figure is advisory.
    """
    common = {figure: theirs[figure] for figure in ours if figure in theirs}
    alone, threaded = drift or (1.0, 1.0)
    tests = len(_tested(common)) if drift else 0
    judged = []
    for figure, stored in common.items():
        # A figure passes within the limit, but fails only past `doubt` times the limit.
        slower, doubt = alone, max(alone, 1 / alone) ** _DRIFT_EXPONENT * _UNSEEN_DRIFT
        if figure.work.workers > 1 or figure.work in using_other_threads:
            # We cannot know how much a lost core costs this subject, so that must not fail it.
            doubt *= max(threaded / alone, alone / threaded) ** _LOST_CORE_EXPONENT
        if figure.work.workers > 1:
            slower, doubt = min(alone, threaded), doubt * _SEVERAL_WORKERS
        # What the baseline would give on the machine as it is now.
        expected = statistics.median(stored) * (1.0 if figure.is_size else figure.cost(slower))
        partners = [expected] * len(ours[figure])
        judged.append(_judged(figure, ours[figure], stored, partners, limits, tests, doubt))
    return judged


def _tested(figures: Figures) -> list[Figure]:
    return [figure for figure in figures if figure.is_judged]


def _judged(
    figure: Figure,
    ours: Sequence[float],
    theirs: Sequence[float],
    partners: Sequence[float],
    limits: Limits,
    tests: int,
    doubt: float = 1.0,
) -> Judged:
    """`partners` has the baseline's value for each of our samples. `tests` is how many figures are judged."""
    ratios = [one / other for one, other in zip(ours, partners, strict=True)]
    unwaived = max(limits.of(figure), 1 + _FLOORS.get(figure.name, 0) / statistics.median(theirs))
    limit, waiver = limits.allowances.raised(figure, unwaived)
    judged = Judged(figure, ours, theirs, ratios, limit, "advisory", unwaived, waiver)
    if not tests or not figure.is_judged:
        return judged
    if figure.is_size:
        verdict = sequential.decide_size(ours, [each * limit for each in partners], tests)
        return replace(judged, verdict=verdict)
    costs = [figure.cost(each) for each in ratios]
    verdict, bound = sequential.decide(costs, limit, limit * doubt, tests), sequential.ruled_out(costs)
    is_near_enough = (
        figure.work.workers > 1 and bound and bound <= _SEVERAL_WORKERS * limit and judged.cost <= limit
    )
    return replace(
        judged, verdict="pass" if is_near_enough and verdict != "fail" else verdict, ruled_out=bound
    )
