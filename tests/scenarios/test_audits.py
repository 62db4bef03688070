"""`api.*`, `memory.*` and `asyncio.*`, beyond their controls."""

import pytest

from tokstress import render

AUDITS = ("api.*", "memory.*", "asyncio.*")


def test_the_usual_queue_of_deep_copies_is_shown_to_grow(run):
    [finding] = run("builtin:bpe", "memory.*", strategy="deepcopy-queue").findings
    assert finding.kind == "unbounded-growth"


@pytest.mark.parametrize(
    ("name", "scenario", "cause"),
    [
        ("ChangesOnlyIdleCopies", "api.changes", "changes that do not reach calls"),
        ("GrowsPastAFullPool", "memory.burst", "copies of the tokenizer"),
        ("GrowsBehindACache", "memory.burst", "copies of the tokenizer"),
        ("BlocksTheLoopOnALock", "asyncio.stall", "the event loop"),
    ],
)
def test_a_subtler_fault_is_caught(run, subject, name, scenario, cause):
    report = run(subject(f"pools:{name}"), scenario)
    assert [finding.cause for finding in report.findings] == [cause], render(report)


@pytest.mark.parametrize("name", ["GrowsToABound", "DropsItsExtras", "ShieldsItsWork", "AddsAPrefix"])
@pytest.mark.full(but=1)
def test_a_wrapper_that_only_looks_like_those_passes(run, subject, name):
    report = run(subject(f"pools:{name}"), *AUDITS)
    assert report.passed, render(report)


@pytest.mark.full
def test_frozen_means_that_changes_are_not_tried(run):
    report = run("tokstress_scenarios.controls.wrappers:locks_everything", "api.*", frozen=True)
    assert report.passed, render(report)


def test_a_class_of_ones_own_in_a_saved_tokenizer_is_only_an_advisory(run, subject):
    report = run(subject("pools:own_class"), "api.save")
    assert report.passed
    assert "ADVISORY api.save" in render(report)


def test_a_synchronous_subjects_stall_is_measured_and_not_judged(run):
    report = run("builtin:bpe", "asyncio.stall")
    assert report.results[0].verdict == "skipped"
    assert [(each["scenario"], each["unit"]) for each in report.measurements] == [("asyncio.stall", "s")]


@pytest.mark.full
def test_the_async_face_passes_on_an_event_loop(run):
    scenarios = ("asyncio.*", "stress.asyncio")
    report = run("builtin:wordpiece", *scenarios, strategy="tokstress.wrappers:AsyncTokenizer")
    assert {each.verdict for each in report.results} == {"pass"}, render(report)


@pytest.mark.full
def test_the_async_face_passes_every_scenario(run):
    report = run("builtin:wordpiece", strategy="tokstress.wrappers:AsyncTokenizer")
    assert report.passed, render(report)
    assert {r.verdict for r in report.results if r.scenario.startswith("asyncio.")} == {"pass"}


@pytest.mark.hub
@pytest.mark.full
def test_whispers_own_methods_and_settings_survive_the_pool(run, pretrained):
    from tokstress.wrappers import make_thread_safe

    plain = pretrained("openai/whisper-tiny")
    safe = make_thread_safe(plain)
    for each in (plain, safe):
        each.set_prefix_tokens(language="french", task="translate")
    assert safe.encode("la pluie") == plain.encode("la pluie")
    assert run("openai/whisper-tiny", "api.agreement", "api.save", strategy="queue").passed
