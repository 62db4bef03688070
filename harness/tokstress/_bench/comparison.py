"""Compares strategies: first whether each is right, then what it costs."""

import math
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from typing import Any

import psutil

from tokstress._bench.figures import spread
from tokstress._bench.readings import Refusal, Turn
from tokstress._bench.stopwatch import Stopwatch
from tokstress._bench.worker import Callers
from tokstress._core.errors import Inconclusive
from tokstress._core.jobs import Build
from tokstress._core.report import Report
from tokstress._core.settings import Settings
from tokstress._core.subject import STRATEGIES, Recipe
from tokstress._kinds.tokenizers.catalog import OTHER_TEXT, TEXT
from tokstress._kinds.tokenizers.timing import REPEATED, STRATEGY_WORKS, TokenizerWorkloads, blocking_encoder
from tokstress._kinds.workloads import THREADS, Prompts, Work
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run.discovery import Scenario
from tokstress._run.loop import run_check
from tokstress._run.reports.draft import Draft
from tokstress._subjects.building import strategy_of
from tokstress._tracing import heartbeat

WORDS = f"{TEXT} {OTHER_TEXT}".split()
_ROUNDS = 9
_TURN_SECONDS = 0.06
_WARM_UP_CALLS = 20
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
    one_by_one = replace(settings, jobs=1)  # or all the others would run ahead of it
    with closing(run_check(server, recipe, ordered, one_by_one, tick)) as reports:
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
            starts[recipe.strategy].append(lab.run(_start_up, recipe, room=room))
    turns = _turns(lab, recipes, rounds, end)
    return {
        name: {
            "relative_to": recipes[0].strategy,
            "start_up_seconds": spread([seconds for seconds, _ in started]),
            "memory_bytes": spread([memory for _, memory in started]),
            "workloads": [
                _summary(work, turns[name, work], turns.get((recipes[0].strategy, work)))
                for work in STRATEGY_WORKS
                if (name, work) in turns
            ],
        }
        for name, started in starts.items()
    }


def _start_up(build: Build, recipe: Recipe) -> tuple[float, int]:
    """The seconds and resident bytes that it takes to wrap the target and serve a first burst."""
    target, callers, process = build(), Callers(), psutil.Process()
    prompt, lock = " ".join(random.Random(0).choices(WORDS, k=500)), threading.Lock()

    def one_at_a_time() -> None:
        with lock:
            blocking_encoder(target)(prompt)

    # What the threads and the library's first call cost is not the strategy's doing.
    callers.run(THREADS, one_at_a_time)
    memory, started = process.memory_info().rss, time.perf_counter()
    encode = blocking_encoder(strategy_of(recipe.strategy, recipe.roots)(target))

    def burst() -> None:
        for _ in range(2):
            encode(prompt)
            heartbeat.beat()

    callers.run(THREADS, burst)
    return time.perf_counter() - started, max(0, process.memory_info().rss - memory)


def _turns(
    lab: Lab, recipes: Sequence[Recipe], rounds: int, end: float
) -> dict[tuple[str, Work], list[Turn]]:
    """Within a round the strategies take turns at every workload."""
    turns: dict[tuple[str, Work], list[Turn]] = {}
    sides, rng, took = range(len(recipes)), random.Random(0), 0.0
    with Stopwatch(lab, TokenizerWorkloads(Prompts(" ".join(WORDS)), STRATEGY_WORKS), recipes) as watch:
        calls = {}
        for side, work in product(sides, reversed(STRATEGY_WORKS)):
            # It may have no chat template, and whether processors take it is for `api.processor` to judge.
            is_optional = work.name not in REPEATED or REPEATED[work.name][1]
            if not (is_optional and isinstance(watch.attempt(work, 1, side), Refusal)):
                warm_up = _WARM_UP_CALLS if work.name in REPEATED else 1
                pace = min(watch.time(work, warm_up, side).pace for _ in range(2))
                calls[side, work] = max(2, round(_TURN_SECONDS / pace))
        for number in range(rounds):
            if (started := time.monotonic()) + took > end and number:
                break
            for work in STRATEGY_WORKS:
                for side in (each for each in rng.sample(sides, len(sides)) if (each, work) in calls):
                    turn = watch.time(work, calls[side, work], side)
                    turns.setdefault((recipes[side].strategy, work), []).append(turn)
            took = time.monotonic() - started
    return turns


def _summary(work: Work, turns: list[Turn], baseline: list[Turn] | None) -> dict[str, Any]:
    latencies = sorted(each for turn in turns for each in turn.latencies)
    rates = [turn.units / turn.seconds for turn in turns]
    ratios = [rate * other.seconds / other.units for rate, other in zip(rates, baseline or (), strict=False)]
    tokens, through_processor = REPEATED.get(work.name, (0, False))
    return {
        "name": work.name,
        "tokens": tokens,
        "threads": work.workers,
        "through_processor": through_processor,
        "calls_per_second": spread(rates),
        "ratio": spread(ratios) if ratios else None,
        "p50_seconds": latencies[len(latencies) // 2],
        "p99_seconds": latencies[len(latencies) * 99 // 100],
    }


def _ranked(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only a strategy that passed gets a rank, however fast the others were."""

    sound = [row for row in rows if row["verdict"] == "pass"]

    def is_common(workload: dict[str, Any]) -> bool:
        names = ([each.get("name") for each in row["workloads"]] for row in sound)
        return not workload["through_processor"] and all(workload.get("name") in each for each in names)

    def score(row: dict[str, Any]) -> float:
        rates = [w["calls_per_second"]["median"] for w in row["workloads"] if is_common(w)]
        # Where no wrapper is needed, none is better still.
        return statistics.geometric_mean(rates) / {"queue": _TIE, "none": _TIE**2}.get(row["strategy"], 1)

    sound.sort(key=score, reverse=True)
    ranked = [row | {"rank": rank} for rank, row in enumerate(sound, 1)]
    return ranked + [row | {"rank": None} for row in rows if row["verdict"] != "pass"]
