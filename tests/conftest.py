import subprocess
import sys
from pathlib import Path

import pytest

from tokstress._check import registry
from tokstress._check.run import unfold
from tokstress._check.targets import recipe_for
from tokstress._data.settings import Settings
from tokstress._runner.server import Server

SUBJECTS = Path(__file__).parent / "subjects"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def subject():
    """The target for a factory in `tests/subjects`, given as `file:name`."""
    return lambda name: f"{SUBJECTS}/{name.replace(':', '.py:')}"


@pytest.fixture
def run(server):
    """`check`, on one server for all tests: starting it is most of a small check's time."""

    def run(target, *scenarios, strategy="none", **settings):
        *_, report = unfold(
            server, recipe_for(target, strategy), registry.select(scenarios), Settings(**settings)
        )
        return report

    return run


@pytest.fixture
def command():
    def command(*arguments, **options):
        line = [sys.executable, "-m", "tokstress", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=300, check=False, **options)

    return command


@pytest.fixture(scope="session")
def pretrained():
    """A tokenizer from the hub, or a skip where the hub cannot be reached."""

    def pretrained(name):
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(name)
        except OSError as error:
            pytest.skip(f"cannot download {name}: {str(error).splitlines()[0]}")

    return pretrained
