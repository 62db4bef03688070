"""Compares strategies: first whether each is right, then what it costs."""

import math
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import psutil

from tokstress._bench.figures import spread
from tokstress._bench.readings import Turn
from tokstress._bench.rounds import TURNS, Halted, Log, Rounds
from tokstress._bench.stopwatch import Side, room_for_timing
from tokstress._bench.survey import try_each
from tokstress._bench.worker import Callers
from tokstress._core.errors import Inconclusive
from tokstress._core.history import Breakdown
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
_TURNS = 9
_TURN_SECONDS = 0.06
_START_UPS = 3
_CHECKING_SHARE = 0.75
_TIE = 0.95
"""`queue` is recommended unless another is clearly faster, because it is the one whose memory is bounded."""


def strategies(named: Sequence[str]) -> list[str]:
    """The strategies to compare: those named, and all of ours too if none of ours was named."""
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
    # The likeliest recommendation is checked first, and the slowest last, in case time runs short.
    for recipe in sorted(
        recipes, key=lambda each: (each.strategy != "queue", each.strategy == "deepcopy-queue")
    ):
        show(f"checking {recipe}")
        left = max(started + _CHECKING_SHARE * budget - time.monotonic(), 1e-3)
        check = replace(settings, budget=settings.budget and left, soak=False, json=None)
        rows[recipe.strategy] = _verdict(server, recipe, scenarios, check, tick)
    show("timing")
    lab = Lab(server, target, timeout=settings.timeout, max_memory=settings.max_memory, tick=tick)
    with closing(lab):
        draft.describe(lab)
        for name, figures in measure(lab, recipes, end=started + budget).items():
            if "workloads" in figures or rows[name]["verdict"] != "fail":  # the first fault stays the reason
                rows[name] |= figures
    ranked = _ranked([rows[recipe.strategy] for recipe in recipes])
    verdict: Any = "pass" if ranked[0]["rank"] else "inconclusive"
    return replace(draft.report(), verdict=verdict, measurements=tuple(ranked))


def _verdict(
    server: Server,
    recipe: Recipe,
    scenarios: Sequence[Scenario],
    settings: Settings,
    tick: Callable[[], None],
) -> dict[str, Any]:
    """Check one strategy, up to its first fault."""
    # Memory goes first: a pool that grows makes every other scenario slow.
    ordered = sorted(scenarios, key=lambda each: not each.id.startswith("memory."))
    one_by_one = replace(settings, jobs=1)  # or other scenarios would run beside the first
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
    lab: Lab, recipes: Sequence[Recipe], *, turns: int = _TURNS, end: float = math.inf
) -> dict[str, dict[str, Any]]:
    """The figures of each strategy, from at least so many turns. Ratios are to the first one, turn by turn.

    A strategy that breaks down gets a verdict and a reason instead, and the others are timed without it.
    """
    workloads = TokenizerWorkloads(Prompts(" ".join(WORDS)), STRATEGY_WORKS)
    entrants, failed = list[_Entrant](), dict[str, str]()
    for recipe in recipes:
        try:
            entrants.append(_entrant(Side(lab, workloads, recipe), recipe, end))
        except (BrokeDown, Halted) as error:
            failed[recipe.strategy] = str(error)
    while entrants:
        try:
            logs = _timed(entrants, turns, end)
            break
        except Halted as halted:
            failed[entrants.pop(halted.side).strategy] = str(halted)
    else:
        name, what = next(iter(failed.items()))
        raise Inconclusive(f"no strategy could be timed: {name} {what}")
    figures = {
        name: {"verdict": "fail", "reason": f"While it was timed, it {e}"} for name, e in failed.items()
    }
    return figures | {
        each.strategy: {
            "relative_to": entrants[0].strategy,
            "start_up_seconds": spread([seconds for seconds, _ in each.start_ups]),
            "memory_bytes": spread([memory for _, memory in each.start_ups]),
            "workloads": [
                _summary(work, timed, logs[0].turns.get(work)) for work, timed in log.turns.items()
            ],
        }
        for each, log in zip(entrants, logs, strict=True)
    }


@dataclass(frozen=True)
class _Entrant:
    """A strategy that is ready to be timed."""

    strategy: str
    side: Side
    pace: dict[Work, float]
    start_ups: list[tuple[float, int]]


def _entrant(side: Side, recipe: Recipe, end: float) -> _Entrant:
    found = try_each(side, STRATEGY_WORKS)
    if found.broke:
        raise Halted(0, *found.broke)
    for work, refusal in found.refused.items():
        # It may have no chat template, and whether processors take it is for `api.processor` to judge.
        if work.name in REPEATED and not REPEATED[work.name][1]:
            raise Halted(0, work, Breakdown("exception", f"raised {refusal.error}"))
    start_ups = list[tuple[float, int]]()
    while len(start_ups) < _START_UPS and not (start_ups and time.monotonic() > end):
        start_ups.append(side.lab.run(_start_up, recipe, room=room_for_timing(side.lab)))
    return _Entrant(recipe.strategy, side, found.pace, start_ups)


def _timed(entrants: Sequence[_Entrant], turns: int, end: float) -> list[Log]:
    rounds = Rounds([e.side for e in entrants], [e.pace for e in entrants], seed=0, calls=_equal_time)
    for _ in rounds.run(lambda: rounds.works if rounds.played * TURNS < turns else (), end):
        pass
    return rounds.logs


def _equal_time(work: Work, paces: Sequence[float]) -> list[int]:
    """One strategy may be twenty times as fast as another, so each makes the calls that fill its turn."""
    return [max(2, round(_TURN_SECONDS / pace)) for pace in paces]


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
    """Rank the strategies that passed by their speed. The others get no rank, however fast they were."""
    sound = [row for row in rows if row["verdict"] == "pass"]

    def is_common(workload: dict[str, Any]) -> bool:
        names = ([each.get("name") for each in row["workloads"]] for row in sound)
        return not workload["through_processor"] and all(workload.get("name") in each for each in names)

    def score(row: dict[str, Any]) -> float:
        rates = [w["calls_per_second"]["median"] for w in row["workloads"] if is_common(w)]
        # If the bare tokenizer passed, it wins a tie even against `queue`.
        return statistics.geometric_mean(rates) / {"queue": _TIE, "none": _TIE**2}.get(row["strategy"], 1)

    sound.sort(key=score, reverse=True)
    ranked = [row | {"rank": rank} for rank, row in enumerate(sound, 1)]
    return ranked + [row | {"rank": None} for row in rows if row["verdict"] != "pass"]
