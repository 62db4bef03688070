import json
from importlib.metadata import entry_points
from pathlib import Path

import pytest


@pytest.mark.full
def test_the_plugin_installs_catches_its_broken_subject_and_passes_its_sound_one(follow):
    before = entry_points(group="tokstress.scenarios").names
    _, listed, broken, sound = follow("examples/plugin")
    assert "Texts that differ only in case" in listed
    assert "FAIL cache.lookalikes   wrong-result" in broken
    assert "changed TidiedKeys.cache" in broken
    assert "PASSED: 1 pass" in sound
    assert entry_points(group="tokstress.scenarios").names == before


@pytest.mark.full
def test_one_plugin_adds_a_kind_of_subject_a_plan_and_a_transport(follow, command):
    _, kind, plan, replayed, transport, sound = follow("examples/seams")
    assert "tok.split_text(text)" in kind
    assert "splitter.tokenizer = tokstress.wrappers.make_thread_safe(splitter.tokenizer)" in kind
    for told in (plan, replayed):
        assert "on a new thread: tok.split_text(text)" in told
    assert "shelf cannot copy splitter.settings" in transport
    assert "PASSED: 3 pass" in sound

    # Where the plugin is not installed, its report still opens whole, and cannot be taken for cured.
    assert command("report", "seams/report.json", "--json", "again.json").returncode == 1
    stored, again = (json.loads(Path(each).read_text()) for each in ("seams/report.json", "again.json"))
    assert again == stored
    done = command("replay", "again.json")
    assert (done.returncode, "install the plugin that has the plan 'handover'" in done.stdout) == (3, True)
