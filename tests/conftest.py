import itertools
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from pathlib import Path

import pytest

from tokstress._core.settings import Settings
from tokstress._processes.server import Server
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.targets import recipe_for

SUBJECTS = Path(__file__).parent / "subjects"
# What no install can mend: a device, or another version of Python or of a library.
_CANNOT_BE_FETCHED = re.compile(r"CUDA|HPU|machine has|earlier, |there$|this version of|only Linux")


def pytest_configure():
    """The tests start hundreds of interpreters, which must not each compile the package again."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_modifyitems(config, items):
    """Tests marked `full` run only when `-m` names that marker; with `but=N`, all but their first N cases."""
    if "full" in config.option.markexpr:
        return
    kept, left_out, cases = [], [], Counter()
    for item in items:
        cases[test := item.nodeid.partition("[")[0]] += 1
        is_slow = any(cases[test] > mark.kwargs.get("but", 0) for mark in item.iter_markers("full"))
        (left_out if is_slow else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _without_a_silent_skip((yield), needs_torch=bool(item.get_closest_marker("torch")))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return _without_a_silent_skip(report, needs_torch="torch" in str(report.longrepr))


def _without_a_silent_skip(report, *, needs_torch):
    """The scripts in `.ci` install all that the tests need, so there a missing tool or model is a failure."""
    if report.skipped and os.environ.get("TOKSTRESS_FAIL_ON_SKIP") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        runs_in_the_other_environment = needs_torch and not find_spec("torch")
        if not runs_in_the_other_environment and not _CANNOT_BE_FETCHED.search(reason):
            report.outcome, report.longrepr = "failed", f"CI may not skip this. {reason}"
    return report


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
        *_, report = run_check(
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
