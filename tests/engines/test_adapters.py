"""`for_engine`, under each engine's scheduler."""

import importlib
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

import tokstress

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

from tokstress.offload import for_engine  # noqa: E402

APP = """
import functools
from tokstress.offload import BadWords, Guided, for_engine
from tokstress.scenarios import builtin_tokenizer

tokenizer = functools.cache(builtin_tokenizer)


class Forces:
    def __init__(self):
        self.seen = []

    def __call__(self, prompt_ids, token_ids, logits):
        self.seen += token_ids[-1:]
        logits[(sum(self.seen) + prompt_ids[0]) % 100] = 3.0
        return logits


def processors(params):
    if "regex" in params:
        return Guided.regex(tokenizer(), params["regex"])
    return [BadWords(tokenizer(), params["words"]), Forces()] if "words" in params else None


Mine = for_engine("{engine}", processors)
"""


@pytest.mark.parametrize("engine", ["vllm", "vllm-v1", "sglang", "trtllm"])
def test_ours_and_a_stateful_processor_pass_through_each_adapter(engine):
    pytest.importorskip("llguidance")
    Path("app.py").write_text(APP.format(engine=engine))
    params = [
        {"regex": "([a-z]{2,5} )+"},
        {"words": ["the rain"]},
        {"another": "processor's"},
        {"regex": "(a"},
    ]
    scenarios = ["engine.rules", "engine.requests", "engine.failure", "engine.worker"]
    report = tokstress.check("app.py:Mine", params=params, scenarios=scenarios)
    assert report.passed, tokstress.render(report)


def bans(params):
    token = int(params["ban"])
    return lambda token_ids, logits: logits.index_fill(0, torch.tensor(token), -torch.inf)


def test_bad_parameters_fail_their_own_request_and_the_class_pickles():
    with pytest.raises(ValueError, match="KeyError: 'ban'"):
        for_engine("vllm", bans).validate_params(SimpleNamespace(extra_args={"bam": 1}))
    assert pickle.loads(pickle.dumps(cls := for_engine("vllm", int))) is cls
    with pytest.raises(ValueError, match="unknown engine"):
        for_engine("vlm", bans)


def test_a_request_that_may_have_been_forgotten_is_refused_and_not_served_wrongly(caplog):
    processor, logits = for_engine("trtllm", bans)(ban=1), torch.zeros(1, 1, 4)
    for request in range(5000):
        processor(request, logits, [[2, 3]], None, None)
    assert logits.flatten().tolist() == [0, -torch.inf, 0, 0]
    processor(0, logits, [[2, 3, 0]], None, None)
    assert (logits.isfinite().sum(), "its own object" in caplog.text) == (1, True)


def test_a_subclass_pickles_as_itself(monkeypatch):
    Path("mine.py").write_text(
        "from tokstress.offload import for_engine\nclass Mine(for_engine('sglang', int)): ..."
    )
    monkeypatch.syspath_prepend(Path.cwd())
    cls = importlib.import_module("mine").Mine
    assert pickle.loads(pickle.dumps(cls)) is cls
