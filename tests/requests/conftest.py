import textwrap
from pathlib import Path

import pytest

from tokstress._core.settings import Settings
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.targets import recipe_for


@pytest.fixture
def file():
    """Writes a file of requests, and gives its name."""

    def file(source, name="my_requests.py"):
        Path(name).write_text(textwrap.dedent(source))
        return name

    return file


@pytest.fixture
def check(server):
    def check(target, requests, *scenarios, strategy="none", **settings):
        recipe = recipe_for(target, strategy, requests=requests)
        *_, report = run_check(
            server, recipe, discovery.select(scenarios or ["requests.*"]), Settings(**settings)
        )
        return report

    return check


@pytest.fixture
def requested(subject):
    """The file of `tests/subjects/requested.py`, which has `request_count`."""
    return subject("requested:x").removesuffix(":x")
