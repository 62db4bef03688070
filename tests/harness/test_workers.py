"""`pytest -m stress` with a configuration: alone, on workers near and far, and in shards."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tokstress._cli import main
from tokstress._pytest_plugin import _asks_for_stress
from tokstress._run.reports import storage

TABLE = """
[tool.tokstress]
subjects = [{ target = "builtin:wordpiece", strategies = ["none", "queue"] }]
scenarios = ["race.tokenize", "race.chat-template", "stress.threads"]
seed = 11
"""
VERDICTS = {
    "builtin:wordpiece": {"race.chat-template": "skipped", "race.tokenize": "fail", "stress.threads": "fail"},
    "builtin:wordpiece [queue]": {
        "race.chat-template": "skipped",
        "race.tokenize": "pass",
        "stress.threads": "pass",
    },
}
# execnet's own socket server, on a socket that the test has bound to loopback.
GATEWAY = """
import socket, sys
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("main_thread_only")
socketserver.exec_from_one_connection(socket.socket(fileno=int(sys.argv[1])))
"""


def verdicts(path):
    reports = storage.load_all(path)
    assert {(report.complete, report.seed) for report in reports} == {(True, 11)}
    return {str(r.subject): {each.scenario: each.verdict for each in r.results} for r in reports}


@pytest.fixture
def stress(pytester):
    pytester.makepyprojecttoml(TABLE)
    pytester.makepyfile("def test_of_their_own(): assert False")
    return lambda *line: pytester.runpytest_subprocess("-m", "stress", "--strict-markers", *line, timeout=300)


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
@pytest.mark.full(but=1)
def test_the_verdicts_are_the_same_alone_and_on_workers(stress, workers):
    result = stress(*workers, "--tokstress-json", "r.json", "--tokstress-markdown", "r.md")
    result.assert_outcomes(failed=2, passed=2, skipped=2)
    result.stdout.fnmatch_lines([f"*Replay: tokstress replay {Path('r.json').absolute()} *"])
    assert verdicts("r.json") == VERDICTS
    assert "backend.truncation" in Path("r.md").read_text()
    assert not Path(".tokstress").exists()


@pytest.mark.full
def test_the_verdicts_are_the_same_as_merged_shards_of_pytest_and_of_check(stress, command):
    stress("--tokstress-shard", "1/3", "--tokstress-json", "1.json")
    stress("--tokstress-shard", "2/3", "--tokstress-json", "2.json")
    command("check", "--shard", "3/3", "--json", "3.json")
    assert main(["report", "1.json", "2.json", "3.json", "--json", "all.json"]) == 1
    assert verdicts("all.json") == VERDICTS


@pytest.mark.full
def test_a_remote_worker_needs_neither_the_configuration_nor_the_corpus(stress, pytester, tmp_path_factory):
    far = tmp_path_factory.mktemp("far")
    pytester.maketxtfile(texts="A text of our own")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        line = [sys.executable, "-c", GATEWAY, str(listener.fileno())]
        gateway = subprocess.Popen(
            line, cwd=far, pass_fds=[listener.fileno()], env={**os.environ, "PYTHONPATH": ""}
        )
        try:
            where = f"socket=127.0.0.1:{listener.getsockname()[1]}//chdir={far}"
            outputs = ("--tokstress-json", "r.json", "--tokstress-corpus=texts.txt")
            result = stress("--dist", "load", "--tx", where, *outputs)
        finally:
            gateway.kill()
            gateway.wait()
    result.assert_outcomes(failed=2, passed=2, skipped=2)
    assert verdicts("r.json") == VERDICTS
    assert "1 of 1 text in texts.txt" in storage.load_all("r.json")[0].notes[0]
    assert not [*far.rglob("r.json"), *far.rglob("pyproject.toml"), *far.rglob("texts.txt")]


def test_a_run_that_stops_at_the_first_failure_leaves_an_incomplete_report(stress):
    stress("-x", "--tokstress-json", "r.json")
    assert [(r.verdict, r.complete) for r in storage.load_all("r.json")] == [
        ("fail", False),
        ("inconclusive", False),
    ]


@pytest.mark.full
def test_a_worker_that_dies_leaves_an_incomplete_report(stress, pytester):
    pytester.makeconftest("import os\ndef pytest_runtest_call(item): 'chat' in item.name and os._exit(1)")
    stress("-n", "1", "-k", "queue and race", "--tokstress-json=r.json").assert_outcomes(failed=1, passed=1)
    report = storage.load("r.json")
    assert (report.verdict, report.complete, len(report.results)) == ("inconclusive", False, 1)


def test_a_budget_that_allows_nothing_fails_the_tests(stress):
    stress("--tokstress-budget", "0.01", "-k", "queue", "--tokstress-json", "r.json").assert_outcomes(
        failed=3
    )
    assert {each.verdict for each in storage.load("r.json").results} == {"inconclusive"}


def test_the_options_reach_the_subject_and_win_over_the_table(stress):
    line = [
        "--tokstress=builtin:bpe",
        "--tokstress-budget=0.01",
        "--tokstress-seed=0",
        "--tokstress-json=r.json",
    ]
    stress(*line, "--tokstress-sharing=shared", "--tokstress-vocab-size=9", "--tokstress-transport=none")
    report = storage.load("r.json")
    assert (report.seed, report.subject.sharing, report.subject.vocab_size) == (0, "shared", 9)


@pytest.mark.parametrize("line", [(), ("-m", "not stress")])
def test_a_table_does_not_touch_a_run_that_does_not_ask_for_stress(pytester, line):
    pytester.makepyprojecttoml("[tool.tokstress]\nmistyped = 1")
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("tokstress")}
            assert ours == {"tokstress", "tokstress._pytest_plugin", "tokstress._options"}
        """
    )
    pytester.runpytest_subprocess(*line, "--tokstress-json", "r.json").assert_outcomes(passed=1, deselected=0)
    assert not Path("r.json").exists()


def test_with_no_subjects_a_projects_own_stress_tests_run_as_they_did(pytester):
    pytester.makeini("[pytest]\nmarkers = stress")
    pytester.makepyfile("import pytest\n@pytest.mark.stress\ndef test_theirs(): pass")
    pytester.runpytest_subprocess("-m", "stress").assert_outcomes(passed=1)
    asked = pytester.runpytest_subprocess("-m", "stress", "--tokstress-json", "r.json")
    assert asked.ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(
    ("expression", "asks"),
    [
        ("stress", True),
        ("not slow and stress", True),
        ("not (slow or gpu) and (stress)", True),
        ("not (not stress)", True),
        ("not (slow or stress)", False),
        ("stressful or no_stress", False),
    ],
)
def test_a_run_asks_for_stress_only_by_naming_it_unnegated(expression, asks):
    assert _asks_for_stress(expression) == asks
