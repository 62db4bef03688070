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
"""MiB, KiB and ms. Less growth than this is no regression, however small the baseline."""
_FEWEST_TO_SUSPECT = 6
_SUSPECT_SHARE = 0.8
CROWDED = 1.35
"""Several workers are there to show a lock or a smaller pool, which costs more than this, and their turns
scatter too widely to tell 10% in a few seconds. So such a figure also passes if its median is within the
limit, and this many times the limit is ruled out."""
_UNSEEN_DRIFT = 1.08
"""How far two runs of the same code may part beyond what the yardstick shows."""
_UNLIKE, _LOST_CORE = 0.25, 2.0
"""The powers of the yardstick's drift, and of its crowd's, by which the subject's may differ from them."""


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
    figure: Figure
    ours: Sequence[float]
    theirs: Sequence[float]
    ratios: Sequence[float]
    limit: float
    """On the cost, once the floor and any waiver are allowed for."""
    verdict: Literal["pass", "fail", "inconclusive", "advisory"]
    unwaived: float
    """The limit with no waiver."""
    waiver: Waiver | None
    ruled_out: float | None = None
    """Any cost above this."""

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
    """For figures that were read in turns."""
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
    helped: Container[Work] = (),
) -> list[Judged]:
    """For a baseline's figures from another time. In the `helped` workloads one worker uses several cores.

    `drift` is how many times slower the yardstick is now, alone and in a crowd; None on another machine.
    """
    common = {figure: theirs[figure] for figure in ours if figure in theirs}
    alone, crowd = drift or (1.0, 1.0)
    judged = []
    for figure, stored in common.items():
        slower, doubt = alone, max(alone, 1 / alone) ** _UNLIKE * _UNSEEN_DRIFT
        # How much a lost core costs it is unknown, so that earns it neither a pass nor a failure.
        if figure.work.workers > 1 or figure.work in helped:
            slower = min(alone, crowd) if figure.work.workers > 1 else alone
            doubt *= max(crowd / alone, alone / crowd) ** _LOST_CORE * (
                CROWDED if figure.work.workers > 1 else 1
            )
        # What the baseline would give on the machine as it is now.
        middle = [statistics.median(stored) * (1.0 if figure.is_size else figure.cost(slower))] * len(
            ours[figure]
        )
        tests = len(_tested(common)) if drift else 0
        judged.append(_judged(figure, ours[figure], stored, middle, limits, tests, doubt))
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
    is_near_enough = figure.work.workers > 1 and bound and bound <= CROWDED * limit and judged.cost <= limit
    return replace(
        judged, verdict="pass" if is_near_enough and verdict != "fail" else verdict, ruled_out=bound
    )
