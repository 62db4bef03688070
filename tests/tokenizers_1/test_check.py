"""`check` on tokenizers 1.0 and on wrappers of it, in an environment that has nothing else."""

from pathlib import Path

import pytest

from tokstress import UsageError

SCENARIOS = ("race.truncation", "race.discovered", "stress.sequence", "stress.threads", "pickle.deepcopy")


@pytest.mark.parametrize("target", ["tokenizer.json", "unigram"])
@pytest.mark.full(but=1)
def test_the_bare_tokenizer_passes(check, target):
    report = check(target, *SCENARIOS, "fork.busy")
    assert report.verdict == "pass"
    assert (report.environment["tokenizers"][:2], report.environment["transformers"]) == ("1.", None)
    assert {"stress.threads", "fork.busy"} <= {each.scenario for each in report.results if each.calls}


@pytest.mark.parametrize(
    ("broken", "scenario", "cause", "twin"),
    [
        ("KeepsTheLimitOnSelf", "race.truncation", "KeepsTheLimitOnSelf._truncation", "LimitsEachCall"),
        ("CachesByTextAlone", "stress.sequence", "CachesByTextAlone._cache left over", "PassesOptionsOn"),
        ("SetsAndCompiles", "race.truncation", "backend.truncation", "SetsAndCompilesUnderALock"),
    ],
)
@pytest.mark.full(but=2)
def test_a_broken_wrapper_is_caught_and_its_sound_twin_passes(check, broken, scenario, cause, twin):
    assert [each.cause for each in check(f"new_app:{broken}", scenario).findings] == [cause]
    assert check(f"new_app:{twin}", scenario).verdict == "pass"


@pytest.mark.parametrize(
    "target", ["tokenizer.json", "new_app:PassesOptionsOn", "new_app:Service", "new_app:OnAThread"]
)
@pytest.mark.full
def test_a_sound_subject_passes_every_scenario(check, target):
    assert check(target).verdict == "pass"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("builtin:bpe", "builtin:bpe needs transformers"),
        ("new_app:uncompiled", r"return its compile\(\) instead"),
        ("new_app.py:missing", "has nothing named"),
    ],
)
def test_a_target_that_cannot_work_there_is_refused_with_the_cause(check, target, cause):
    with pytest.raises(UsageError, match=cause):
        check(target, "stress.threads")


@pytest.mark.parametrize("option", ["python", "against_python"])
def test_a_missing_environment_is_refused_with_the_option_that_named_it(check, option):
    with pytest.raises(UsageError, match=f"--{option.replace('_', '-')} nowhere: no such program"):
        check("tokenizer.json", **{option: "nowhere"})


REQUESTS = """
def request_stream(service, ids, tokens):
    yield [service.tokenizer.token_to_id(each) + 1 for each in tokens]
    stream = service.tokenizer.decode_stream()
    for each in ids:
        yield stream.step(each)
"""


def test_a_file_of_requests_gets_ids_and_tokens_from_the_compiled_tokenizer(check):
    Path("streams.py").write_text(REQUESTS)
    assert check("new_app:Service", "requests.repeat", requests="streams.py").verdict == "pass"
