import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tokstress import _cli

SUBJECTS = Path(__file__).parents[1] / "subjects"
PROGRAMS = SUBJECTS / "programs.py"


@pytest.fixture
def watch(capfd, monkeypatch):
    """Watches a program of `programs.py` or `bare_programs.py`, any arguments of Python, or any `line`.

    The watcher runs in this process, since to start it takes longer than most of the programs do.
    """
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    # A file is named from its import root, and `python -m pytest` makes the repository one.
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not SUBJECTS.is_relative_to(each)])

    def watch(program="", *options, bare="", python=(), line=()):
        named = [SUBJECTS / "bare_programs.py", *bare.split()] if bare else [PROGRAMS, *program.split()]
        line = line or [sys.executable, *(python or named)]
        capfd.readouterr()
        status = _cli.main(["watch", "--json", "r.json", *options, "--", *map(str, line)])
        printed, told = capfd.readouterr()
        report = json.loads(Path("r.json").read_text())
        races = next((each for each in report["results"] if each["scenario"] == "watch.races"), {})
        return SimpleNamespace(status=status, told=told, printed=printed, report=report, races=races)

    return watch


@pytest.fixture
def line():
    """Of `programs.py`, by the letter in its comment."""
    numbered = list(enumerate(PROGRAMS.read_text().splitlines(), 1))
    return lambda letter: next(f"programs.py:{n}" for n, text in numbered if text.endswith(f"line {letter}"))


@pytest.fixture
def other_python():
    return runpy.run_path(str(SUBJECTS / "environments.py"))["without_tokstress"]


@pytest.fixture
def app():
    """Writes `app.py`, which can import from `tests/subjects`. Its own lines start at 2."""

    def app(text):
        Path("app.py").write_text(f"import sys, tokstress; sys.path.append({str(SUBJECTS)!r})\n{text}")
        return ["app.py"]

    return app
