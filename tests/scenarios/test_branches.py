"""Code that only some inputs reach is raced too."""

import pytest

from tokstress import render


@pytest.mark.parametrize("name", ["Short", "Long", "LargeBatch", "NotAscii"])
@pytest.mark.full(but=1)
def test_a_branch_that_goes_past_the_lock_is_caught(name, run, subject):
    report = run(subject(f"branches:{name}"), "race.discovered")
    assert "backend.truncation" in [each.cause for each in report.findings], render(report)


def test_a_branch_is_raced_against_itself(run, subject):
    [finding] = run(subject("branches:CollectsChunksOnSelf"), "race.discovered").findings
    assert finding.cause == "CollectsChunksOnSelf.ids"


@pytest.mark.full
def test_a_branch_with_a_safe_tokenizer_passes(run, subject):
    report = run(subject("branches:LongOnItsOwnTokenizer"), "race.discovered", "stress.threads")
    assert report.passed, render(report)
