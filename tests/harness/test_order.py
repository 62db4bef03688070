"""Scenarios side by side, and the likeliest first under a budget."""

import socket
import threading
from dataclasses import replace

import pytest

from tokstress import UsageError, render
from tokstress._core.settings import Settings
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.session import Session
from tokstress._run.targets import recipe_for
from tokstress.scenarios import builtin_tokenizer

SOME = (
    "race.truncation",
    "race.padding",
    "api.agreement",
    "pickle.deepcopy",
    "fork.after-use",
    "stress.threads",
)


@pytest.fixture
def tries(monkeypatch):
    """Each try that came to a result, and whether it was beside others."""
    seen, try_out = [], Session.try_out

    def noted(self, scenario, until):
        tried = try_out(self, scenario, until)
        seen.append((scenario.id, threading.current_thread().name.startswith("tokstress scenario")))
        return tried

    monkeypatch.setattr(Session, "try_out", noted)
    return seen


@pytest.mark.parametrize("strategy", ["none", "queue"])
@pytest.mark.full(but=1)
def test_any_number_of_jobs_gives_the_same_results_in_the_same_order(run, strategy):
    one, three = (run("builtin:bpe", *SOME[:-1], strategy=strategy, jobs=each) for each in (1, 3))
    told = [[(e.scenario, e.verdict, [f.id for f in e.findings]) for e in r.results] for r in (one, three)]
    assert told[0] == told[1]
    assert one.unexercised == three.unexercised


@pytest.mark.full
def test_stress_runs_alone_and_the_rest_side_by_side(run, tries):
    assert run("builtin:bpe", *SOME, strategy="queue", jobs=2).passed
    assert sorted(tries) == sorted((each, each != "stress.threads") for each in SOME)


def test_after_a_fault_they_run_alone_until_one_passes(run, tries):
    chosen = ("race.truncation", "race.padding", "race.first-use", "pickle.deepcopy", "fork.after-use")
    report = run("builtin:bpe", *chosen, jobs=2)
    assert [each.verdict for each in report.results] == ["fail", "fail", "pass", "pass", "pass"]
    last = dict(tries)
    assert [last[each] for each in chosen[:2] + chosen[3:]] == [False, False, True, True]


@pytest.mark.full
def test_a_fault_that_shows_only_beside_another_scenario_is_no_finding(run, monkeypatch, tries):
    try_out = Session.try_out

    def spoilt(self, scenario, until):
        tried = try_out(self, scenario, until)
        is_spoilt = (
            threading.current_thread().name.startswith("tokstress scenario") and scenario.id == SOME[1]
        )
        return replace(tried, result=replace(tried.result, verdict="fail")) if is_spoilt else tried

    monkeypatch.setattr(Session, "try_out", spoilt)
    report = run("builtin:bpe", *SOME[:4], strategy="queue", jobs=2)
    assert report.passed, render(report)
    assert (SOME[1], False) in tries


def test_a_subject_that_holds_a_socket_is_never_run_beside_itself(run, tries):
    class Connected:
        def __init__(self):
            self._tok, self._socket = builtin_tokenizer(), socket.socket()

        def encode(self, text):
            return self._tok.encode(text)

    run(Connected, "race.first-use", "stress.sequence", jobs=2)
    assert [is_beside for _, is_beside in tries] == [False, False]


@pytest.mark.full
def test_under_a_budget_the_likeliest_go_first_and_the_report_keeps_its_order(run, tries):
    report = run("builtin:bpe", *SOME, strategy="queue", jobs=1, budget=300, soak=False)
    assert [each.scenario for each in report.results] == list(SOME)
    order = [name for name, _ in tries]
    assert (order[0], order[-1], len(order)) == ("race.truncation", "race.padding", len(SOME))


def test_a_run_that_is_given_up_leaves_no_thread_behind(server):
    reports = run_check(server, recipe_for("builtin:bpe", "queue"), discovery.select([]), Settings(jobs=2))
    assert any(result.verdict == "pass" for each in reports for result in each.results)
    reports.close()
    assert not [each for each in threading.enumerate() if each.name.startswith("tokstress scenario")]


@pytest.mark.parametrize("jobs", [0, -1, 65, True])
def test_a_number_of_jobs_that_means_nothing_is_refused(run, jobs):
    with pytest.raises(UsageError, match="jobs must be"):
        run("builtin:bpe", jobs=jobs)
