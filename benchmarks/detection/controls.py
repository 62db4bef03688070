"""Every broken control and every sound twin, each built anew for each seed."""

import functools
import runpy
import statistics
import tempfile
from collections import defaultdict
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from journal import Journal, Result, table

from tokstress import render
from tokstress._core.errors import Inconclusive
from tokstress._core.report import Report
from tokstress._core.settings import Settings
from tokstress._core.subject import Recipe
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run import discovery, replay
from tokstress._run.loop import run_check
from tokstress._run.reports import storage
from tokstress._run.session import references_for

CONTROLS = runpy.run_path(str(Path(__file__).parents[2] / "conftest.py"))["CONTROLS"]
TIMEOUT = 3.0
"""A third of the default. That shortens the hangs, and can only make false alarms likelier."""
REPLAYED_SEEDS = 5
ENOUGH_SOUND_RUNS = 500


@functools.cache
def server() -> Server:
    """One for each worker, so that the time to a finding leaves out the import of transformers."""
    (started := Server()).bare.ready(300)
    return started


def checked(recipe: Recipe, scenario: str, seed: int) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(seed=seed, timeout=TIMEOUT, json=f"{folder}/report.json")
        *_, report = run_check(server(), recipe, discovery.select([scenario]), settings)
        assert report.path
        return storage.load(report.path)


def broken(recipe: Recipe, scenario: str, seed: int, blamed: str) -> Result:
    report = checked(recipe, scenario, seed)
    finding = next((each for each in report.findings if blamed in each.cause), None)
    if finding is None:
        return {"verdict": "missed", "output": render(report)}
    if seed >= REPLAYED_SEEDS:
        return {"verdict": "caught", "seconds": report.seconds}
    with closing(Lab(server(), report.subject, timeout=TIMEOUT)) as lab:
        try:
            shown = replay.replay(references_for(lab), finding, None).shown
        except Inconclusive:
            shown = 0
    return {"verdict": "caught", "seconds": report.seconds, "replayed": shown > 0}


def sound(recipe: Recipe, scenario: str, seed: int) -> Result:
    report = checked(recipe, scenario, seed)
    return {"verdict": report.verdict, "seconds": report.seconds, "output": "" if report else render(report)}


def name_of(control: Any) -> str:
    return f"{control.broken.rpartition(':')[2]} {control.scenario}"


def keep_only(faults: list[str]) -> None:
    CONTROLS[:] = [each for each in CONTROLS if any(fnmatchcase(each.fault, glob) for glob in faults)]


def detection(journal: Journal, seeds: int) -> bool:
    cases = {
        f"{name_of(each)} {seed}": (each.recipe(), each.scenario, seed, each.blamed)
        for seed in range(seeds)
        for each in CONTROLS
    }
    results = journal.run(broken, cases)
    kinds: dict[str, dict[str, list[Result]]] = defaultdict(dict)
    for each in CONTROLS:
        kinds[each.fault][name_of(each)] = [results[f"{name_of(each)} {seed}"] for seed in range(seeds)]
    rows, short = [], []
    for fault in sorted(kinds, key=lambda each: ("TWPALOER-".index(each[:1] or "-"), int(each[1:] or 0))):
        hits = {name: [r for r in runs if r["verdict"] == "caught"] for name, runs in kinds[fault].items()}
        short += [f"{name}: {len(runs)}" for name, runs in hits.items() if 20 * len(runs) < 19 * seeds]
        caught = [run for runs in hits.values() for run in runs]
        seconds = f"{statistics.median(run['seconds'] for run in caught):.1f}" if caught else "-"
        replays = [run["replayed"] for run in caught if "replayed" in run]
        replayed = f"{sum(replays)} of {len(replays)}"
        worst = f"{min(map(len, hits.values()))} of {seeds}"
        rows.append((fault or "others", len(hits), worst, seconds, replayed))
    print(table(("fault", "controls", "caught, worst control", "median seconds", "replayed"), rows))
    for name, result in results.items():
        if result["verdict"] == "missed":
            print(f"missed: {name}\n{result['output']}\n")
    print(f"Each on at least 19 seeds of 20: {'MISSED by ' + ', '.join(short) if short else 'met'}\n")
    return not short


def false_alarms(journal: Journal, seeds: int) -> bool:
    twins = dict.fromkeys((each.recipe(sound=True), each.scenario) for each in CONTROLS)
    cases = {f"{twin} {id} {seed}": (twin, id, seed) for seed in range(seeds) for twin, id in twins}
    results = journal.run(sound, cases)
    verdicts = [each["verdict"] for each in results.values()]
    passed, alarms = verdicts.count("pass"), verdicts.count("fail")
    row = (len(twins), len(verdicts), passed, alarms, len(verdicts) - passed - alarms)
    print(table(("sound twins", "runs", "passed", "false alarms", "no verdict"), [row]))
    for name, result in results.items():
        if result["output"]:
            print(f"not passed: {name}\n{result['output']}\n")
    is_met = not alarms and passed >= ENOUGH_SOUND_RUNS
    print(f"No false alarm in at least {ENOUGH_SOUND_RUNS} runs: {'met' if is_met else 'MISSED'}\n")
    return is_met
