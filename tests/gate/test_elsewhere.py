"""Baselines from an old revision, and from another environment."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

APP = """
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

from myapp.settings import SAFE


def make():
    return make_thread_safe(builtin_tokenizer()) if SAFE else builtin_tokenizer()
"""
FINDER = """
import importlib.util, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "myapp":
            return importlib.util.spec_from_file_location(name, {init!r})

sys.meta_path.{where}Finder)
"""
GATE = ("gate", "--candidate", "myapp.serving:make", "--scenario", "race.truncation", "--budget", 200)


def git(*arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=True).stdout


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def project(package, *, safe):
    for name, text in (("__init__", ""), ("serving", APP), ("settings", f"SAFE = {safe}\n")):
        write(Path(package, f"{name}.py"), text)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Its one commit is safe, and its working tree is not. Only old code can make that a new fault."""
    for name in ("repository", "site", "scratch"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    git("init", "-q")
    project("src/myapp", safe=True)
    write(
        "src/myapp/__init__.py",
        "from pathlib import Path\n(Path(__file__).parents[2] / '.gitignore').stat()\n",
    )
    write(".gitattributes", "src/myapp/settings.py export-ignore\n")
    write(".gitignore", "generated.py\n")
    git("add", ".")
    git("commit", "-qm", "Serve safely")
    project("src/myapp", safe=False)
    return Path.cwd()


def install(how, repository):
    site = repository.parent / "site"
    if how == "path":
        write(site / "sitecustomize.py", f"import sys; sys.path.append({str(repository / 'src')!r})")
    elif how == "copy":
        project(site / "myapp", safe=False)
    else:
        where = {"hook": "append(", "stubborn hook": "insert(0, "}[how]
        write(
            site / "sitecustomize.py",
            FINDER.format(init=str(repository / "src/myapp/__init__.py"), where=where),
        )


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("how", ["path", "hook", "copy"])
@pytest.mark.full(but=1)
def test_the_old_revision_is_imported_however_the_project_is_installed_and_nothing_is_touched(
    command, repository, how
):
    install(how, repository)
    git("add", ".")
    before = snapshot(repository)
    done = command(*GATE, "--baseline-rev", "HEAD", "--json", "../out.json")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "no verdict" not in done.stdout
    assert (
        git("rev-parse", "HEAD")[:10]
        in json.loads(Path("../out.json").read_text())["environment"]["baseline"]
    )
    assert snapshot(repository) == before
    assert list((repository.parent / "scratch").glob("tokstress*")) == []


def test_a_baseline_that_would_run_todays_code_is_refused(command, repository):
    install("stubborn hook", repository)
    done = command(*GATE, "--baseline-rev", "HEAD")
    assert done.returncode == 2
    assert "it imports myapp from" in done.stderr
    assert "which is today's code" in done.stderr


@pytest.mark.full(but=1)
@pytest.mark.parametrize("named", ["asked.py", "asked"])
def test_the_old_revision_runs_todays_requests_though_it_had_none(gate, repository, named):
    write("subject.py", APP.replace("from myapp.settings import SAFE", "SAFE = True"))
    git("add", "subject.py")
    git("commit", "-qm", "Add a subject")
    write("subject.py", APP.replace("from myapp.settings import SAFE", "SAFE = False"))
    write(
        "asked.py",
        "def request_whole(tok, text): return tok.encode(text)\n"
        "def request_cut(tok, text): return tok.encode(text, truncation=True, max_length=8)\n",
    )
    options = ("--requests", named, "--scenario", "requests.overlap")
    done = gate("--candidate", "subject.py:make", "--baseline-rev", "HEAD", *options)
    assert done.status == 1, done.output
    assert "FAIL requests.overlap" in done.output


@pytest.mark.full
def test_a_file_named_by_its_whole_path_is_the_old_one_and_shares_what_git_does_not_hold(gate, repository):
    source = (
        "import sys; sys.path.append({!r})\n".format("src")
        + APP
        + "import generated; open('model/weights')\n"
    )
    write("subject.py", source)
    git("add", "subject.py")
    git("commit", "-qm", "Add a subject")
    write("generated.py", "")
    write("model/weights", "")
    write("subject.py", f"import os; os.chdir({str(repository)!r})\n{source}")
    done = gate("--candidate", f"{repository}/subject.py:make", "--baseline-rev", "HEAD")
    assert done.status == 1, done.output
    assert "git does not hold generated, so the baseline shares it" in done.output


def test_a_revision_that_cannot_be_had_is_refused_with_the_cause(gate, repository, monkeypatch):
    def refusal(revision, target="builtin:bpe"):
        done = gate("--candidate", target, f"--baseline-rev={revision}")
        assert done.status == 2
        return done.output

    monkeypatch.setattr(tempfile, "tempdir", None)
    assert "has no commit 'HEAD~5'; a shallow clone must fetch it first" in refusal("HEAD~5")
    assert "has no commit '--all'" in refusal("--all")
    write("added.py", APP)
    assert "cannot use the baseline, added.py:make at HEAD" in refusal("HEAD", "added.py:make")
    monkeypatch.chdir(repository.parent)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(repository.parent.parent))
    assert "not a git repository" in refusal("HEAD")
    assert list((repository.parent / "scratch").glob("tokstress*")) == []


NORMALISING = """
from tokenizers import normalizers
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

def make():
    backend = (tok := builtin_tokenizer()).backend_tokenizer
    {}
    return make_thread_safe(tok)
"""


@pytest.mark.full
def test_another_environment_needs_no_tokstress_and_uses_its_own_packages(tmp_path):
    venv.create(tmp_path / "old", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "old"}))
    lacking = ("tokstress", "psutil", "cloudpickle", "hypothesis", "_hypothesis", "torch", "__pycache__")
    for folder in (Path(each) for each in sys.path if each.endswith("-packages")):
        for each in folder.iterdir() if folder.is_dir() else ():
            if (
                not each.name.startswith(lacking)
                and each.suffix != ".pth"
                and not (site / each.name).exists()
            ):
                (site / each.name).symlink_to(each)
    assert subprocess.run(
        [tmp_path / "old/bin/python", "-c", "import tokstress"], capture_output=True
    ).returncode
    project(site / "myapp", safe=True)
    project(tmp_path / "today/myapp", safe=False)
    start = "import sys; sys.path.append('today'); from tokstress._cli import main; sys.exit(main())"
    line = [sys.executable, "-c", start, *map(str, GATE), "--baseline-python", "old"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "Baseline: myapp.serving:make under old" in done.stdout
    assert "no verdict" not in done.stdout
    # Safe on both sides, and with no parity scenario chosen; but today's lowers the case of its texts.
    write(site / "myapp/serving.py", NORMALISING.format("pass"))
    write("today/myapp/serving.py", NORMALISING.format("backend.normalizer = normalizers.Lowercase()"))
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "FAIL parity.texts" in done.stdout) == (1, True), done.stdout + done.stderr
    assert "the baseline" in done.stdout


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "no such program"),
        ("echo 3.9", "is Python 3.9"),
        ("echo hello", "not a Python"),
        ("exit 4", "status 4"),
    ],
)
def test_a_program_that_cannot_run_a_baseline_is_refused_with_the_cause(gate, script, cause):
    if script:
        write("program", f"#!/bin/sh\n{script}\n")
        os.chmod("program", 0o755)
    done = gate("--candidate", "builtin:bpe", "--baseline-python", "./program")
    assert (done.status, cause in done.output) == (2, True), done.output
