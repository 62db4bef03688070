"""What a terminal is told: little, and nothing that the other views contradict."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tokstress import render
from tokstress._cli import main
from tokstress._core.report import Waived
from tokstress._run.reports import storage
from tokstress._views import digest, summary

REPORTS = Path(__file__).parents[2] / "reports"


@pytest.fixture
def told(capsys):
    def told(report, *options):
        storage.save(report, "r.json")
        main(["report", "r.json", *options])
        return capsys.readouterr().out

    return told


@pytest.mark.parametrize(
    "scenarios",
    [["race.padding", "race.special-tokens", "race.t[ro]*[ne]"], pytest.param([], marks=pytest.mark.full)],
)
def test_a_check_tells_each_cause_once_and_ends_with_what_to_do(command, scenarios):
    lines = command("check", *(f"--scenario={each}" for each in scenarios)).stdout.splitlines()
    assert len(lines) <= 90
    assert sum(line.startswith("FAIL ") for line in lines) == sum("Cure: " in line for line in lines) >= 3
    assert not [line for line in lines if line.startswith(("PASS", "SKIP"))]
    assert [line.split()[0] for line in lines[-4:]] == ["Not", "Next:", "for", "FAILED,"]


def test_a_pass_is_short_and_says_what_it_left_out_and_verbose_lists_the_rest(make, told):
    report = make.reference("gpt2-queue")
    assert len((short := told(report)).splitlines()) <= 12
    assert "\nNot checked: pickle.dataloader; 9 public methods\n" in short
    whole = told(report, "--verbose")
    assert [each for each in report.results if not each.code and f" {each.scenario} " not in whole] == []


def test_a_pass_lists_no_scenario_or_call_that_did_not_apply(run):
    scenarios = ("race.chat-template", "race.streams", "asyncio.cancel", "api.results", "pickle.deepcopy")
    report = run("builtin:wordpiece", *scenarios, strategy="queue", transports=("pickle",))
    assert [each.code for each in report.results if each.verdict == "skipped"].count("not-applicable") == 3
    [line] = [each for each in summary.whole(report, verbose=False).splitlines() if "Not checked" in each]
    assert line == f"Not checked: pickle.deepcopy; {len(report.unchecked)} public methods"


def test_all_that_keeps_a_run_from_its_pass_is_told_and_one_reason_only_once(make, told):
    late = [make.result("inconclusive", f"race.{n}", reason="out of time") for n in range(9)]
    text = told(make.report(make.result("pass"), *late, make.result("error", "a.b", reason="our bug")))
    assert "UNSURE race.0, race.1, race.2 and 6 more: out of time\nERROR a.b: our bug\n" in text


def test_a_run_of_nothing_but_skips_gives_their_reasons(make, told):
    assert "SKIP race.one: no template" in told(make.report(make.result("skipped", reason="no template")))


def test_advisories_waivers_and_guesses_stay_in_sight(make, told):
    waived = Waived(finding=make.finding("a lock"), reason="known", expires="2031-01-01")
    passed = make.result("pass", "a.b", advisories=(make.finding("a cache"),), waived=(waived,))
    guess = make.result("fail", "c.d", findings=(make.finding(deterministic=False),))
    text = told(make.report(make.result("fail"), passed, guess))
    for line in ("ADVISORY a.b: a cache went wrong", "a lock (known)", "Probably also in: c.d"):
        assert line in text


def test_the_last_line_is_the_headline_of_every_other_view(make):
    undecided = make.result("skipped", "gate.speed", code="undecided")
    cases = {
        "PASSED": [make.result("pass")],
        "FAILED, 1 cause": [make.result("fail")],
        "NO PASS EARNED": [make.result("inconclusive")],
        "NOTHING FAILED, but the gate could not decide": [make.result("pass"), undecided],
        "MEASURED": [make.result("pass", "bench.workloads")],
    }
    for words, results in cases.items():
        assert render(report := make.report(*results)).splitlines()[-1].startswith(f"{words}: ")
        assert digest.of([report]).headline.lower() == words.lower()


def test_a_plugins_words_and_ids_decide_nothing(make, told):
    theirs = make.result("skipped", "gate.mine", reason="inconclusive: it is a tokenizer")
    last = told(make.report(make.result("pass", "bench.mine"), theirs)).splitlines()[-1]
    assert last.startswith("PASSED: 1 pass, 1 skipped")


@pytest.mark.parametrize(("no_color", "is_red"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_asks_for_none_and_a_pipe_gets_none(no_color, is_red):
    line = [sys.executable, "-m", "tokstress", "report", REPORTS / "gpt2.json"]
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "NO_COLOR": no_color}
    ours, theirs = pty.openpty()
    with subprocess.Popen(line, stdout=theirs, env=environment), open(ours, "rb") as screen:
        os.close(theirs)
        first = next(each for each in screen if b"FAIL" in each)
    assert (b"31mFAIL" in first) == is_red
    assert b"\x1b" not in subprocess.run(line, capture_output=True, env=environment, check=False).stdout
