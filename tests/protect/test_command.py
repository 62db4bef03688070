"""`tokstress protect -- COMMAND`."""

import os
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ENVIRONMENTS = Path(__file__).parents[1] / "subjects/environments.py"
PROTECT = [sys.executable, "-m", "tokstress", "protect", "--"]
IS_ON = "import transformers; from tokstress.wrappers._protect import is_on; print(is_on())"
INTRUDES = """
import threading, time
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
backend = Tokenizer(models.WordLevel({"rain": 0, "?": 1}, "?"))
backend.pre_tokenizer = pre_tokenizers.Whitespace()
tok = PreTrainedTokenizerFast(tokenizer_object=backend)
other, encode = threading.Thread(target=tok, args=["rain"]), Tokenizer.encode_batch
def let_the_other_in(*args, **options):
    if other.ident is None:
        other.start()
        other.join(0.5)
    return encode(*args, **options)
Tokenizer.encode_batch = let_the_other_in
print(len(tok("rain " * 20, truncation=True, max_length=4)["input_ids"]))
"""
"""A second call comes in after the first has set its truncation. The first is right to print 4."""


def run(*line, **options):
    return subprocess.run([*map(str, line)], capture_output=True, text=True, timeout=120, **options)


@pytest.fixture
def other_python():
    return runpy.run_path(str(ENVIRONMENTS))["without_tokstress"]


def test_an_unchanged_program_in_an_environment_without_tokstress_is_cured(other_python):
    python = other_python("other")
    assert "ModuleNotFoundError" in run(python, "-c", "import tokstress").stderr
    assert run(python, "-c", INTRUDES).stdout == "20\n"
    assert (done := run(*PROTECT, python, "-c", INTRUDES)).stdout == "4\n", done.stderr


def test_twice_is_harmless_and_a_child_with_its_own_environment_is_protected():
    script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {INTRUDES!r}], env={{}})"
    assert (done := run(*PROTECT, *PROTECT, sys.executable, "-c", script)).stdout == "4\n", done.stderr


@pytest.mark.full
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_workers_of_multiprocessing_are_protected(other_python, method):
    Path("app.py").write_text(
        "import multiprocessing, os\nif __name__ == '__main__':\n    os.environ['PYTHONPATH'] = '.'\n"
        f"    multiprocessing.get_context({method!r}).Process(target=exec, args=[{IS_ON!r}, {{}}]).start()\n"
    )
    assert run(*PROTECT, other_python("other"), "app.py").stdout == "True\n"


def test_arguments_streams_the_status_and_the_users_sitecustomize_pass_through(tmp_path):
    Path("sitecustomize.py").write_text("THEIRS = 'ran'")
    script = "import sys, sitecustomize; print(sys.argv[1:], input(), sitecustomize.THEIRS); sys.exit(9)"
    line = [*PROTECT, sys.executable, "-c", script, "--help", "a b", "--"]
    done = run(*line, input="typed\n", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout, done.stderr) == (9, "['--help', 'a b', '--'] typed ran\n", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_a_signal_reaches_the_program_and_ends_it_as_it_would(number):
    with subprocess.Popen(
        [*PROTECT, "sh", "-c", "echo $$; exec sleep 60"], stdout=subprocess.PIPE
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait(30) == -number


def test_a_python_that_never_imports_transformers_loads_only_the_start_up_code():
    line = [sys.executable, "-c", "import sys; print(*sys.modules)"]
    added = set(run(*PROTECT, *line).stdout.split()) - set(run(*line).stdout.split())
    assert {each for each in added if not each.startswith("_tokstress_")} <= {"sitecustomize", "__future__"}


@pytest.mark.parametrize("flag", ["-I", "-E", "-uS"])
def test_a_python_that_would_shut_us_out_is_refused(flag):
    Path("script").write_text(f"#!{sys.executable} {flag}\nprint('ran')\n")
    Path("script").chmod(0o755)
    for line in ([sys.executable, flag, "-c", "print('ran')"], ["./script"]):
        done = run(*PROTECT, *line)
        assert (done.returncode, done.stdout, f"python -{flag[-1]}" in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("start", "warns"),
    [
        ("PYTHONPATH=. {}", True),
        ("unset PYTHONPATH; {}", True),
        ("env -i {}", True),
        ("{} -u -I", True),
        ("PYTHONPATH=.:$PYTHONPATH {}", False),
        ("{} -u", False),
    ],
)
def test_a_shell_that_may_leave_a_python_unprotected_is_warned_of(start, warns):
    text = start.format(shlex.quote(sys.executable)) + " -c 'print(1)' -S"
    Path("run.sh").write_text(f"#!/bin/sh\n# not PYTHONPATH=x\n{text}\n")
    Path("run.sh").chmod(0o755)
    by_a_child = [sys.executable, "-c", f"import subprocess; subprocess.run({text!r}, shell=True)"]
    for line in (["sh", "-c", text], ["./run.sh"], by_a_child):
        done = run(*PROTECT, *line)
        assert (done.stdout, "NOT protected" in done.stderr) == ("1\n", warns), done.stderr


def test_a_child_that_shuts_us_out_is_warned_of():
    script = "import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', ''])"
    assert "python -S, and is NOT protected" in run(*PROTECT, sys.executable, "-c", script).stderr


def test_where_tokstress_is_installed_a_replaced_pythonpath_is_no_escape_and_isolation_warns(other_python):
    python = other_python("other", start_up_file=True)
    assert run(*PROTECT, "env", "PYTHONPATH=.", python, "-c", IS_ON).stdout == "True\n"
    told = run(*PROTECT, "sh", "-c", '"$0" -$1 -c ""', python, "I").stderr
    assert told.count("NOT protected") == 1
    assert (
        run(python, "-I", "-c", "import sys; print('tokstress' in str(sys.modules.keys()))").stdout
        == "False\n"
    )


def test_a_program_that_cannot_be_protected_does_not_run_on_without():
    Path("transformers.py").touch()  # a version that has none of the classes we know
    done = run(*PROTECT, sys.executable, "-c", "import transformers; print('ran')")
    assert (done.returncode, done.stdout, "tokstress: cannot protect" in done.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("line", "words"),
    [([], "name a command"), (["no-such-program --key swordfish"], "cannot run no-such-program:")],
)
def test_a_missing_command_is_bad_usage(line, words):
    done = run(*PROTECT, *line)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
