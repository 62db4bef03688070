import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tokstress._cli import _parser

EXAMPLES = Path(__file__).parents[2] / "examples/ci"


def test_the_github_example_passes_actionlint():
    program = os.environ.get("ACTIONLINT") or shutil.which("actionlint")
    if not program:
        pytest.skip("actionlint is not on the PATH")
    done = subprocess.run([program, EXAMPLES / "github.yml"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_examples_run_commands_that_exist_and_keep_the_files_that_those_write():
    github, gitlab = (yaml.safe_load((EXAMPLES / name).read_text()) for name in ("github.yml", "gitlab.yml"))
    lines = [step["run"] for step in github["jobs"]["gate"]["steps"] if step.get("name") == "Gate"]
    first, second = (
        _parser().parse_args(shlex.split(line)[1:]) for line in [*lines, *gitlab["tokstress"]["script"]]
    )
    assert any(f"cat {first.markdown} " in step.get("run", "") for step in github["jobs"]["gate"]["steps"])
    artifacts = gitlab["tokstress"]["artifacts"]
    assert (artifacts["reports"]["junit"], artifacts["paths"]) == (second.junit, [second.html, second.json])
