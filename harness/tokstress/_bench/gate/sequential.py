"""A sequential sign test: are most pairs of turns past the limit, or most within it?

We look at the result after every pair, which an ordinary test does not allow. So the test is run as a bet
that the next pair falls on a given side of the limit. The stake cannot be expected to grow unless most pairs
do fall there. By Ville's inequality, the chance that it ever grows `1 / risk` times by luck is then at most
`risk`, however often we look. Only the side counts, so a turn that lost its core for a moment weighs no more
than any other. The risks hold if the pairs are independent.
"""

import bisect
import statistics
from collections.abc import Iterable, Sequence
from typing import Literal

Decision = Literal["pass", "fail", "inconclusive"]

FALSE_ALARM = 0.01
"""The risk that a run fails although every figure is exactly at its limit. The figures share this risk."""
FALSE_PASS = 0.02
"""The risk that a figure exactly at its limit passes. All figures must pass, so their risks do not add up."""
_BETS = (0.65, 0.8, 0.95)
"""The stake is split among these guesses at the share of pairs on one side: noisy, usual and clear."""
_FEWEST_SIZES = 3
_CLEARANCE = 2.0
"""Sizes fail early if they exceed their limits by this many times their own scatter."""


def _clear_after(outcomes: Iterable[bool], risk: float) -> int | None:
    """The number of outcomes after which it was clear that most are true. None if it never was."""
    stakes = [1.0] * len(_BETS)
    for seen, outcome in enumerate(outcomes, 1):
        stakes = [2 * stake * (bet if outcome else 1 - bet) for stake, bet in zip(stakes, _BETS, strict=True)]
        if statistics.fmean(stakes) * risk >= 1:
            return seen
    return None


def decide(costs: Sequence[float], within: float, beyond: float, figures: int) -> Decision:
    """Pass if most costs are at most `within`, and fail if most exceed `beyond`. The first decision holds."""
    passed = _clear_after((cost <= within for cost in costs), FALSE_PASS)
    failed = _clear_after((cost > beyond for cost in costs), FALSE_ALARM / figures)
    if failed and not (passed and passed < failed):
        return "fail"
    return "pass" if passed else "inconclusive"


def ruled_out(costs: Sequence[float]) -> float | None:
    """The lowest limit at which these costs would pass. None if there are too few to pass at any."""
    bounds = sorted(costs)[len(costs) // 2 :]
    first = bisect.bisect_left(
        bounds,
        True,
        key=lambda bound: _clear_after((cost <= bound for cost in costs), FALSE_PASS) is not None,
    )
    return bounds[first] if first < len(bounds) else None


def decide_size(sizes: Sequence[float], limits: Sequence[float], figures: int) -> Decision:
    """Decide on sizes. Each comes from one process, with the limit that the baseline's process set for it.

    Sizes are costly to read and barely vary. So a few of them are enough, if they lie much further from
    their limits than from each other.
    """
    for seen in range(_FEWEST_SIZES, len(sizes) + 1):
        ours, theirs = sizes[:seen], limits[:seen]
        scatter = max(max(each) - min(each) for each in (ours, theirs))
        if seen > _FEWEST_SIZES and min(ours) - max(theirs) > _CLEARANCE * scatter:
            return "fail"
        if min(theirs) - max(ours) >= scatter:
            return "pass"
    return decide([size / limit for size, limit in zip(sizes, limits, strict=True)], 1, 1, figures)
