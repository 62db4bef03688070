import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tokstress._core.settings import Settings
from tokstress._processes.server import Server
from tokstress._run.loop import unfold
from tokstress._run.scenarios import discovery
from tokstress._run.targets import recipe_for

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
            server, recipe_for(target, strategy), discovery.select(scenarios), Settings(**settings)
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


@pytest.fixture
def at_each_line():
    """Runs `work(state)` once for each of its lines in these files, with `intruder(state)` let in there.

    Each time has a new `setup()`, which is yielded afterwards. An intruder that meets a lock goes late.
    """

    def at_each_line(setup, work, intruder, files):
        for line in itertools.count():
            state, lines, intruding = setup(), itertools.count(), []

            def hook(frame, event, _, line=line, state=state, lines=lines, intruding=intruding):
                if not frame.f_code.co_filename.endswith(files):
                    return None
                if event == "line" and next(lines) == line:
                    intruding.append(thread.submit(intruder, state))
                    wait(intruding, 0.05)
                return hook

            with ThreadPoolExecutor(1) as thread:
                previous = sys.gettrace()
                sys.settrace(hook)
                try:
                    work(state)
                finally:
                    sys.settrace(previous)
            if not intruding:
                assert line > 1
                return
            intruding[0].result()
            yield state

    return at_each_line
