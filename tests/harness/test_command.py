import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

from tokstress._cli import main
from tokstress.scenarios import builtin_tokenizer

WRAPPER = """
    import threading
    from tokstress.scenarios import builtin_tokenizer

    class Wrapper:
        def __init__(self):
            self.tok, self.lock = builtin_tokenizer(), threading.Lock()

        def encode(self, text, shout=False):
            with {guard}:
                self.text = text.upper() if shout else text
                return self.tok.encode(self.text)
"""


def write_wrapper(folder, guard, lead=""):
    (folder / "mine.py").write_text(lead + textwrap.dedent(WRAPPER.format(guard=guard)))


def test_a_finding_tells_calls_values_state_line_and_cure_once(command, tmp_path):
    done = command("check", "--scenario", "race.t[ro]*[ne]", "--scenario", "race.chat-template")
    assert done.returncode == 1
    for part in (
        "tok(text, truncation=True, max_length=8)",
        "A returned 30 ids; alone it returns 8 ids.",
        "expected: [",
        "B changed backend.truncation: {max_length: 8} -> None",
        "Cure:   tok = tokstress.wrappers.make_thread_safe(tok)",
        "Also shows in: race.chat-template, race.tokenize",
    ):
        assert done.stdout.count(part) == 1, done.stdout
    assert re.search(r"paused at transformers/\w+\.py:\d+", done.stdout)
    assert done.stderr == ""
    printed = shlex.split(re.search(r"Replay: tokstress (.*)", done.stdout)[1])
    assert command(*printed, cwd="/").returncode == 1
    assert command(*printed, "--strategy", "queue").returncode == 0


@pytest.mark.full
def test_replay_follows_a_moved_line_and_sees_a_real_cure(command, tmp_path):
    write_wrapper(tmp_path, "threading.Lock()")
    assert (
        command("check", "mine:Wrapper", "--scenario", "race.discovered", "--json", "r.json").returncode == 1
    )
    write_wrapper(tmp_path, "threading.Lock()", lead="\n" * 7)
    moved = command("replay", "r.json")
    assert (moved.returncode, "at another line" in moved.stdout) == (1, True)
    write_wrapper(tmp_path, "self.lock")
    assert command("replay", "r.json").returncode == 0


def test_a_pass_states_its_work_and_leaves_nothing_but_the_report(command, tmp_path):
    done = command(
        "check", "--strategy", "lock", "--scenario", "race.tokenize", "--seed", 7, "-v", "--json", "o/r.json"
    )
    assert done.returncode == 0
    assert re.search(r"PASS race.tokenize +[\d,]+ calls, [\d,]+ overlaps, [\d,]+ schedules", done.stdout)
    report = json.loads((tmp_path / "o/r.json").read_text())
    assert (report["format"], report["verdict"], report["seed"], report["measurements"]) == (1, "pass", 7, [])
    assert "TOKENIZERS_PARALLELISM" in report["environment"]
    assert [path.name for path in tmp_path.rglob("*")] == ["o", "r.json"]


def test_a_budget_that_allows_nothing_earns_no_pass(capsys):
    assert main(["check", "--strategy", "queue", "--budget", "0.01"]) == 3
    assert "NO PASS EARNED" in capsys.readouterr().out


def test_a_run_of_nothing_but_skips_earns_no_pass():
    assert main(["check", "builtin:unigram", "--scenario", "race.chat-template"]) == 3


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check --nope", "unrecognized arguments: --nope"),
        ("check --strategy lokc", "did you mean 'lock'"),
        ("check --scenario race.trunkation", "did you mean 'race.truncation'"),
        ("check --scenario race.set-*", "only opt-in scenarios"),
        ("check builtin:bep", "did you mean 'builtin:bpe'"),
        ("check --budget 0", "budget must be a number above 0"),
        ("check --budget nan", "budget must be a number above 0"),
        ("check --seed x", "invalid int value"),
        ("check ./missing", "no such file or folder"),
        ("check missing.py:make", "no such file: missing.py"),
        ("check --json .", "it is a folder"),
        ("replay missing.json", "cannot read missing.json"),
        ("", "COMMAND"),
    ],
)
def test_bad_usage_exits_2_with_one_line(capsys, line, words):
    assert main(line.split()) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert words in message


def test_a_missing_model_exits_2_and_spoils_a_stale_green_report(command, tmp_path):
    (tmp_path / "r.json").write_text('{"verdict": "pass"}')
    done = command("check", "no-such/model", "--json", "r.json", env={**os.environ, "HF_HUB_OFFLINE": "1"})
    assert done.returncode == 2
    [message] = done.stderr.splitlines()
    assert "no-such/model" in message
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "inconclusive"


def test_a_models_own_code_runs_only_when_trusted(command, tmp_path):
    builtin_tokenizer().save_pretrained("model")
    (tmp_path / "model/own.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "from transformers import PreTrainedTokenizerFast\nclass Own(PreTrainedTokenizerFast): pass\n"
    )
    path = tmp_path / "model/tokenizer_config.json"
    own = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    environment = {**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules")}
    refused = command("check", "model", env=environment)
    assert (refused.returncode, "--trust-remote-code" in refused.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()
    trusted = command("check", "model", "--trust-remote-code", "--scenario", "race.tokenize", env=environment)
    assert trusted.returncode == 1
    assert re.search(r"Replay: .* --trust-remote-code", trusted.stdout)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"format": 1, "res', "not a whole JSON file"),
        ("[]", "not a tokstress report"),
        ('{"format": 2, "results": []}', "newer"),
        ('{"format": 1, "results": []}', "damaged: verdict"),
    ],
)
def test_a_bad_report_is_refused_with_the_cause(capsys, tmp_path, content, words):
    (tmp_path / "r.json").write_text(content)
    assert main(["replay", "r.json"]) == 2
    assert words in capsys.readouterr().err


def test_list_prints_each_scenarios_own_words(capsys):
    assert main(["list"]) == 0
    listing = capsys.readouterr().out
    assert "race.truncation\n    One call truncates" in listing
    assert "race.set-then-call (opt-in)" in listing


def test_a_terminal_is_shown_progress():
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "tokstress", "check", "--scenario", "race.tokenize"]
    shown, environment = b"", {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert b"loading builtin:bpe" in shown
    assert b"[1/1] race.tokenize" in shown
