"""A seeded sample of `benchmarks/pool_machine.py`."""

import sys
from pathlib import Path
from types import ModuleType

import pytest


@pytest.fixture
def machine(monkeypatch):
    module = ModuleType("pool_machine")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # for pickle
    path = Path(__file__).parents[2] / "benchmarks/pool_machine.py"
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module


@pytest.mark.parametrize(
    "name", ["bpe", "wordpiece", "unigram", "translator", "service", "wrapper", "subclass"]
)
def test_random_changes_and_calls_agree_with_a_raw_twin(machine, name):
    assert len(machine.run(name, 150, seed=name)) >= 8


def test_the_state_machine_notices_a_lost_change(machine, monkeypatch):
    monkeypatch.setattr("tokstress.wrappers._pool.Pool.expose", lambda pool: pool.backend)
    with pytest.raises((AssertionError, ExceptionGroup)):
        machine.run("wordpiece", 1000, seed=0)
