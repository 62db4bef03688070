import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

PROGRAMS = Path(__file__).parents[1] / "subjects/programs.py"


@pytest.fixture
def watch(command):
    """A program of `subjects/programs.py`, or with `python=` any arguments of Python."""

    def watch(program="", *options, python=(), **more):
        line = python or [PROGRAMS, *program.split()]
        done = command("watch", "--json", "r.json", *options, "--", sys.executable, *line, **more)
        report = json.loads(Path("r.json").read_text())
        races = next((each for each in report["results"] if each["scenario"] == "watch.races"), {})
        return SimpleNamespace(
            status=done.returncode, told=done.stderr, printed=done.stdout, report=report, races=races
        )

    return watch


@pytest.fixture
def line():
    """Of `programs.py`, by the letter in its comment."""
    numbered = list(enumerate(PROGRAMS.read_text().splitlines(), 1))
    return lambda letter: next(f"programs.py:{n}" for n, text in numbered if text.endswith(f"line {letter}"))
