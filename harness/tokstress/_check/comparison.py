"""Compares strategies: first whether each is right, then what it costs."""

import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import psutil

from tokstress._check.catalogue import OTHER_TEXT, TEXT
from tokstress._check.registry import Scenario
from tokstress._check.run import Draft, unfold
from tokstress._data.errors import Inconclusive
from tokstress._data.history import Timing, Workload
from tokstress._data.report import Report
from tokstress._data.settings import Settings
from tokstress._data.spread import spread
from tokstress._data.subject import STRATEGIES, Recipe
from tokstress._data.workloads import THREADS
from tokstress._engine import speed
from tokstress._runner.child import BrokeDown
from tokstress._runner.lab import Lab
from tokstress._runner.server import Server

WORDS = f"{TEXT} {OTHER_TEXT}".split()
WORKLOADS = (
    *(Workload(tokens, threads) for tokens in (16, 1000) for threads in (1, 2, THREADS)),
    Workload(16, 1, through_processor=True),
)
_ROUNDS = 9
_TURN_SECONDS = 0.06
_START_UPS = 3
_CHECKING_SHARE = 0.75
_TIE = 0.95
"""`queue` is recommended unless another is clearly faster, because it is the one whose memory is bounded."""


def strategies(named: Sequence[str]) -> list[str]:
    """Those named; and all of ours too, if none of ours was."""
    ours = [] if set(named) & set(STRATEGIES) else STRATEGIES
    return list(dict.fromkeys([*ours, *named]))


def compare(
    server: Server,
    recipes: Sequence[Recipe],
    scenarios: Sequence[Scenario],
    settings: Settings,
    show: Callable[[str], None] = lambda _: None,
    tick: Callable[[], None] = lambda: None,
) -> Report:
    """A report with one measurement for each strategy, the recommended one first."""
    started, budget = time.monotonic(), settings.budget or math.inf
    target = replace(recipes[0], strategy="none", roots=tuple({r: None for e in recipes for r in e.roots}))
    draft = Draft(target, settings, [], store=False)
    rows: dict[str, dict[str, Any]] = {}
    # If time runs short, it is the likeliest recommendation that gets its verdict.
    for recipe in sorted(
        recipes, key=lambda each: (each.strategy != "queue", each.strategy == "deepcopy-queue")
    ):
        show(f"checking {recipe}")
        left = max(started + _CHECKING_SHARE * budget - time.monotonic(), 1e-3)
        check = replace(settings, budget=settings.budget and left, soak=False, json=None)
        rows[recipe.strategy] = _verdict(server, recipe, scenarios, check, tick)
    show("timing")
    with closing(Lab(server, target, timeout=settings.timeout, tick=tick)) as lab:
        draft.describe(lab)
        try:
            figures = measure(lab, recipes, end=started + budget)
        except BrokeDown as error:  # a wrong strategy may also hang or crash
            sound = [recipe for recipe in recipes if rows[recipe.strategy]["verdict"] == "pass"]
            if len(sound) in (0, len(recipes)):
                raise Inconclusive(f"a strategy {error} while it was timed") from None
            figures = measure(lab, sound, end=started + budget)
    ranked = _ranked([rows[recipe.strategy] | figures.get(recipe.strategy, {}) for recipe in recipes])
    verdict: Any = "pass" if ranked[0]["rank"] else "inconclusive"
    return replace(draft.report(), verdict=verdict, measurements=tuple(ranked))


def _verdict(
    server: Server,
    recipe: Recipe,
    scenarios: Sequence[Scenario],
    settings: Settings,
    tick: Callable[[], None],
) -> dict[str, Any]:
    # One fault settles it. Memory goes first: a pool that grows makes every other scenario slow.
    ordered = sorted(scenarios, key=lambda each: not each.id.startswith("memory."))
    with closing(unfold(server, recipe, ordered, settings, tick)) as reports:
        report = next(each for each in reports if each.complete or each.verdict == "fail")
    culprit = next((each for each in report.results if each.verdict == report.verdict != "pass"), None)
    return {
        "name": "strategy",
        "strategy": recipe.strategy,
        "verdict": report.verdict,
        "reason": f"{culprit.scenario}: {culprit.reason}" if culprit else "",
        "notes": report.notes,
        "report": os.path.relpath(report.path) if report.path and report.findings else None,
    }


def measure(
    lab: Lab, recipes: Sequence[Recipe], *, rounds: int = _ROUNDS, end: float = math.inf
) -> dict[str, dict[str, Any]]:
    """The figures of each strategy. Ratios are to the first, taken within each round."""
    room = psutil.virtual_memory().available // 3
    starts: dict[str, list[tuple[float, int]]] = {recipe.strategy: [] for recipe in recipes}
    for number in range(_START_UPS):
        for recipe in recipes if number == 0 or time.monotonic() < end else ():
            starts[recipe.strategy].append(lab.run(speed.start_up, recipe, WORDS, room=room))
    arguments = (recipes, WORKLOADS, WORDS, rounds, _TURN_SECONDS, end)
    turns: dict[tuple[str, Workload], list[Timing]] = {}
    for timings in lab.stream(speed.time_strategies, *arguments, room=room):
        for timing in timings:
            turns.setdefault((timing.strategy, timing.workload), []).append(timing)
    return {
        name: {
            "relative_to": recipes[0].strategy,
            "start_up_seconds": spread([seconds for seconds, _ in started]),
            "memory_bytes": spread([memory for _, memory in started]),
            "workloads": [
                _summary(turns[name, workload], turns.get((recipes[0].strategy, workload)))
                for workload in WORKLOADS
                if (name, workload) in turns
            ],
        }
        for name, started in starts.items()
    }


def _summary(turns: list[Timing], baseline: list[Timing] | None) -> dict[str, Any]:
    latencies = sorted(each for turn in turns for each in turn.latencies)
    rates = [turn.calls_per_second for turn in turns]
    ratios = [rate / other.calls_per_second for rate, other in zip(rates, baseline or (), strict=False)]
    return {
        **asdict(turns[0].workload),
        "calls_per_second": spread(rates),
        "ratio": spread(ratios) if ratios else None,
        "p50_seconds": latencies[len(latencies) // 2],
        "p99_seconds": latencies[len(latencies) * 99 // 100],
    }


def _ranked(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only a strategy that passed gets a rank, however fast the others were."""

    def score(row: dict[str, Any]) -> float:
        rates = [w["calls_per_second"]["median"] for w in row["workloads"] if not w["through_processor"]]
        # Where no wrapper is needed, none is better still.
        return statistics.geometric_mean(rates) / {"queue": _TIE, "none": _TIE**2}.get(row["strategy"], 1)

    sound = sorted((row for row in rows if row["verdict"] == "pass"), key=score, reverse=True)
    ranked = [row | {"rank": rank} for rank, row in enumerate(sound, 1)]
    return ranked + [row | {"rank": None} for row in rows if row["verdict"] != "pass"]
