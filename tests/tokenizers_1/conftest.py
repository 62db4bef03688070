"""Environments with tokenizers 1.0, which cannot be installed beside the transformers that runs the tests.

They link to the folder `$TOKENIZERS_1`. To fill it, as `.ci/install` does:

    pip install --no-deps --target "$TOKENIZERS_1" tokenizers==1.0.1
"""

import contextlib
import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tokstress._core.settings import Settings
from tokstress._processes.server import Server
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.targets import recipe_for
from tokstress.scenarios import builtin_tokenizer

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Makes one that has tokenizers 1.0, and those of our packages that `keep` accepts. Gives its Python."""
    if "TOKENIZERS_1" not in os.environ:
        pytest.skip("needs tokenizers 1.0 in the folder $TOKENIZERS_1")

    def environment(keep):
        venv.create(folder := tmp_path_factory.mktemp("environment"), symlinks=True)
        [packages] = folder.glob("lib/*/site-packages")
        ours = [each for each in Path(sysconfig.get_path("purelib")).iterdir() if keep(each.name)]
        ours = [each for each in ours if not each.name.startswith(("tokenizers", "__pycache__"))]
        for each in (*ours, *Path(os.environ["TOKENIZERS_1"]).absolute().glob("tokenizers*")):
            (packages / each.name).symlink_to(each)
        return str(folder / "bin/python")

    return environment


@pytest.fixture(scope="session")
def new_python(environment):
    """It has tokenizers 1.0 and nothing else."""
    return environment(lambda name: False)


@pytest.fixture(scope="session")
def with_broken_transformers(environment):
    """It had tokstress and transformers, and then got tokenizers 1.0."""
    return environment(lambda name: True)


@pytest.fixture(scope="session")
def without_transformers(environment):
    """The same, after `pip uninstall transformers`."""
    return environment(lambda name: not name.startswith("transformers"))


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder with a team's old and new code, its `tokenizer.json`, and a saved `unigram` tokenizer."""
    folder = tmp_path_factory.mktemp("project")
    for name in ("old_app.py", "new_app.py", "threaded.py"):
        shutil.copy(HERE / name, folder)
    builtin_tokenizer("bpe").backend_tokenizer.save(str(folder / "tokenizer.json"))
    builtin_tokenizer("unigram").save_pretrained(folder / "unigram")
    return folder


@pytest.fixture(autouse=True)
def _in_the_project(_in_a_scratch_folder, project, monkeypatch):
    monkeypatch.chdir(project)


@pytest.fixture(scope="session")
def check(project, new_python):
    """Checks a subject under `new_python`, unless `python` says otherwise. All share one pair of servers."""

    def check(target, *scenarios, **options):
        recipe = recipe_for(target, **{"python": new_python, **options})
        *_, report = run_check(server, recipe, discovery.select(scenarios), Settings())
        return report

    with contextlib.chdir(project):
        server = Server()
    with server:
        yield check


@pytest.fixture
def under():
    """Runs a Python with these arguments."""

    def under(python, *arguments):
        return subprocess.run([python, *arguments], capture_output=True, text=True, timeout=300, check=False)

    return under
