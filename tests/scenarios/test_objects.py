"""Objects that are no tokenizer, streams, and uses that are more than a call."""

import runpy
from pathlib import Path

import pytest

from tokstress import UsageError, render


def only(report):
    assert len(report.findings) == 1, render(report)
    return report.findings[0]


def test_a_service_is_checked_with_no_declaration_and_the_printed_cure_works(run, subject):
    report = run(subject("objects:Service"), "race.*")
    text, finding = render(report), only(report)
    assert finding.cause == "backend.truncation"
    assert "service.embed(text" in text
    assert "The tokenizer is service.tokenizer" in text
    assert "tok(" not in text
    source = Path(subject("objects:").rstrip(":")).read_text()
    cured = f"import tokstress.wrappers\n{source}\ndef cured():\n    service = Service()\n    {finding.cure}"
    Path("cured.py").write_text(f"{cured}\n    return service")
    assert run("cured.py:cured", "race.*", "stress.threads").passed


def test_the_tokenizer_of_a_guarded_service_is_not_called_past_its_lock(run, subject):
    report = run(subject("objects:LockedService"), "race.*", "api.*")
    assert report.passed, render(report)


def test_a_holders_own_state_is_told_as_its_own_and_only_the_lock_cures_it(run, subject):
    finding = only(run(subject("objects:RacesItself"), "race.discovered"))
    assert (finding.cause, "own, and no tokenizer's" in finding.summary) == ("RacesItself._ids", True)
    assert "hold one lock" in finding.cure
    assert run(subject("objects:RacesItself"), "race.discovered", strategy="lock").passed
    assert not run(subject("objects:RacesItself"), "race.discovered", strategy="queue").passed


@pytest.mark.full
def test_floats_may_vary_as_much_as_they_do_alone_and_no_more(run, subject, command):
    assert run(subject("objects:Jitters"), "race.discovered", "stress.threads", "pickle.deepcopy").passed
    report = run(subject("objects:JittersAndRaces"), "race.discovered")
    assert only(report).cause == "JittersAndRaces._bias"
    assert command("replay", report.path).returncode == 1


@pytest.mark.parametrize(
    ("name", "call"), [("HoldsNothing", "shout(text)"), ("Outer", "it.inner.shout(text)")]
)
def test_anything_is_a_subject_once_a_call_is_declared(run, subject, name, call):
    with pytest.raises(UsageError, match="For one plain call, --call will do"):
        run(subject(f"objects:{name}"), "race.*")
    finding = only(run(subject(f"objects:{name}"), "race.discovered", calls=[call]))
    assert finding.cause == "HoldsNothing._text"


def test_an_asynchronous_stream_is_read_in_turns(run, subject):
    assert only(run(subject("objects:StreamsAsynchronously"), "race.streams")).cause.endswith("._left")


@pytest.mark.parametrize("name", ["StreamsUnderALock", "SharesItsCounter"])
def test_a_stream_that_waits_and_a_shared_counter_are_no_faults(run, subject, name):
    report = run(subject(f"objects:{name}"), "race.streams", "race.handouts", "race.discovered")
    assert report.passed, render(report)


def test_a_streamer_serves_one_request(run, subject):
    assert "make a new one for each" in only(run(subject("libraries:streamer"))).cure


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("LosesAReplica", "what an interrupted call held"),
        ("LeavesItsSide", "truncation_side left by an interrupt"),
    ],
)
def test_what_an_interrupt_leaves_is_named(run, subject, name, cause):
    assert cause in only(run(subject(f"objects:{name}"), "api.interrupts", timeout=1)).cause


@pytest.mark.hub
def test_whispers_getter_changes_every_later_call(run, pretrained):
    pretrained("openai/whisper-tiny")
    report = run("openai/whisper-tiny", "api.getters")
    assert "get_decoder_prompt_ids(no_timestamps=False)" in render(report)
    assert report.verdict == "fail"


@pytest.mark.torch
def test_a_fork_meets_a_thread_inside_a_native_engine(run, subject):
    pytest.importorskip("torch")
    finding = only(run(subject("objects:locks_a_native_engine"), "fork.busy"))
    assert (finding.kind, finding.plan.running) == ("hang", True)


@pytest.mark.torch
def test_an_engine_that_is_made_anew_passes_only_after_many_forks(run, subject):
    pytest.importorskip("torch")
    [result] = run(subject("objects:remakes_its_native_engine"), "fork.busy").results
    assert result.verdict == "pass"
    assert result.overlaps >= 72


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "called"),
    [
        ("tiktoken", "encode_ordinary"),
        ("sentencepiece", "encode_as_pieces"),
        ("mistral", "encode_chat_completion"),
    ],
)
def test_another_librarys_tokenizer_gets_its_own_calls(run, subject, name, called):
    for module in ("tiktoken", "sentencepiece", "mistral_common"):
        pytest.importorskip(module)
    report = run(subject(f"libraries:{name}"), "race.truncation", "race.padding", "stress.threads")
    assert report.passed, render(report)
    assert called not in report.unexercised
    assert "truncation=" not in render(report)


@pytest.mark.hub
@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "path"),
    [
        pytest.param("classifier", "pipeline.tokenizer", marks=pytest.mark.full),
        ("embedder", "model.tokenizer"),
        pytest.param("retrieval", ".embedder.tokenizer", marks=pytest.mark.full),
    ],
)
def test_a_librarys_model_races_until_it_is_cured(run, subject, pretrained, name, path):
    pytest.importorskip("sentence_transformers")
    pytest.importorskip("langchain_text_splitters")
    pretrained(runpy.run_path(subject("libraries:").rstrip(":"))["EMBEDDER"])
    scenario = "race.discovered" if name == "retrieval" else "race.truncation"
    finding = run(subject(f"libraries:{name}"), scenario).findings[0]
    assert ("backend.truncation" in finding.cause, path in finding.summary) == (True, True)
    assert finding.cure.startswith(f"{finding.traits.name} = tokstress.wrappers.make_thread_safe(")
    cured = run(subject(f"libraries:{name}"), scenario, "api.agreement", strategy="queue")
    assert cured.passed, render(cured)


LIBRARIES = {"dill": "dill", "joblib": "joblib", "datasets": "datasets", "ray": "ray", "dask": "distributed"}


@pytest.mark.torch
@pytest.mark.parametrize(
    "strategy", ["queue", *(pytest.param(each, marks=pytest.mark.full) for each in ("lock", "thread-local"))]
)
def test_a_strategy_crosses_each_librarys_boundary_and_is_safe_beyond_it(run, strategy):
    for module in LIBRARIES.values():
        pytest.importorskip(module)
    scenarios = [*(f"pickle.{each}" for each in LIBRARIES), "pickle.thread-safety"]
    report = run("builtin:bpe", *scenarios, strategy=strategy, transports=list(LIBRARIES))
    assert [each.verdict for each in report.results] == ["pass"] * 6, render(report)


def test_a_named_library_that_is_missing_exits_2(command):
    Path("sitecustomize.py").write_text("import sys; sys.modules['distributed'] = None")
    done = command("check", "--transport", "dask", env={"PYTHONPATH": "."})
    assert (done.returncode, "pip install distributed" in done.stderr) == (2, True), done.stderr


def test_a_named_tuple_with_a_field_called_keys_is_not_taken_for_a_mapping(run, subject):
    finding = only(run(subject("objects:HoldsKeys"), "race.discovered", calls=["shout(text)"]))
    assert finding.cause == "HoldsKeys._text"
