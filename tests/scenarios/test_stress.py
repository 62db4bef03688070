"""`pytest -m stress`. The subjects are listed in the top-level conftest.py."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tokstress import render
from tokstress._bench.gate import faults
from tokstress._core.report import Finding
from tokstress._core.settings import Settings, Waiver
from tokstress._plans.race.interleaving import Interleaving
from tokstress._processes.lab import Lab
from tokstress._run import discovery, migrations, replay, waivers
from tokstress._run.loop import run_check
from tokstress._run.reports import storage
from tokstress._run.session import references_for
from tokstress._run.targets import recipe_for

# For each control whose finding does not depend on luck: the ids and causes that release 7130d7b printed.
RELEASED = json.loads((Path(__file__).parents[1] / "released/findings-7130d7b.json").read_text())


def assert_the_releases_waiver_and_baseline_know_it(control, finding):
    released = RELEASED.get(f"{control.scenario}-{control.broken.rpartition(':')[2]}", {})
    # Ids name the functions that wrote, and those of transformers 4 are other ones than the release met.
    if not released or not finding.deterministic or version("transformers").startswith("4."):
        return
    waived = [Waiver(finding=each, reason="known", expires="2999-01-01") for each in released]
    assert waivers.covering(waived, control.scenario, finding)
    stored = [
        {"id": id, "cause": cause, "cure": "", "kind": "", "summary": "", "where": [], "plan": None}
        for id, cause in released.items()
    ]
    baseline = TypeAdapter(list[Finding]).validate_python(
        migrations.upgrade_result({"findings": stored})["findings"]
    )
    assert faults.among(finding, baseline)


@pytest.mark.stress
def test_the_strategy_passes(sound, on_demand):
    scenario_id, target, strategy = sound
    [scenario] = discovery.select([scenario_id])  # by its id, so that an advisory would be a fault
    report = on_demand.run(recipe_for(target, strategy), scenario)
    assert report.passed, render(report)


@pytest.mark.stress
def test_the_broken_control_is_caught_and_replays(control, server):
    [scenario] = discovery.select([control.scenario])
    # A wait counts only while no thread wants a core, so a short one is as sure as a long one.
    timeout = 1 if control.blamed.startswith("hang") else 5
    *_, report = run_check(server, control.recipe(), [scenario], Settings(timeout=timeout))
    assert report.verdict == "fail", render(report)
    stored = storage.load(report.path)
    finding = next((each for each in stored.findings if control.blamed in each.cause), None)
    assert finding, render(report)
    assert_the_releases_waiver_and_baseline_know_it(control, finding)
    lab = Lab(server, stored.subject, timeout=1 if finding.kind == "hang" else 10)
    try:
        times = (1 if finding.kind == "hang" else 5) if isinstance(finding.plan, Interleaving) else None
        again = replay.replay(references_for(lab), finding, times)
    finally:
        lab.close()
    assert again.shown == again.runs if finding.deterministic else again.shown > 0
    assert finding.deterministic or scenario.id.startswith(
        ("stress.", "fork.busy", "logits.processes", "logits.threads", "logits.asyncio", "logits.mixed")
    )


@pytest.mark.stress
def test_the_sound_twin_passes(control, on_demand):
    [scenario] = discovery.select([control.scenario])
    report = on_demand.run(control.recipe(sound=True), scenario)
    assert report.passed, render(report)


def test_every_scenario_has_a_control(controlled_scenarios):
    assert {each.id for each in discovery.installed()} == controlled_scenarios
