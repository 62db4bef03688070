import json
from pathlib import Path

import pytest

from tokstress._bench import timing
from tokstress._kinds.tokenizers.timing import DECODE, SHORT
from tokstress._kinds.workloads import Work


@pytest.fixture
def stored(gate, subject, monkeypatch):
    """A gate's report on the fast subject, in old.json; and a way to edit it."""
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 5)
    report = gate("--candidate", subject("costs:Pooled"), out="old.json").report
    assert report["verdict"] == "pass"
    return lambda **changes: Path("old.json").write_text(json.dumps(report | changes)) and report


def faster(report):
    """As if the subject had then been a thousand times as fast."""
    scale = {"throughput": 1e3, "latency p50": 1e-3}
    return [
        e | {"samples": [s * scale.get(e["name"], 1) for s in e["samples"]]}
        for e in report["measurements"]
        if "samples" in e
    ]


@pytest.mark.full
def test_a_stored_figure_fails_a_gross_slowdown_on_this_machine_and_is_advisory_from_another(
    gate, subject, stored
):
    def judged(*arguments):
        return gate("--candidate", subject("costs:Pooled"), "--baseline", "old.json", *arguments, slowdown=10)

    report = stored()
    stored(measurements=faster(report))
    done = judged()
    assert (done.status, done.figures["throughput", SHORT, 1]["verdict"]) == (1, "fail")

    stored(measurements=faster(report), environment=report["environment"] | {"processor": "Another CPU"})
    done = judged()
    assert (done.status, {each["verdict"] for each in done.figures.values()}) == (0, {"advisory"})
    assert "advisory: the stored report is from another machine (other processor)" in done.output
    assert judged("--strict").status == 3


def test_memory_is_read_under_the_stored_load_and_a_workload_that_is_new_is_named(
    gate, subject, stored, only
):
    entries = stored()["measurements"]
    stored(
        measurements=[
            e | {"workload": "16 mixed prompts"} if e["name"] == "memory" else e
            for e in entries
            if e["name"] != "pickle size"
        ]
    )
    only(Work(SHORT), Work(DECODE))
    done = gate("--candidate", subject("costs:Pooled"), "--baseline", "old.json")
    assert "baseline" in done.figures["memory", "16 mixed prompts", 8]
    assert "'decode' was not judged: the stored report has no such figure" in done.output


@pytest.mark.full
def test_every_figure_that_a_release_stored_is_judged_under_its_old_name(tokstress, monkeypatch):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    old = json.loads((Path(__file__).parents[1] / "released/gate.json").read_text())
    here = tokstress("bench", "--strategy", "lock").report["environment"]
    old["environment"] |= {name: here[name] for name in here.keys() - {"yardsticks", "texts"}}
    Path("old.json").write_text(json.dumps(old))
    sides = ("--candidate", "builtin:bpe", "--strategy", "lock", "--baseline", "old.json")
    done = tokstress("gate", *sides, "--scenario", "race.tokenize")
    judged = {key for key, each in done.figures.items() if each.get("verdict", "advisory") != "advisory"}
    stored = [each for each in old["measurements"] if not each["name"].startswith("latency")]
    assert judged == {(each["name"], each["workload"], each["workers"]) for each in stored}, done.output


def test_a_scenario_that_passed_in_the_stored_report_must_run_again(gate, subject, stored):
    stored(results=[*stored()["results"], {"scenario": "plugin.removed", "verdict": "pass"}])
    done = gate("--candidate", subject("costs:Pooled"), "--baseline", "old.json")
    assert (done.status, done.results["plugin.removed"]["verdict"]) == (3, "inconclusive")


@pytest.mark.full
def test_a_checks_report_knows_its_faults_and_they_stay_known_from_gate_to_gate(gate, command, monkeypatch):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    assert command("check", "--scenario", "race.truncation", "--json", "check.json").returncode == 1
    first = gate("--candidate", "builtin:bpe", "--baseline", "check.json", out="first.json")
    assert first.status == 0, first.output
    assert "the stored report has no such figures" in first.output
    assert gate("--candidate", "builtin:bpe", "--baseline", "first.json").status == 0
    wider = gate(
        "--candidate",
        "builtin:bpe",
        "--baseline",
        "first.json",
        scenarios=["race.truncation", "race.padding"],
    )
    assert wider.status == 1
    assert "the baseline has no verdict for race.padding" in wider.output


def test_a_report_that_cannot_be_a_baseline_is_refused_with_the_cause(gate, stored):
    def refusal(*arguments, **options):
        done = gate("--candidate", "builtin:bpe", "--baseline", "old.json", *arguments, **options)
        assert done.status == 2
        return done.output

    report = stored()
    assert "is read as input" in refusal(out="old.json")
    assert "cannot apply to it" in refusal("--baseline-rev", "HEAD")
    stored(format=99)
    assert "newer" in refusal()
    stored(complete=False, verdict="inconclusive")
    assert "only part of a run" in refusal()
    stored(measurements=[report["measurements"][0] | {"samples": ["fast"]}])
    assert "is damaged" in refusal()
    Path("old.json").write_text(json.dumps(report)[:200])
    assert "not a whole JSON file" in refusal()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "name a --candidate"),
        (("--candidate", "builtin:bpe", "--max-slowdown", "-5"), "a percentage of 0 or more"),
        (("--candidate", "builtin:bpe", "--max-slowdown", "nan"), "a percentage of 0 or more"),
        (("--candidate", "builtin:bpe", "--baseline", "gone.json"), "no such file"),
        (("--candidate", "builtin:bpe", "--baseline-rev", ""), "is empty"),
        (
            ("--candidate", "builtin:bpe", "--baseline", "nowhere:make"),
            "cannot use the baseline, nowhere:make",
        ),
    ],
)
def test_bad_usage_exits_2_with_the_cause(tokstress, arguments, cause):
    done = tokstress("gate", *arguments)
    assert (done.status, cause in done.output) == (2, True), done.output
