"""A finding can be acted on: its cure runs as pasted, and a cured program passes."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[1] / "subjects/programs.py"
PROTECT = [sys.executable, "-m", "tokstress", "protect", "--"]
RACE = "beside(lambda: cut({0}), lambda: whole({0}))\n"
INSTALLED = {
    "shop/__main__.py": "import threading\nfrom shop.api import Shop\nshop = Shop()\n"
    "for n in (4, 8): threading.Thread(target=shop.serve, args=[n]).start()\n",
    "shop/api.py": "import time\nfrom sentence_transformers.layers import call, load\n"
    "class Shop:\n"
    "    def __init__(self): self.model = load()\n"
    "    def serve(self, n):\n"
    "        for _ in range(25): call(self.model, n, 40), time.sleep(0.01)\n",
}
"""An application that is all in site-packages, and reaches its tokenizer through many frames of a library."""
LAYERS = (
    "import tokenizers, transformers\n"
    "model = tokenizers.models.BPE({'r': 0}, [])\n"
    "def load(): return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(model))\n"
    "def call(tok, n, depth):\n"
    "    return call(tok, n, depth - 1) if depth else tok('rain ' * 20, truncation=True, max_length=n)\n"
)


def test_every_package_that_a_cure_names_is_there_after_a_plain_import():
    names = ["wrappers.make_thread_safe", "wrappers.lease", "wrappers.protect", "wrappers.AsyncTokenizer"]
    names += ["offload.CpuOffload", "offload.for_engine"] * bool(find_spec("torch"))
    script = f"import tokstress; print(all(map(callable, [{', '.join(f'tokstress.{e}' for e in names)}])))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"


def test_the_cure_for_the_users_own_variable_runs_as_pasted(watch, app):
    made = "from programs import *\nmine = builtin_tokenizer(\n    name='bpe',\n)\n"
    [finding] = watch(python=app(made + RACE.format("mine"))).races["findings"]
    assert "mine = tokstress.wrappers.make_thread_safe(mine)   # straight after app.py:5" in finding["cure"]
    cured = watch(python=app(f"{made}{finding['cure']}\n{RACE.format('mine')}"))
    assert (cured.status, "guarded by tokstress" in cured.told) == (0, True), cured.told


def test_a_variable_that_only_holds_the_tokenizer_gets_protect_which_runs_as_pasted(watch, app):
    made = "from programs import *\nparts = dict(\n    tok=builtin_tokenizer(),\n)\n"
    race = RACE.format("parts['tok']")
    [finding] = watch(python=app(made + race)).races["findings"]
    assert finding["cure"].startswith("tokstress.wrappers.protect()")
    cured = watch(python=app(f"{made}{finding['cure']}\n{race}"))
    assert (cured.status, "on 2 threads and guarded by tokstress" in cured.told) == (0, True), cured.told


def test_the_cure_for_a_setting_runs_as_pasted(watch, app):
    made = "import bare_programs\nfrom tokenizers import Tokenizer\n"
    made += "mine = Tokenizer.from_str(bare_programs.new().to_str())\n"
    race = (
        "from programs import beside\nbeside(*(lambda n=n: bare_programs.encode(mine, n) for n in (4, 8)))\n"
    )
    [finding] = watch(python=app(made + race)).races["findings"]
    cure = finding["cure"].replace("...", "print(len(bare_programs.encode(own, 4)))")
    cured = watch(python=app(made + cure))
    assert (cured.status, cured.printed) == (0, "4\n"), cured.told


def test_with_no_line_of_the_users_the_application_is_named_and_protect_cures_it(watch, monkeypatch):
    for name, text in {**INSTALLED, "sentence_transformers/layers.py": LAYERS}.items():
        path = Path("site-packages", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.with_name("__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").absolute()))
    done = watch(python=["-m", "shop"])
    [finding] = done.races["findings"]
    assert finding["where"] == ["shop/api.py:6", "shop/api.py:4"]
    assert finding["stacks"][0] == ["sentence_transformers/layers.py:5 in call", "shop/api.py:6 in serve"]
    assert "put `tokstress protect --` before its command" in finding["cure"]
    cured = watch(line=[*PROTECT, sys.executable, "-m", "shop"])
    assert (cured.status, "guarded by tokstress" in cured.told) == (0, True), cured.told


def test_protect_works_from_outside_the_watch_too():
    watched = [sys.executable, "-m", "tokstress", "watch", "--", sys.executable, PROGRAMS, "shared"]
    done = subprocess.run([*PROTECT, *watched], capture_output=True, text=True)
    assert (done.returncode, "guarded by tokstress" in done.stderr) == (0, True), done.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "program",
    ["shallow_copies", "loop_beside_executor", "paced_pool", "special_tokens", "adds_tokens", "decodes_too"],
)
def test_a_protected_program_passes(watch, program):
    done = watch(line=[*PROTECT, sys.executable, PROGRAMS, program])
    assert done.status == 0, done.told


@pytest.mark.parametrize(
    "program", ["sets_and_calls_at_once beside", pytest.param("sets_and_awaits", marks=pytest.mark.full)]
)
def test_what_protect_cannot_cure_is_still_a_fault(watch, program):
    done = watch(line=[*PROTECT, sys.executable, PROGRAMS, *program.split()])
    [finding] = done.races["findings"]
    assert finding["cause"].startswith("tokenizer.truncation_side"), done.told
    assert "protect() cannot cure this" in finding["cure"]


@pytest.mark.full
def test_under_protect_a_setting_for_each_request_earns_no_pass_even_if_none_overlap(watch):
    done = watch(line=[*PROTECT, sys.executable, PROGRAMS, "sets_and_calls_at_once", "in_turn"])
    assert (done.status, "tokenizer.truncation_side" in done.told) == (3, True), done.told
