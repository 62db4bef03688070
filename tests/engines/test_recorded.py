"""Our schedulers can make the very calls that the real engines made.

`tests/engines/real` records those anew at each run, as `real.jsonl`. The files here are copies.
"""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch
pytest.importorskip("torch")

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["vllm-preemption", "vllm-drafts", "sglang-overlap"])
def test_the_stand_in_makes_the_recorded_calls(name):
    recording = runpy.run_path(str(HERE / "real/recording.py"))
    real = recording["read"](HERE / f"recorded/{name}.jsonl")
    recording[f"replay_in_{name.partition('-')[0]}s_stand_in"](real)
    assert len(real) > 10
    assert recording["read"]() == real
