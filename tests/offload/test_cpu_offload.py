import functools
import sys

import pytest

pytest.importorskip("torch")

import torch
from transformers import (
    LogitsProcessorList,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
)

from tokstress.offload import CpuOffload

pytestmark = pytest.mark.torch
IDS = torch.tensor([[1, 2], [3, 4], [5, 6]])


class Records:
    def __init__(self):
        self.calls = []

    def __call__(self, prompt_ids, token_ids, logits):
        self.calls.append((prompt_ids, token_ids))
        return logits


def test_batch_processors_run_in_order():
    each = [RepetitionPenaltyLogitsProcessor(1.5), TemperatureLogitsWarper(0.7), TopKLogitsWarper(3)]
    scores = torch.randn(3, 9, generator=torch.Generator().manual_seed(0))
    for given in (each, LogitsProcessorList(each), iter(each)):
        assert torch.equal(CpuOffload(given)(IDS, scores), LogitsProcessorList(each)(IDS, scores))
    assert torch.equal(CpuOffload(each[0])(IDS, scores), each[0](IDS, scores))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_processors_get_contiguous_scores_of_their_own_and_the_dtype_comes_back(dtype):
    def doubles_in_place(ids, scores):
        assert scores.is_contiguous()
        assert scores.dtype == torch.promote_types(dtype, torch.float32)
        return scores.mul_(2)

    scores = torch.arange(27, dtype=dtype).view(9, 3).T
    before = scores.clone()
    whole = CpuOffload(doubles_in_place)(IDS, scores)
    some = CpuOffload.per_row([[doubles_in_place], None, [doubles_in_place] * 2])(IDS, scores)
    assert whole.dtype == some.dtype == dtype
    assert torch.equal(whole, 2 * before)
    assert torch.equal(some, torch.tensor([[2], [1], [4]]) * before)
    assert torch.equal(scores, before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("per_row", [False, True])
def test_each_processor_gets_contiguous_float32_whatever_the_one_before_returned(dtype, per_row):
    def spoils(ids, scores):
        return scores.to(dtype).repeat_interleave(2, -1)[..., ::2]

    def notes(ids, scores):
        seen.append((scores.dtype, scores.is_contiguous()))
        return scores

    seen, processors = [], [spoils, notes]
    offload = CpuOffload.per_row([processors], prompt_lengths=[0]) if per_row else CpuOffload(processors)
    assert offload(IDS[:1], torch.zeros(1, 9, dtype=dtype)).dtype == dtype
    assert seen == [(torch.float32, True)]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier, such a function cannot be defined")
def test_a_processor_may_be_annotated_with_a_name_that_only_type_checkers_have():
    def processor(prompt_ids: Ids, token_ids: Ids, logits: Logits) -> Logits:  # noqa: F821
        return logits + len(prompt_ids)

    assert CpuOffload.per_row([[processor]])([[1, 2]], torch.zeros(1, 1)) == 2


def test_with_nothing_to_do_the_scores_are_not_even_read():
    scores = torch.empty(3, 9, device="meta")
    assert CpuOffload([])(IDS, scores) is scores
    assert CpuOffload.per_row([[], None, ()])(IDS.to("meta"), scores) is scores


@pytest.mark.parametrize("form", [torch.tensor, list])
def test_the_rows_of_the_first_call_are_the_prompts(form):
    records = Records()
    offload = CpuOffload.per_row([None, [records]])
    for rows in ([[0, 0], [1, 2]], [[0, 0, 0], [1, 2, 3]], [[0, 0, 0, 0], [1, 2, 3, 4]]):
        offload(form(rows), torch.zeros(2, 9))
    assert records.calls == [([1, 2], []), ([1, 2], [3]), ([1, 2], [3, 4])]
    for other in ([7, 7], [1], [1, 2, 8, 8], [1, 2, 3, 4, 8, 8]):
        with pytest.raises(ValueError, match=r"serves one request, and row 1.*prompt_lengths"):
            offload(form([other, other]), torch.zeros(2, 9))


def test_rows_may_differ_in_length():
    records = Records()
    offload = CpuOffload.per_row([[records], [records]])
    offload([[1], [1, 2]], torch.zeros(2, 9))
    offload([[1, 2], [1, 2, 3]], torch.zeros(2, 9))
    assert records.calls[2:] == [([1], [2]), ([1, 2], [3])]


def test_prompt_lengths_let_a_server_make_its_batch_anew_at_each_step():
    records = Records()
    CpuOffload.per_row([[records], None, [records]], prompt_lengths=[0, 0, 1])(IDS, torch.zeros(3, 9))
    assert records.calls == [([], [1, 2]), ([5], [6])]


def test_the_prompt_goes_to_a_processor_that_needs_three_arguments():
    class Module(torch.nn.Module):
        def forward(self, prompt_ids, token_ids, logits):
            return logits + len(prompt_ids)

    processors = [
        lambda ids, logits: logits + len(ids),
        lambda ids, logits, bias=10: logits + bias,
        lambda prompt, ids, logits, **options: logits + 100 * len(prompt),
        functools.partial(lambda bias, ids, logits: logits + bias, 1000),
        Module(),
    ]
    assert CpuOffload.per_row([processors], prompt_lengths=[2])([[1, 2, 3]], torch.zeros(1, 1)) == 1213


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda: CpuOffload([3]), TypeError, "expected a logits processor"),
        (lambda: CpuOffload(TopKLogitsWarper), TypeError, "expected a logits processor"),
        (lambda: CpuOffload(lambda i, s: None)(IDS, torch.zeros(3, 9)), TypeError, "must return the scores"),
        (lambda: CpuOffload(lambda i, s: s[0])(IDS, torch.zeros(3, 9)), ValueError, r"returned \[9\]"),
        (lambda: CpuOffload(lambda i, s: s)(IDS, IDS), TypeError, "floating-point"),
        (lambda: CpuOffload.per_row([[lambda logits: logits]]), TypeError, "takes neither"),
        (lambda: CpuOffload.per_row([None])(IDS, torch.zeros(3, 9)), ValueError, "for each beam"),
        (lambda: CpuOffload.per_row([None], prompt_lengths=[1, 2]), ValueError, "2 prompt_lengths"),
        (
            lambda: CpuOffload.per_row([[Records()]], prompt_lengths=[2])([[1]], torch.zeros(1, 9)),
            ValueError,
            "1 ids",
        ),
    ],
)
def test_bad_input_is_named(act, error, words):
    with pytest.raises(error, match=words):
        act()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_best_score_that_is_finite_stays_finite_in_16_bits(dtype):
    from transformers import InfNanRemoveLogitsProcessor

    scores = torch.tensor([[torch.inf, 1, 2], [-torch.inf] * 3, [0, 1, 2]], dtype=dtype)
    ids, remove = torch.zeros(3, 1, dtype=torch.long), InfNanRemoveLogitsProcessor()
    for offload in (CpuOffload(remove), CpuOffload.per_row([[remove]] * 3)):
        assert torch.equal(offload(ids, scores), remove(ids, scores))
