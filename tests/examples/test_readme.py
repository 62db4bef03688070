"""Every command and snippet of the README, as it stands there."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tokstress.scenarios import builtin_tokenizer

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
FIRST_RUN, TESTS, *COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL)).splitlines()
POOL, FAST, OFFLOAD = re.findall(r"```python\n(.*?)```", README, re.DOTALL)

# The table only narrows the work, so that each command takes seconds.
PROJECT = {
    "pyproject.toml": '[tool.tokstress]\nscenarios = ["race.truncation", "logits.batch", "race.streams", '
    '"engine.rules", "parity.histories", "requests.repeat"]\n',
    "my_requests.py": "def request_stream(service, ids):\n    yield from service.stream(ids)\n",
    "myapp/__init__.py": "",
    "myapp/search.py": "from tokstress_scenarios.controls.services "
    "import KeepsRequestsApart as make_service\n",
    "myapp/bans.py": "from tokstress_scenarios.controls.engines import Vllm as Bans\n",
    "myapp/serving.py": "from tokstress_scenarios.controls.wrappers import pooled_by_us as make_tokenizer\n",
    "myapp/fast.py": "from transformers import AutoTokenizer\n"
    "from tokstress.wrappers import make_thread_safe\n"
    "def make(): return make_thread_safe(AutoTokenizer.from_pretrained('openai-community/gpt2'), 'fast')\n",
    "myapp/guided.py": "from tokstress_scenarios.controls.logits import guided as make_processor\n",
}


@pytest.fixture
def in_a_project(tmp_path):
    """Runs a line in a small repository that has what the README's placeholders name."""
    (tmp_path / "myapp").mkdir()
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTEST_"))
    }
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in ("init -q", "add .", "commit -qm start", "update-ref refs/remotes/origin/main HEAD"):
        subprocess.run([*git, *step.split()], env=environment, check=True)

    def run(line):
        program, *arguments = shlex.split(line, comments=True)
        line = [sys.executable, "-m", Path(program).name, *arguments]
        return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=900, check=False)

    return run


def test_the_first_run_finds_the_race_after_the_set_up_that_ci_makes(in_a_project):
    set_up, _, command = FIRST_RUN.rpartition(" && ")
    assert TESTS.startswith(f"{set_up} && ")
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] == TESTS
    done = in_a_project(command.replace(".venv/bin/python ", f"{sys.executable} {ROOT}/"))
    assert (done.returncode, done.stdout) == (1, "40 documents\n"), done.stderr
    assert "backend.truncation of the tokenizer from batch_job.py" in done.stderr
    assert len(done.stderr.splitlines()) <= 90


def test_the_finding_that_it_shows_is_the_reference_reports():
    [shown] = re.findall(r"```\n(FAIL .*?)```", README, re.DOTALL)
    line = [sys.executable, "-m", "tokstress", "report", ROOT / "reports/gpt2.json"]
    drawn = subprocess.run(line, capture_output=True, text=True, check=False).stdout
    assert shown in re.sub(r"replay .*/reports/", "replay reports/", drawn)


def _needs_torch(line):
    return "guided" in line or "--engine" in line


def _case(line):
    marks = [pytest.mark.hub] * ("gpt2" in line) + [pytest.mark.torch] * _needs_torch(line)
    marks += [pytest.mark.full] * (" compare " in line or " gate " in line)  # they time every workload
    return pytest.param(line, marks=marks, id="-".join(shlex.split(line, comments=True)[1:4]))


@pytest.mark.parametrize("line", [_case(each) for each in COMMANDS])
@pytest.mark.full(but=3)
def test_a_command_does_what_the_readme_says(line, in_a_project, pretrained):
    if "gpt2" in line:
        pretrained("openai-community/gpt2")
    if _needs_torch(line):
        pytest.importorskip("torch")
        pytest.importorskip("llguidance")
    done = in_a_project(line)
    assert done.returncode == ("# finds" in line), done.stdout + done.stderr
    assert re.search(r"FAILED, 1 cause|PASSED|NOTHING FAILED|Recommended: (?!none)|1 passed", done.stdout)
    assert "--html" not in line or Path("report.html").exists()


@pytest.mark.parametrize("snippet", [POOL, POOL.splitlines()[0] + "\n" + FAST], ids=["queue", "fast"])
def test_the_pools_snippet_gives_a_drop_in(snippet):
    exec(snippet, names := {"tok": (plain := builtin_tokenizer())})
    assert names["tok"] is not plain
    assert names["tok"].encode("the rain") == plain.encode("the rain")


@pytest.mark.torch
def test_the_offloads_snippet_generates_under_its_schema():
    torch = pytest.importorskip("torch")
    pytest.importorskip("llguidance")
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    tok = builtin_tokenizer()
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tok), n_embd=16, n_layer=1, n_head=1)).eval()
    inputs = {"input_ids": torch.tensor([[1]]), "max_new_tokens": 12, "eos_token_id": tok.eos_token_id}
    names = {"tok": tok, "model": model, "inputs": inputs, "schema": {"type": "boolean"}}
    *imports, last = OFFLOAD.splitlines()
    exec("\n".join(imports), names)
    assert tok.decode(eval(last, names)[0, 1:], skip_special_tokens=True) in ("true", "false")
