"""The program is left as it is, and all of it is followed."""

import os
import pickle
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tokstress import _cli
from tokstress.scenarios import builtin_tokenizer

PROGRAMS = Path(__file__).parents[1] / "subjects/programs.py"
BARE = PROGRAMS.with_name("bare_programs.py")
USES_ONE = "from tokenizers import Tokenizer, models; Tokenizer(models.BPE()).encode('a')"


@pytest.mark.full
@pytest.mark.parametrize(
    "program", ["in_a_child", *(f"in_a_child {e}" for e in ("fork", "spawn", "forkserver"))]
)
def test_a_race_in_a_child_is_found(watch, program):
    assert (done := watch(program)).status == 1, done.told


def test_a_forked_child_is_watched_and_a_program_that_is_killed_loses_nothing(watch, app):
    script = (
        "import bare_programs, os\nos.wait() if os.fork() else bare_programs.races()\nos.kill(os.getpid(), 9)"
    )
    done = watch(python=app(script))
    assert (done.status, "was ended by signal 9" in done.told, "not watched" in done.told) == (1, True, False)


def watching(script):
    """The watcher, once its program has run the script and waits for a line."""
    program = f"{USES_ONE}; import os, signal, sys\n{script}\nprint('ready'); input(); sys.exit(9)"
    line = [sys.executable, "-m", "tokstress", "watch", sys.executable, "-uc", program]
    usual = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = subprocess.Popen(
        line, stdin=-1, stdout=-1, stderr=-1, text=True, preexec_fn=usual, process_group=0
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_server_and_gives_the_report(stop):
    with watching("") as process:
        process.send_signal(stop)
        assert process.wait(60) == 0
        assert "PASSED" in process.stderr.read()


def test_every_signal_passes_through_and_a_failure_after_a_reload_earns_no_pass():
    numbers = sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
    with watching(f"for n in {numbers}: signal.signal(n, lambda n, _: os.write(1, b'%d\\n' % n))") as process:
        for number in numbers:
            process.send_signal(number)
            assert process.stdout.readline() == f"{number}\n"
        told = process.communicate("\n", timeout=60)[1]
    assert (process.returncode, "exited with status 9" in told) == (3, True), told


def test_the_watcher_is_suspended_and_resumed_with_its_program():
    with watching("") as process:
        [program] = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        assert program.status() == psutil.STATUS_STOPPED
        process.send_signal(signal.SIGCONT)
        assert "exited with status 9" in process.communicate("\n", timeout=60)[1]


def test_arguments_streams_and_an_existing_sitecustomize_pass_through(command, tmp_path):
    Path("sitecustomize.py").write_text("THEIRS = 'ran'")
    script = f"{USES_ONE}; import sys, sitecustomize; print(sys.argv[1:], input(), sitecustomize.THEIRS)"
    line = ["watch", "--", sys.executable, "-c", script, "--json", "a b", "--"]
    done = command(*line, input="typed\n", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (0, "['--json', 'a b', '--'] typed ran\n"), done.stderr


SENDS = """
import cloudpickle, os, pickle, queue, subprocess, tokenizers
from programs import builtin_tokenizer
tok = builtin_tokenizer()
bare = tok.backend_tokenizer
tok("rain")
methods = [bare.encode, bare.decode, tok.pad, tok._encode_plus, tok.__setattr__]
methods += [tokenizers.Tokenizer.from_str, tokenizers.Tokenizer.encode]
methods += [queue.Queue.put, subprocess.Popen.__init__, os.execv, os.putenv]
pickle.loads(pickle.dumps(methods))
open("sent", "wb").write(cloudpickle.dumps(methods))
print(cloudpickle.loads(cloudpickle.dumps(bare.encode))("rain").ids)
"""


def test_a_watched_method_can_be_sent_even_to_a_process_that_is_not_watched(watch, app):
    done = watch(python=app(SENDS))
    assert done.status == 0, done.told
    sent = Path("sent").read_bytes()
    assert b"_tokstress" not in sent
    assert done.printed == f"{pickle.loads(sent)[0]('rain').ids}\n"


def test_until_a_tokenizer_is_imported_next_to_nothing_is_loaded(watch):
    script = "import sys; print(*sys.modules)"
    usual = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    added = set(watch(python=["-c", script]).printed.split()) - set(usual.split())
    others = {each for each in added if not each.startswith("_tokstress_startup")}
    assert others <= {"sitecustomize", "_tokstress_watch", "__future__", "mmap"}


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
def test_a_command_that_is_missing_or_not_python(line, status):
    assert _cli.main(["watch", *line]) == status


@pytest.mark.full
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


@pytest.mark.parametrize("workers", [(), pytest.param(("-n", "2"), marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("program", "status"), [pytest.param("races", 1, marks=pytest.mark.full), ("sound", 0)]
)
def test_under_pytest_a_finding_names_its_test(pytester, workers, program, status):
    pytester.makepyfile(
        programs=BARE.read_text(), test_it=f"import programs\ndef test_mine(): programs.{program}()"
    )
    result = pytester.runpytest_subprocess("--tokstress-watch", "--tokstress-json=r.json", *workers)
    result.assert_outcomes(passed=1)
    assert (result.ret, "In the test test_it.py::test_mine" in str(result.stdout)) == (status, bool(status))
    assert (pytester.path / "r.json").exists()


@pytest.mark.full
def test_under_pytest_a_hidden_child_costs_the_pass(pytester):
    hidden = shlex.join([sys.executable, "-I", str(BARE), "races"])
    pytester.makepyfile(test_it=f"import os\ndef test_mine(): {USES_ONE}; os.system({hidden!r})")
    result = pytester.runpytest_subprocess("--tokstress-watch")
    assert (result.ret, "was not watched" in str(result.stdout)) == (1, True)
