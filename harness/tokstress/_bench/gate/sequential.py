"""Decides whether pairs of figures lie beyond a limit, looking again after every pair.

It is a sign test run as a bet. One who bets that each next pair falls on a given side cannot expect to gain
unless most pairs do fall there; so the chance that the stake ever grows `1 / risk` times is at most `risk`,
however often it is looked at (Ville's inequality). Only sides count, so a turn that lost its core for a
moment weighs no more than any other.
"""

import statistics
from collections.abc import Iterable, Sequence
from typing import Literal

Decision = Literal["pass", "fail", "inconclusive"]

FALSE_ALARM = 0.01
"""For a whole run whose every figure is exactly at its limit. The figures share it."""
FALSE_PASS = 0.02
"""For one figure exactly at its limit. A run passes only if all do, so more figures add nothing to it."""
_BETS = (0.65, 0.8, 0.95)
"""The stake is split among these guesses at how many pairs fall on the side: noisy, usual, and clear."""
_FEWEST_SIZES = 3
_CLEARANCE = 2.0


def convincing(outcomes: Iterable[bool], risk: float) -> int | None:
    """After how many outcomes it became clear that most are true, if it did."""
    stakes = [1.0] * len(_BETS)
    for seen, outcome in enumerate(outcomes, 1):
        stakes = [2 * stake * (bet if outcome else 1 - bet) for stake, bet in zip(stakes, _BETS, strict=True)]
        if statistics.fmean(stakes) * risk >= 1:
            return seen
    return None


def decide(costs: Sequence[float], within: float, beyond: float, figures: int) -> Decision:
    """Pass if most costs are at most `within`, and fail if most exceed `beyond`. The first decision holds."""
    passed = convincing((cost <= within for cost in costs), FALSE_PASS)
    failed = convincing((cost > beyond for cost in costs), FALSE_ALARM / figures)
    if failed and not (passed and passed < failed):
        return "fail"
    return "pass" if passed else "inconclusive"


def ruled_out(costs: Sequence[float]) -> float | None:
    """The least cost that most are clearly within, as sure as a pass is. None if there are too few."""
    bounds = sorted(costs)[len(costs) // 2 :]
    return next((each for each in bounds if convincing((e <= each for e in costs), FALSE_PASS)), None)


def decide_size(sizes: Sequence[float], limits: Sequence[float], figures: int) -> Decision:
    """For one size from each process, and the limit that the baseline's process set for it.

    Sizes are costly to read and barely vary, so a few decide if they lie much further from the limits than
    from each other.
    """
    for seen in range(_FEWEST_SIZES, len(sizes) + 1):
        ours, theirs = sizes[:seen], limits[:seen]
        scatter = max(max(each) - min(each) for each in (ours, theirs))
        if seen > _FEWEST_SIZES and min(ours) - max(theirs) > _CLEARANCE * scatter:
            return "fail"
        if min(theirs) - max(ours) >= scatter:
            return "pass"
    return decide([size / limit for size, limit in zip(sizes, limits, strict=True)], 1, 1, figures)
