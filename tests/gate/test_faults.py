from xml.etree import ElementTree

import pytest

from tokstress._bench.gate import faults
from tokstress._core.causes import STATE
from tokstress._core.report import Finding, Result
from tokstress._run.session import Session

WRAPPER = """
import contextlib
import threading

from tokstress.scenarios import builtin_tokenizer


class Served:
    def __init__(self):
        self._tok = builtin_tokenizer()
        self._lock = threading.Lock()

    def __call__(self, text, **options):
        with self._lock:
            return self._tok(text, **options)

    def tokenize(self, text):
        with self._lock:  # of tokenize
            return self._tok.tokenize(text)
"""
NO_LOCK = WRAPPER.replace("threading.Lock()", "contextlib.nullcontext()")
COUNTS = """
    def count(self, text):
        self._text = text
        with _own:
            return len(self._other.tokenize(self._text))


_own = threading.Lock()
Served._other = builtin_tokenizer()
"""


@pytest.fixture
def between(gate, tmp_path):
    def between(old, new, *arguments, **options):
        for name, source in (("old", old), ("new", new)):
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "app.py").write_text(source)
        sides = (
            "--baseline",
            f"{tmp_path}/old/app.py:Served",
            "--candidate",
            f"{tmp_path}/new/app.py:Served",
        )
        return gate(*sides, "--max-memory-growth", 1000, *arguments, **options)

    return between


def test_removing_a_lock_turns_the_gate_red_in_junit_markdown_and_html(between, tmp_path):
    done = between(WRAPPER, NO_LOCK, "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert done.status == 1, done.output
    [finding] = done.results["race.truncation"]["findings"]
    [failure] = ElementTree.parse(tmp_path / "r.xml").findall(".//testcase[@name='race.truncation']/failure")
    for text in (
        failure.text,
        (tmp_path / "r.md").read_text(),
        (tmp_path / "r.html").read_text(),
        done.output,
    ):
        assert "backend.truncation" in text
        assert f"out.json {finding['id']}" in text


@pytest.mark.full
def test_a_fault_that_the_baseline_has_too_is_shown_and_does_not_fail(between):
    done = between(
        NO_LOCK, "# The lines have moved.\n" + NO_LOCK, scenarios=["race.truncation", "stress.threads"]
    )
    assert done.status == 0, done.output
    assert done.results["race.truncation"]["waived"][0]["finding"]["cause"] == "backend.truncation"
    assert "backend.truncation (the baseline has it too)" in done.output


def test_a_new_fault_cannot_hide_behind_a_known_one(between, tmp_path):
    done = between(NO_LOCK, NO_LOCK + COUNTS, scenarios=["race.discovered"])
    assert done.status == 1, done.output
    result = done.results["race.discovered"]
    assert [each["cause"] for each in result["findings"]] == ["Served._text"]
    assert result["waived"]


def test_with_no_baseline_any_fault_fails(gate):
    done = gate("--candidate", "builtin:bpe")
    assert (done.status, done.results["race.truncation"]["verdict"]) == (1, "fail")


@pytest.mark.full(but=1)
def test_a_scenario_that_passed_in_the_baseline_and_is_now_skipped_is_no_pass(between):
    narrower = WRAPPER.partition("    def tokenize")[0]
    done = between(WRAPPER, narrower, scenarios=["race.truncation", "race.tokenize", "race.chat-template"])
    assert done.status == 3
    assert "passed in the baseline and no longer runs" in done.results["race.tokenize"]["reason"]
    assert done.results["race.chat-template"]["verdict"] == "skipped"


def test_speed_alone_earns_no_pass(between):
    done = between(WRAPPER, WRAPPER, scenarios=["race.chat-template"])
    assert (done.status, done.results["gate.speed"]["verdict"]) == (3, "pass")


def test_the_baseline_runs_no_scenario_that_the_candidate_passed(between, monkeypatch):
    ran, run = [], Session.try_out
    monkeypatch.setattr(
        Session,
        "try_out",
        lambda self, scenario, *rest: ran.append(scenario.id) or run(self, scenario, *rest),
    )
    assert between(NO_LOCK, WRAPPER).status == 0
    assert ran == ["race.truncation"]


def failing(scenario, cause, id="aaaaaaaa", **fields):
    finding = Finding(
        id=id,
        kind="wrong-result",
        summary="",
        where=(),
        causes=tuple(map(STATE, cause.split(" + "))),
        plan=None,
        expected={},
        **fields,
    )
    return Result(scenario=scenario, verdict="fail", findings=(finding,), sampled=scenario == "stress.a")


PADDING = failing("race.padding", "padding", "bbbbbbbb")


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        (failing("race.a", "x"), [failing("race.a", "x", "cccccccc")], "pass"),
        (failing("race.a", "x"), [failing("race.a", "renamed")], "pass"),
        (failing("race.a", "x + y"), [failing("race.a", "x", "cccccccc")], "fail"),
        (failing("race.a", "padding"), [PADDING, Result(scenario="race.a", verdict="pass")], "fail"),
        (failing("race.a", "x"), [Result(scenario="race.a", verdict="error")], "fail"),
        (failing("stress.a", "padding"), [PADDING, Result(scenario="stress.a", verdict="pass")], "pass"),
        (failing("stress.a", "x"), [PADDING, failing("stress.a", "y", "cccccccc")], "fail"),
        (failing("stress.a", "x", deterministic=False), [failing("stress.a", "y", "cccccccc")], "pass"),
        (
            failing("stress.a", "x", deterministic=False),
            [Result(scenario="stress.a", verdict="pass")],
            "fail",
        ),
    ],
)
def test_a_fault_is_known_by_its_id_or_its_whole_cause_in_the_same_scenario(ours, theirs, verdict):
    assert faults.judged(ours, {each.scenario: each for each in theirs}, lambda _: False).verdict == verdict
