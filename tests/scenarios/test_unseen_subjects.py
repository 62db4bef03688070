"""The default scenarios, on wrappers that they were not written around."""

import pytest

from tokstress import render
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.serial import Serial


@pytest.mark.parametrize(
    ("name", "scenario", "cause"),
    [
        ("UnguardedOwnMethod", "race.discovered", "backend.truncation"),
        ("NeedsALength", "race.discovered", "backend.truncation"),
        ("ALockForEachMethod", "race.discovered", "backend.truncation"),
        ("LockedInTwoHalves", "race.discovered", "backend.truncation"),
        ("OptionKeptOnSelf", "race.discovered", "OptionKeptOnSelf.shout"),
        ("GlobalBuffer", "race.discovered", "_scratch"),
        ("ReturnsItsBuffer", "race.discovered", "ReturnsItsBuffer._out"),
        ("TornMemo", "race.discovered", "TornMemo.last_ids + TornMemo.last_text"),
        ("WrongOffsetsOnly", "race.discovered", "WrongOffsetsOnly.shift"),
        ("WorksOnlyWhereBuilt", "race.discovered", "exception in encode"),
        ("LocksInBothOrders", "race.discovered", "hang in decode + hang in encode"),
        ("CacheHidesTheRace", "race.truncation", "backend.truncation"),
        ("RacesInAnExecutor", "race.truncation", "backend.truncation"),
        ("RacesInCoroutines", "race.truncation", "backend.truncation"),
        ("RacesOnlyOnUnusualText", "stress.threads", "RacesOnlyOnUnusualText.text"),
    ],
)
@pytest.mark.full(but=6)
def test_a_race_is_found_and_its_state_named(run, subject, name, scenario, cause):
    report = run(subject(f"faults:{name}"), scenario, timeout=2)
    finding = next((each for each in report.findings if each.cause == cause), None)
    assert finding, render(report)
    assert isinstance(finding.plan, Interleaving)
    assert finding.deterministic
    assert finding.where


@pytest.mark.parametrize(
    ("name", "calls"),
    [("TruncationSticks", {2}), ("DirtyAfterAnError", {2}), ("WrongEvery300thCall", {300, 600, 900})],
)
@pytest.mark.full(but=1)
def test_a_result_that_depends_on_earlier_calls_is_found_with_no_threads(run, subject, name, calls):
    [finding] = run(subject(f"faults:{name}"), "stress.sequence").findings
    assert isinstance(finding.plan, Serial)
    assert len(finding.plan.calls) in calls
    assert "no lock can cure" in finding.cure


def test_a_lock_that_an_error_leaves_held_is_a_hang(run, subject):
    [finding] = run(subject("faults:LockKeptAfterAnError"), "stress.sequence", timeout=1).findings
    assert finding.kind == "hang"
    assert len(finding.plan.calls) == 2


SHAPES = ["slow", "bare", "EncodeAndDecodeOnly", "SpinLocked", "OneWorkerThread", "Coroutines", "Cached"]
SHAPES += ["Service", "Chatty", "OptionsThatWaitOrSample", "warmed_up"]


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.full(but=3)
def test_a_sound_subject_passes_the_explorer_and_stress_whatever_its_shape(run, subject, name):
    report = run(subject(f"shapes:{name}"), "race.discovered", "stress.mixed")
    assert report.passed, render(report)


@pytest.mark.full
@pytest.mark.parametrize("name", SHAPES)
def test_a_sound_subject_passes_a_whole_check_whatever_its_shape(run, subject, name):
    # The others hold locks or threads, and their users would say that they are never sent anywhere.
    travels = name in ("slow", "bare")
    report = run(
        subject(f"shapes:{name}"), transports=["pickle:5", "deepcopy", "fork"] if travels else ["none"]
    )
    assert report.passed, render(report)


@pytest.mark.full
def test_a_processor_is_checked_through_its_own_call(run, subject):
    target = subject("shapes:processor")
    assert run(target, "race.truncation").findings[0].cause == "backend.truncation"
    assert run(target, "race.truncation", "stress.sequence", strategy="queue").passed


@pytest.mark.full
def test_a_tokenizer_that_samples_is_inconclusive_and_no_alarm(run, subject):
    report = run(subject("faults:dropout"), "race.truncation", "stress.threads")
    assert [result.verdict for result in report.results] == ["inconclusive"] * 2
    assert "dropout" in report.results[0].reason


def test_a_missing_chat_template_skips_only_the_calls_that_need_one(run):
    report = run("builtin:wordpiece", "race.chat-template", "stress.threads", strategy="queue")
    chat, threads = report.results
    assert (chat.verdict, threads.verdict, report.verdict) == ("skipped", "pass", "pass")
    assert "chat_template is not set" in chat.reason
    assert all("chat_template" in reason for reason in threads.skipped)


def test_a_failure_under_stress_shrinks_to_two_short_calls(run):
    [finding] = run("builtin:bpe", "stress.threads", seed=3).findings
    assert len(finding.plan.calls) == 2
    assert sum(len(call.options) for call in finding.plan.calls) <= 3
    assert sum(len(call.key) for call in finding.plan.calls) < 450


def test_one_cause_has_one_id_whatever_the_scenario_tokenizer_or_seed(run):
    reports = [
        run("builtin:bpe", "race.truncation"),
        run("builtin:bpe", "race.chat-template", seed=9),
        run("builtin:unigram", "race.tokenize"),
    ]
    assert len({report.findings[0].id for report in reports}) == 1


def test_the_explorer_finds_the_same_thing_every_time(run):
    first, second = (run("builtin:bpe", "race.padding").results[0] for _ in range(2))
    assert (first.findings, first.schedules) == (second.findings, second.schedules)


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.full),
        pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.full),
    ],
)
def test_a_real_tokenizer_races_until_it_is_pooled(run, pretrained, name):
    pretrained(name)
    [finding] = run(name, "race.truncation").findings
    assert len(finding.expected["returned"]["input_ids"]) == 8
    assert len(finding.actual["returned"]["input_ids"]) > 20
    assert run(name, "race.truncation", "stress.mixed", strategy="queue").passed
