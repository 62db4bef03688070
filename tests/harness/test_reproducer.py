"""`replay --script`: the file needs no tokstress, exits 1 on the fault, and 0 on its cure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

APP = """
import threading
from tokenizers import Tokenizer, models, pre_tokenizers

CURED = False


class Words:
    def __init__(self):
        self._backend = Tokenizer(models.WordLevel({"?": 0, "the": 1, "rain": 2}, "?"))
        self._backend.pre_tokenizer = pre_tokenizers.Whitespace()

    def encode(self, text):
        return self._backend.encode(text).ids


class Races(Words):
    def __init__(self):
        super().__init__()
        self._lock = threading.Lock()

    def encode(self, text):
        with self._lock if CURED else threading.Lock():
            self._text = text
            return super().encode(self._text)


class Remembers(Words):
    _limit = None

    def encode(self, text, limit: int | None = None):
        self._limit = limit if CURED else limit or self._limit
        return super().encode(text)[: self._limit]


class HoldsALock(Words):
    def __init__(self):
        super().__init__()
        self._lock = None if CURED else threading.Lock()


class Forgets(Words):
    first = 0

    def __getstate__(self):
        return vars(self) if CURED else {"_backend": self._backend}

    def encode(self, text):
        return [self.first, *super().encode(text)]


def forgets():
    (made := Forgets()).first = 2
    return made


class BuildsTwice(Words):
    _is_built = False

    def encode(self, text):
        if not self._is_built:
            self._prefix = [7] if CURED else []
            self._prefix[:] = [7]
            self._is_built = True
        return self._prefix + super().encode(text)


class Streams(Words):
    def stream(self, ids):
        own = Words() if CURED else self
        own.left = list(ids)
        while own.left:
            yield own.left.pop()
"""


def without_tokstress(script):
    Path("blocked").mkdir(exist_ok=True)
    Path("blocked/tokstress.py").write_text("raise ImportError('no tokstress here')")
    environment = {**os.environ, "PYTHONPATH": os.path.abspath("blocked"), "PYTHONDONTWRITEBYTECODE": "1"}
    line = [sys.executable, script]
    return subprocess.run(line, capture_output=True, text=True, env=environment, check=False)


@pytest.mark.parametrize(
    ("factory", "scenario"),
    [
        ("Races", "race.discovered"),
        ("BuildsTwice", "race.first-writes"),
        ("Streams", "race.streams"),
        ("Remembers", "stress.sequence"),
        ("HoldsALock", "pickle.protocols"),
        ("forgets", "pickle.cloudpickle"),
        ("forgets", "pickle.deepcopy"),
    ],
)
@pytest.mark.full(but=2)
def test_a_script_fails_until_the_subject_is_cured(run, command, factory, scenario):
    Path("my-app.py").write_text(APP)
    [finding] = run(f"my-app.py:{factory}", scenario, json="r.json").findings
    done = command("replay", "r.json", finding.id, "--script", "out/repro.py")
    assert (done.returncode, "It was run" in done.stdout) == (1, True), done.stdout + done.stderr
    assert len(Path("out/repro.py").read_text().splitlines()) < 190
    shown = without_tokstress("out/repro.py")
    assert (shown.returncode, shown.stdout[:6]) == (1, "FAULT:"), shown.stderr
    Path("my-app.py").write_text("\n\n" + APP.replace("CURED = False", "CURED = True"))
    cured = without_tokstress("out/repro.py")
    assert cured.returncode == 0, cured.stdout + cured.stderr
    Path("my-app.py").unlink()
    assert without_tokstress("out/repro.py").returncode == 2


@pytest.mark.full
def test_a_built_in_tokenizer_is_written_out_and_a_strategy_cures_it(run, command):
    run("builtin:bpe", "race.truncation", json="r.json")
    assert command("replay", "r.json", "--script", "repro.py").returncode == 1
    assert without_tokstress("repro.py").returncode == 1
    assert command("replay", "r.json", "--script", "repro.py", "--strategy", "queue").returncode == 0
    assert subprocess.run([sys.executable, "repro.py"], check=False).returncode == 0


@pytest.mark.torch
def test_a_logits_processors_race_has_a_script(run, command):
    pytest.importorskip("torch")
    run("tokstress_scenarios.controls.logits:SharesItsMaskBuffer", "logits.race", json="r.json")
    assert "It was run, and exits 1" in command("replay", "r.json", "--script", "repro.py").stdout


def test_what_has_no_script_is_refused_and_no_other_file_is_overwritten(run, command):
    run("tokstress_scenarios.controls.pools:copies_when_empty", "memory.burst", json="r.json")
    done = command("replay", "r.json", "--script", "repro.py")
    assert (done.returncode, "no script can be written" in done.stderr) == (2, True)
    Path("app.py").write_text("mine")
    for name in ("app.py", "r.json"):
        before = Path(name).read_text()
        assert command("replay", "r.json", "--script", name).returncode == 2
        assert Path(name).read_text() == before
