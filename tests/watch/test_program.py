"""The program is left as it is, and all of it is followed."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tokstress.scenarios import builtin_tokenizer

PROGRAMS = Path(__file__).parents[1] / "subjects/programs.py"
USES_ONE = "from tokenizers import Tokenizer, models; Tokenizer(models.BPE()).encode('a')"


@pytest.mark.parametrize(
    "program", ["in_a_child", *(f"in_a_child {e}" for e in ("fork", "spawn", "forkserver"))]
)
def test_a_race_in_a_child_is_found(watch, program):
    assert (done := watch(program)).status == 1, done.told


def test_a_program_that_is_killed_loses_nothing(watch):
    done = watch("is_killed")
    assert (done.status, "was ended by signal 9" in done.told) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_server_and_gives_the_report(stop):
    line = [sys.executable, "-m", "tokstress", "watch", sys.executable, PROGRAMS, "serves"]
    usual = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(line, stdout=-1, stderr=-1, text=True, preexec_fn=usual) as process:
        assert process.stdout.readline() == "serving\n"
        process.send_signal(stop)
        told = process.communicate(timeout=60)[1]
    assert (process.returncode, "the program " in told.partition("Watched")[2]) == (1, False), told


def test_arguments_streams_and_an_existing_sitecustomize_pass_through(watch, tmp_path):
    Path("sitecustomize.py").write_text("THEIRS = 'ran'")
    script = f"{USES_ONE}; import sys, sitecustomize; print(sys.argv[1:], input(), sitecustomize.THEIRS)"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = watch(python=["-c", script, "--json", "a b", "--"], input="typed\n", env=environment)
    assert (done.status, done.printed) == (0, "['--json', 'a b', '--'] typed ran\n"), done.told


def test_until_a_tokenizer_is_imported_next_to_nothing_is_loaded(watch):
    script = "import sys; print(*sys.modules)"
    usual = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    added = set(watch(python=["-c", script]).printed.split()) - set(usual.split())
    assert added <= {"sitecustomize", "_tokstress_watch", "__future__"}


@pytest.mark.parametrize(
    ("python", "words"),
    [
        (["-c", "pass"], "no call of a tokenizer"),
        (["-I", "-c", USES_ONE], "python -I"),
        (["-c", f"{USES_ONE}; exit(7)"], "exited with status 7"),
        (
            ["-c", f"{USES_ONE}; import subprocess, sys; subprocess.run([sys.executable, '-uE', '-c', ''])"],
            "-E",
        ),
    ],
)
def test_what_was_not_seen_whole_earns_no_pass(watch, python, words):
    done = watch(python=python)
    assert (done.status, words in done.told) == (3, True), done.told


@pytest.mark.parametrize(("line", "status"), [(["--", "no-such-program"], 2), ([], 2), (["--", "true"], 3)])
def test_a_command_that_is_missing_or_not_python(command, line, status):
    assert command("watch", *line).returncode == status


def test_the_check_that_it_prints_finds_the_race_again(watch, command):
    builtin_tokenizer().save_pretrained("model")
    Path("app.py").write_text(
        f"import sys; sys.path.append({str(PROGRAMS.parent)!r})\n"
        "from programs import beside, cut, whole\nfrom transformers import AutoTokenizer\n"
        "mine = AutoTokenizer.from_pretrained('model')\nbeside(lambda: cut(mine), lambda: whole(mine))\n"
    )
    told = watch(python=["app.py"]).told
    assert "mine = tokstress.wrappers.make_thread_safe(mine)   # straight after app.py:4" in told
    done = command(*shlex.split(re.search(r"explore these calls: tokstress (.*)", told)[1]))
    assert (done.returncode, "backend.truncation" in done.stdout) == (1, True), done.stderr


def test_a_tokenizer_with_no_backend_is_followed_too(watch):
    Path("app.py").write_text(
        f"import sys, random; sys.path.append({str(PROGRAMS.parent)!r})\n"
        "from programs import beside, whole\nfrom transformers import ByT5Tokenizer\n"
        "slow = ByT5Tokenizer()\n"
        "beside(lambda: setattr(slow, 'model_max_length', random.randrange(99, 999)), lambda: whole(slow))\n"
    )
    assert "make_thread_safe(slow)   # straight after app.py:4" in watch(python=["app.py"]).told


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
@pytest.mark.parametrize(("program", "status"), [("shared", 1), ("hands_over_by_queue", 0)])
def test_under_pytest_a_finding_names_its_test(pytester, workers, program, status):
    pytester.makepyfile(
        programs=PROGRAMS.read_text(), test_it=f"import programs\ndef test_mine(): programs.{program}()"
    )
    result = pytester.runpytest_subprocess("--tokstress-watch", "--tokstress-json=r.json", *workers)
    result.assert_outcomes(passed=1)
    assert (result.ret, "In the test test_it.py::test_mine" in str(result.stdout)) == (status, bool(status))
    assert (pytester.path / "r.json").exists()
