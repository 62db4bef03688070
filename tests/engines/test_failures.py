"""In `for_engine`, a failure ends its own request and no other."""

import logging
import sys
from types import SimpleNamespace

import pytest

from tokstress._kinds.engines.history import ENGINES, Client, Setup
from tokstress._kinds.engines.schedulers.scheduler import Live
from tokstress._kinds.engines.served import SCHEDULERS

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

from tokstress.offload import Guided, _failures, for_engine  # noqa: E402
from tokstress.scenarios import builtin_tokenizer  # noqa: E402

WIDTH, BANNED = 16, 3


class Panic(BaseException):
    """As a Rust extension raises."""


def processors(params):
    def process(token_ids, logits):
        if len(token_ids) == params.get("at") or params.get("after") in token_ids[-1:]:
            return HOW[params.get("how", "raises")](logits)
        return logits.index_fill(0, torch.tensor(BANNED), -torch.inf)

    return process


def raising(error):
    def how(logits):
        logits.fill_(-torch.inf)
        raise error("told to fail")

    return how


HOW = {
    "raises": raising(KeyError),
    "panics": raising(Panic),
    "bans all": lambda logits: logits - torch.inf,
    "gives NaN": lambda logits: logits * torch.nan,
    "gives another shape": lambda logits: logits[:2],
}


@pytest.fixture(autouse=True)
def _with_no_earlier_failure():
    _failures._ended.clear()


@pytest.fixture
def aborts(monkeypatch):
    """A stand-in for the one class of SGLang's that the adapter makes."""
    module = SimpleNamespace(FINISH_ABORT=lambda message, status, kind: (int(status), message))
    monkeypatch.setitem(sys.modules, "sglang.srt.managers.schedule_batch", module)


class Batch:
    def __init__(self, engine, *params, factory=processors, width=WIDTH):
        self.scheduler, self.width = SCHEDULERS[engine](for_engine(engine, factory), Setup(width)), width
        self.lives = [Live(n, Client(each, (1, 2)), [[]]) for n, each in enumerate(params)]
        for live in self.lives:
            self.scheduler.add(live)

    def allowed(self):
        """By each row of a step."""
        batch = self.scheduler.schedule(self.lives, notify=False)
        rows = sum(len(each.sequences()) for each in batch)
        logits = self.scheduler.apply(batch, torch.zeros(rows, self.width))
        return [row.isfinite().nonzero().flatten().tolist() for row in logits]

    def step(self):
        for live, tokens in zip(self.lives, allowed := self.allowed(), strict=True):
            live.outputs[0].append(tokens[0])
        return allowed


USUAL = [each for each in range(WIDTH) if each != BANNED]


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_request_that_fails_half_way_gets_one_token_from_then_on_and_is_logged_once(engine, how, caplog):
    batch = Batch(engine, f'{{"at": 1, "how": "{how}"}}', '{"at": 99}')
    bad, good = zip(*(batch.step() for _ in range(4)), strict=True)
    assert list(good) == [USUAL] * 4
    assert [len(each) for each in bad] == [len(USUAL), 1, 1, 1]
    assert [(each.name, each.levelno) for each in caplog.records] == [("tokstress", logging.ERROR)]


@pytest.mark.parametrize("engine", ["vllm", "vllm-v1"])
def test_in_vllm_the_filler_is_no_stop_token_and_a_preemption_does_not_revive_the_request(engine):
    failing = [True]

    def factory(params):
        return lambda ids, logits: 1 / 0 if failing and failing.pop() else logits

    batch = Batch(engine, f'{{"stop_token_ids": [{WIDTH - 1}]}}', factory=factory)
    assert batch.step() == [[WIDTH - 2]]
    batch.scheduler.remove(*batch.lives)
    batch.scheduler.add(*batch.lives)
    assert batch.step() == [[WIDTH - 2]]


@pytest.mark.parametrize("engine", ["vllm", "vllm-v1"])
def test_a_factory_that_fails_only_in_vllms_worker_fails_that_request(engine, caplog):
    made = []

    def factory(params):
        made.append(params)
        return processors(params) if len(made) == 1 else 1 / 0

    assert len(Batch(engine, '{"at": 99}', factory=factory).step()[0]) == 1
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.usefixtures("aborts")
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_failure_after_a_draft_counts_only_if_the_draft_is_accepted(engine, is_accepted, caplog):
    batch = Batch(engine, '{"after": 7}')
    [live] = batch.lives
    live.drafts = [7, 8]
    first, second, third = batch.allowed()
    assert (first, len(second), third, caplog.text) == (USUAL, 1, second, "")
    live.drafts, live.outputs = [], [[7, *second] if is_accepted else [6]]
    assert batch.allowed() == [second if is_accepted else USUAL]
    assert ("told to fail" in caplog.text) == is_accepted


@pytest.mark.usefixtures("aborts")
def test_in_sglang_a_malformed_schema_aborts_its_own_request_with_the_cause():
    pytest.importorskip("llguidance")
    tok = builtin_tokenizer()
    params = ['{"schema": "{nope"}', '{"schema": "{\\"const\\": 1}"}']
    batch = Batch("sglang", *params, factory=lambda p: Guided.json_schema(tok, p["schema"]), width=len(tok))
    assert tok.convert_ids_to_tokens(batch.step()[1]) == ["1"]
    (status, message), good = (each.to_finish for each in batch.scheduler._requests.values())
    assert (status, "ValueError" in message, good) == (400, True, None)


def test_in_tensorrt_llm_ids_that_lag_end_the_request_with_the_setting_to_change(caplog):
    batch = Batch("trtllm", '{"at": 99}')
    batch.lives[0].unstored = 1
    assert [batch.step() for _ in range(3)] == [[USUAL], [[1]], [[1]]]
    assert "disable_overlap_scheduler=True" in caplog.text


def test_in_tensorrt_llm_every_beam_of_a_failed_request_ends():
    processor, logits = for_engine("trtllm", processors)(after=7), torch.zeros(2, 1, WIDTH)
    processor(0, logits[:1].clone(), [[1, 2]], None, None)
    processor(0, logits.clone(), [[1, 2, 6], [1, 2, 7]], None, None)
    processor(0, logits, [[1, 2, 6, 6], [1, 2, 6, 5]], None, None)
    assert logits.isfinite().sum(-1).flatten().tolist() == [1, 1]
