"""A subject in one environment against a reference in the other."""

import json
from pathlib import Path

import pytest

from tokstress._core.wording import spell

PARITY = ("parity.texts", "parity.options")


def test_a_sound_migration_passes_and_the_report_has_the_versions_of_both_sides(check):
    report = check("new_app:LimitsEachCall", *PARITY, against="old_app:Encoder")
    assert [each.verdict for each in report.results] == ["pass", "pass"]
    assert report.environment["tokenizers"].startswith("1.")
    [note] = [each for each in report.notes if each.startswith("the reference ran with transformers")]
    assert "tokenizers 0." in note


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("TruncatesOnTheLeft", "a difference with max_length"),
        ("SplitsSpecialTokens", "a difference on an added token"),
    ],
)
@pytest.mark.full(but=1)
def test_a_migration_that_changes_ids_fails(check, name, cause):
    report = check(f"new_app:{name}", "parity.options", against="old_app:Encoder")
    assert {each.cause for each in report.findings} == {cause}


@pytest.mark.parametrize(("name", "verdict"), [("TruncatesOnTheLeft", "fail"), ("LimitsEachCall", "pass")])
@pytest.mark.full(but=1)
def test_the_new_code_can_be_the_reference_instead(check, new_python, name, verdict):
    options = {"python": None, "against": f"new_app:{name}", "against_python": new_python}
    assert check("old_app:Encoder", "parity.options", **options).verdict == verdict


def test_the_bare_tokenizer_agrees_with_transformers_although_their_options_and_defaults_differ(check):
    report = check("unigram", "parity.options", against="unigram")  # it ends each text with a special token
    assert report.verdict == "pass"
    assert "the reference refuses tok.encode(text, padding=Padding(length=160))" in report.results[0].skipped


def saved_with(name, **settings):
    Path(name).write_text(json.dumps(json.loads(Path("tokenizer.json").read_text()) | settings))
    return name


def test_truncation_that_only_the_new_library_takes_from_the_file_is_a_difference(check):
    truncation = {"direction": "Right", "max_length": 16, "strategy": "LongestFirst", "stride": 0}
    file = saved_with("truncating.json", truncation=truncation)
    finding = check(file, "parity.options", against=file).findings[0]
    assert "returned 16 ids" in finding.summary


def test_a_truncation_object_is_compared_with_the_options_of_transformers(check):
    report = check("new_app:IgnoresTruncation", "parity.options", against="tokenizer.json")
    [finding] = report.findings
    assert "truncation=Truncation(8)" in spell(finding.plan.calls[-1])
