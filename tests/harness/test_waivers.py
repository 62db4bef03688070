from dataclasses import replace
from pathlib import Path

import pytest

from tokstress import Result, render
from tokstress._core.calls import Place
from tokstress._core.causes import STATE
from tokstress._core.history import Write
from tokstress._core.settings import Waiver
from tokstress._plans import findings
from tokstress._run import waivers
from tokstress._run.discovery import Scenario


def waiver(id, *scenarios):
    return Waiver(finding=id, reason="known", expires="2999-01-01", scenarios=scenarios)


def waiving(*found):
    return tuple(waiver(each.id) for each in found)


def finding(kind, *states):
    changes = tuple(Write(state, "", "", Place("a.py", 1, f"set_{state}")) for state in states)
    functions = [f"set_{state}" for state in states]
    return findings.make(kind, map(STATE, states), functions, changes=changes)


def test_a_waived_fault_passes_in_every_scenario_and_after_its_line_moves(run, subject, tmp_path):
    source = Path(subject("own:").removesuffix(":")).read_text()
    (tmp_path / "own.py").write_text(source)
    [found] = run(f"{tmp_path}/own.py:OneFault", "race.discovered").findings
    (tmp_path / "own.py").write_text("\n" * 9 + source)
    report = run(f"{tmp_path}/own.py:OneFault", "race.discovered", "stress.threads", waivers=waiving(found))
    assert report.passed, render(report)
    [waived] = report.results[0].waived
    assert (waived.finding.id, waived.reason, report.notes) == (found.id, "known", ())
    assert waived.finding.where != found.where
    assert "1 fault waived" in render(report)


def test_a_second_fault_does_not_hide_behind_a_waived_one(run, subject):
    both = run(subject("own:TwoFaults"), "race.discovered").findings
    assert len(both) == 2
    for waived, other in (both, both[::-1]):
        report = run(subject("own:TwoFaults"), "race.discovered", waivers=waiving(waived))
        assert [each.id for each in report.findings] == [other.id]


@pytest.mark.full
def test_a_scenario_goes_on_past_the_waived_fault_at_which_it_would_stop(run, subject):
    target = subject("own:TwoLeftovers")
    [first] = run(target, "stress.sequence").findings
    [second] = run(target, "stress.sequence", waivers=waiving(first)).findings
    assert {first.cause, second.cause} == {"TwoLeftovers._count left over", "TwoLeftovers._head left over"}
    assert run(target, "stress.sequence", waivers=waiving(first, second)).passed


def test_a_wrappers_own_race_does_not_hide_in_the_calls_of_a_waived_race_on_the_backend(run, subject):
    [known] = run(subject("own:Truncates"), "race.discovered").findings
    assert run(subject("own:Truncates"), "race.discovered", waivers=waiving(known)).passed
    report = run(subject("own:TruncatesAndKeepsTheText"), "race.discovered", waivers=waiving(known))
    assert report.results[0].verdict in ("fail", "inconclusive"), render(report)


def test_a_waiver_does_not_cover_a_finding_that_blames_more(run, subject):
    [found] = run(subject("own:TwoFaultsInOneCall"), "race.discovered").findings
    state, _ = found.cause.split(" + ")
    part = findings.make(found.kind, [STATE(state)], ["count"])
    report = run(subject("own:TwoFaultsInOneCall"), "race.discovered", waivers=waiving(part))
    assert [each.id for each in report.findings] == [found.id]


def test_a_scenario_with_nothing_left_to_try_is_no_pass(run):
    [found] = run("builtin:bpe", "race.tokenize").findings
    report = run("builtin:bpe", "race.tokenize", waivers=waiving(found))
    assert (report.verdict, report.results[0].verdict) == ("inconclusive", "skipped")


def test_a_waived_hang_that_keeps_a_scenario_from_its_work_is_inconclusive(run, subject):
    [hang] = run(subject("own:HangsAlone"), "race.discovered", timeout=1).findings
    report = run(subject("own:HangsAlone"), "race.discovered", timeout=1, waivers=waiving(hang))
    assert report.results[0].verdict == "inconclusive"
    assert "cannot get past the waived fault" in report.results[0].reason


def test_a_subject_that_cannot_be_pickled_can_be_waived_but_earns_no_pass_there(run, subject):
    found = run(subject("own:Sound"), "pickle.deepcopy").findings
    report = run(subject("own:Sound"), "pickle.deepcopy", "race.discovered", waivers=waiving(*found))
    assert [each.verdict for each in report.results] == ["pass", "skipped"], render(report)
    assert [each.finding.kind for each in report.results[1].waived] == ["unpicklable"]


def test_a_waiver_does_not_excuse_a_scenario_that_the_budget_cut_short():
    fault = finding("wrong-result", "a")
    failed = Result(scenario="race.x", verdict="fail", findings=(fault,))
    scenario = Scenario("race.x", "", lambda _: ())
    result = waivers.run(scenario, waiving(fault), lambda _: failed, end=0)
    assert (result.verdict, result.reason) == ("inconclusive", "the budget ran out first; raise --budget")


def test_a_waiver_that_waives_nothing_is_reported(run, subject):
    report = run(subject("own:Sound"), "race.discovered", waivers=(waiver("0123abcd"),))
    assert report.passed
    assert "the waiver of 0123abcd is unused" in render(report)


@pytest.mark.parametrize(
    ("met", "waived", "covered"),
    [
        (("exception", "a"), [("wrong-result", "a")], True),
        (("wrong-result", "a", "b"), [("wrong-result", "a"), ("exception", "b")], True),
        (("wrong-result", "a", "b"), [("wrong-result", "a")], False),
        (("wrong-result", "b"), [("wrong-result", "a")], False),
        (("hang", "a"), [("wrong-result", "a")], False),
    ],
)
def test_one_cause_is_waived_under_each_of_its_ids_and_no_other_cause_is(met, waived, covered):
    given = waiving(*(finding(*each) for each in waived))
    assert bool(waivers.covering(given, "race.x", finding(*met))) == covered


def test_an_unexplained_finding_is_waived_only_in_scenarios_that_the_waiver_names():
    vague = replace(finding("wrong-result"), deterministic=False)
    assert not waivers.covering(waiving(vague), "stress.processes", vague)
    assert waivers.covering([waiver(vague.id, "stress.proc*")], "stress.processes", vague)
    assert not waivers.covering([waiver(vague.id, "stress.proc*")], "stress.threads", vague)
