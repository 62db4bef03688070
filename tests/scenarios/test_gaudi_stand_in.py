"""`--device hpu`, on a stand-in for the bridge. It shows who holds the card and when, and no more."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch
pytest.importorskip("torch")

SUBJECT = """
{first}
import torch

class Bias:
    def __init__(self):
        self.bias = torch.ones(1).to("hpu")

    def __call__(self, input_ids, scores):
        return scores + self.bias

def stays_on_the_host():
    return lambda input_ids, scores: scores + 1
"""
BRIDGE = "import habana_frameworks.torch.core"
CHOOSES_EAGER = "import os; os.environ['PT_HPU_LAZY_MODE'] = '0'"


@pytest.fixture
def on_the_card(command, tmp_path):
    def on_the_card(factory, *scenarios, first="", **variables):
        (tmp_path / "mine.py").write_text(SUBJECT.format(first=first))
        (card := tmp_path / "card").touch()
        path = [str(Path(__file__).parents[1] / "subjects/gaudi"), os.environ.get("PYTHONPATH", ".")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "STAND_IN_CARD": str(card)}
        chosen = [word for each in scenarios for word in ("--scenario", each)]
        line = ["check", f"mine.py:{factory}", "--device", "hpu", "--json", "report.json", *chosen]
        done = command(*line, "--transport", "pickle:5", env=environment | variables)
        runtime = json.loads(Path("report.json").read_text())["environment"].get("device_runtime")
        return done, runtime, set(card.read_text().splitlines())

    return on_the_card


@pytest.mark.parametrize("factory", ["Bias", "stays_on_the_host"])
def test_one_process_holds_the_card_at_a_time_and_none_takes_it_in_a_traced_call(on_the_card, factory):
    scenarios = ["logits.race", "offload.tokens", *["pickle.protocols"] * (factory == "Bias")]
    done, runtime, openings = on_the_card(factory, *scenarios)
    assert (done.returncode, openings) == (0, {"lazy"}), done.stdout + done.stderr
    assert runtime == "lazy mode, PT_HPU_LAZY_MODE unset"


@pytest.mark.parametrize(
    ("first", "variables", "mode"),
    [
        (BRIDGE, {"PT_HPU_LAZY_MODE": "0"}, "eager"),
        (CHOOSES_EAGER, {}, "eager"),
        (f"{BRIDGE}; {CHOOSES_EAGER}", {}, "lazy"),
    ],
    ids=["by the shell", "by the module", "too late"],
)
@pytest.mark.full(but=1)
def test_the_report_names_the_mode_that_ran(on_the_card, first, variables, mode):
    done, runtime, openings = on_the_card("Bias", "logits.width", first=first, **variables)
    assert (runtime.partition(" mode")[0], openings) == (mode, {mode}), done.stdout + done.stderr


@pytest.mark.parametrize("first", ["", BRIDGE])
def test_a_bridge_that_refuses_lazy_mode_is_answered_with_the_setting(on_the_card, first):
    done, *_ = on_the_card("Bias", "logits.dtype", first=first, STAND_IN_STOCK_TORCH="1")
    assert done.returncode == 2
    assert "set PT_HPU_LAZY_MODE=0" in done.stderr
