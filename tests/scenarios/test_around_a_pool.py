"""A fault beside our pool is the wrapper's own, and is told as such."""

import pytest

from tokstress import render
from tokstress._core.causes import STATE
from tokstress._plans import findings


@pytest.mark.parametrize("name", ["ByLowerCase", "ByItsEnds", "ByAscii", "BySumOfIds", "ByLastMessage"])
def test_a_cache_whose_key_leaves_something_out_is_caught(name, run, subject):
    [finding] = run(subject(f"around_a_pool:{name}"), "api.cache-keys").findings
    assert finding.cause == f"{name}.cache left over"


def test_a_cache_may_be_keyed_by_the_hash_of_a_text(run, subject):
    report = run(subject("around_a_pool:Cached"), "api.cache-keys")
    assert report.passed, render(report)


def test_a_private_slot_is_state_like_any_other(run, subject):
    [finding] = run(subject("around_a_pool:PrivateSlot"), "race.truncation").findings
    assert finding.cause == "PrivateSlot._PrivateSlot__length"


@pytest.mark.parametrize("name", ["ReusesAnArray", "ReusesAnArrayBesideAQueue"])
@pytest.mark.full
def test_the_pools_records_are_not_blamed_where_the_state_cannot_be_seen(name, run, subject):
    [finding] = run(subject(f"around_a_pool:{name}"), "race.discovered", "race.two-pauses").findings
    assert (finding.cause, finding.changes) == ("wrong-result in encode", ())
    assert "an array" in finding.cure


@pytest.mark.full
def test_state_that_is_kept_over_an_await_is_named_in_the_cure(run, subject):
    [finding] = run(subject("around_a_pool:KeepsOptionsOverAnAwait"), "stress.asyncio").findings
    assert "overwrite KeepsOptionsOverAnAwait.options" in finding.cure


def test_an_interrupt_is_not_raised_inside_the_pools_setter(run, subject):
    report = run(subject("around_a_pool:RestoresInFinally"), "api.interrupts")
    assert report.passed, render(report)


def test_a_setting_that_is_toggled_on_the_pool_is_told_to_use_a_lease_under_an_id_that_lasts(run, subject):
    [finding] = run(subject("around_a_pool:RestoresInFinally"), "race.discovered").findings
    assert finding.changes[0].place.is_ours
    assert finding.id == findings.make("wrong-result", [STATE("tokenizer.truncation_side")]).id
    assert "lease(tok)" in finding.cure
