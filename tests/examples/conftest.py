"""Runs the commands of an example's README, in a copy of its folder."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
_PROGRAMS = {"python": [sys.executable], "tokstress": [sys.executable, "-m", "tokstress"]}


@pytest.fixture
def follow(tmp_path):
    """What each command printed. One exits 0, unless its comment says `exits N`."""

    def follow(name):
        leftovers = shutil.ignore_patterns(".*", "__pycache__")
        folder = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=leftovers)
        # What an example installs goes here, and never into the environment that runs the tests.
        site = tmp_path / "site"
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        blocks = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
        printed = []
        for line in "".join(blocks).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if "pip" in arguments:
                if not find_spec("pip"):
                    pytest.skip("this environment has no pip")
                offline = ["--no-index", "--no-build-isolation"] * bool(find_spec("hatchling"))
                arguments += ["--target", str(site), *offline]
            done = subprocess.run(
                [*_PROGRAMS[program], *arguments], cwd=folder, env={**os.environ, "PYTHONPATH": path},
                capture_output=True, text=True, timeout=600, check=False,
            )  # fmt: skip
            promised = re.search(r"#.*\bexits (\d)", line)
            assert done.returncode == int(promised[1] if promised else 0), line + done.stdout + done.stderr
            printed.append(done.stdout)
        return printed

    return follow
