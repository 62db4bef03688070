"""`pytest -m stress`. The subjects are listed in the top-level conftest.py."""

import pytest

from tokstress import render
from tokstress._plans.race.interleaving import Interleaving
from tokstress._processes.lab import Lab
from tokstress._run import replay
from tokstress._run.reports import storage
from tokstress._run.scenarios import discovery
from tokstress._run.session import references_for
from tokstress._run.targets import recipe_for


@pytest.mark.stress
def test_the_strategy_passes(sound, on_demand):
    scenario_id, target, strategy = sound
    [scenario] = discovery.select([scenario_id])  # by its id, so that an advisory would be a fault
    report = on_demand.run(recipe_for(target, strategy), scenario)
    [result] = report.results
    no_template = scenario.id == "race.chat-template" and target != "builtin:bpe"
    if result.verdict == "skipped" and (no_template or scenario.id.startswith(("asyncio.", "race.eviction"))):
        pytest.skip(result.reason)
    assert report.passed, render(report)


@pytest.mark.stress
def test_the_broken_control_is_caught_and_replays(control, on_demand, server):
    [scenario] = discovery.select([control.scenario])
    report = on_demand.run(control.recipe(), scenario)
    assert report.verdict == "fail", render(report)
    stored = storage.load(report.path)
    finding = next((each for each in stored.findings if control.blamed in each.cause), None)
    assert finding, render(report)
    lab = Lab(server, stored.subject, timeout=2 if finding.kind == "hang" else 10)
    try:
        times = 20 if isinstance(finding.plan, Interleaving) else None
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
