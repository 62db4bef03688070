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


@pytest.mark.parametrize(("target_tip", "baseline"), [("tip", "tip"), ("", "base")], ids=["merged", "plain"])
def test_gitlabs_baseline_is_what_the_pipeline_was_built_on(target_tip, baseline):
    [script] = yaml.safe_load((EXAMPLES / "gitlab.yml").read_text())["tokstress"]["script"]
    variables = {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target_tip, "CI_MERGE_REQUEST_DIFF_BASE_SHA": "base"}
    line = subprocess.check_output(["/bin/sh", "-c", f"echo {script}"], env=variables, text=True)
    assert _parser().parse_args(shlex.split(line)[1:]).baseline_rev == baseline


def test_the_github_examples_actions_run_on_node_24():
    first_on_24 = {"actions/checkout": 5, "actions/setup-python": 6, "actions/upload-artifact": 6}
    steps = yaml.safe_load((EXAMPLES / "github.yml").read_text())["jobs"]["gate"]["steps"]
    used = dict(step["uses"].split("@v") for step in steps if "uses" in step)
    assert [name for name, version in used.items() if int(version) < first_on_24[name]] == []
