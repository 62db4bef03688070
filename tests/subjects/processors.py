"""Logits processors in shapes that the controls lack: broken ones, and sound ones that resemble them."""

import ctypes
import functools
import threading
import time
from typing import ClassVar

import torch
import transformers

from tokstress.offload import BadWords, CpuOffload, Guided
from tokstress.scenarios import builtin_tokenizer
from tokstress_scenarios.controls.logits import Sound, StateFollowsTheRow, advance, allowed, guided, state_of


def only(logits, ids):
    banned = torch.ones(logits.shape[-1], dtype=torch.bool)
    banned[ids] = False
    return logits.masked_fill(banned.to(logits.device), -torch.inf)


class OneRow:
    """Sound for one request, and not for two."""

    def __init__(self):
        self.state = 0

    def __call__(self, token_ids, logits):
        self.state = advance(self.state, token_ids[-1]) if token_ids else 0
        return only(logits, allowed(self.state))


def _with_prompt(prompt_ids, token_ids, logits):
    return only(logits, allowed(state_of([*prompt_ids, *token_ids])))


def with_prompt():
    return _with_prompt


class OneRowWithABatchsNames:
    def __call__(self, input_ids, scores):
        scores[len(input_ids) + 3 :] -= 2
        return scores


class BatchWithARowsNames:
    def __call__(self, ids, logits):
        return logits.scatter(1, ids, -torch.inf)


class Module(torch.nn.Module):
    def forward(self, input_ids, scores):
        return scores / 2


class TakesAnything:
    def __call__(self, *args):
        return args[1] * 2


class OneWidthOnly:
    def __init__(self):
        self.bias = torch.arange(777) / 100

    def __call__(self, input_ids, scores):
        return scores + self.bias.to(scores)


class HasNoPrompt:
    def __call__(self, input_ids, scores):
        for row in input_ids.tolist():
            if any(token not in allowed(state_of(row[:at])) for at, token in enumerate(row)):
                raise ValueError("a token breaks the grammar")
        return torch.stack(
            [only(s, allowed(state_of(r))) for s, r in zip(scores, input_ids.tolist(), strict=True)]
        )


class EndsEarly(OneRow):
    def __call__(self, token_ids, logits):
        if len(token_ids) > 3:
            raise RuntimeError("the matcher has terminated")
        return super().__call__(token_ids, logits)


def a_plain_list():
    return [OneRow(), OneRow()]


def per_row():
    return CpuOffload.per_row([[OneRow()], None, [_with_prompt]])


class RefusesBeams(StateFollowsTheRow):
    last = None

    def states(self, rows):
        if self.last is not None and [row[:-1] for row in rows] != self.last:
            raise NotImplementedError("beam search is not supported")
        self.last = rows
        return super().states(rows)


class AssertsAndSaysNothing(RefusesBeams):
    def states(self, rows):
        if self.last is not None and [row[:-1] for row in rows] != self.last:
            raise AssertionError
        return super().states(rows)


class RefusesViews(Sound):
    def masked(self, scores, states):
        if not scores.is_contiguous():
            raise ValueError("the logits must be contiguous")
        return super().masked(scores, states)


class ScalesAFlatView:
    def __call__(self, input_ids, scores):
        return (scores.view(-1) / 2).view(scores.shape)


class GoesThroughNumpy(Sound):
    def masked(self, scores, states):
        return super().masked(torch.from_numpy(scores.numpy().copy()), states)


class MasksOnlyTheFirstRow(Sound):
    def masked(self, scores, states):
        scores[:1] = super().masked(scores[:1], states[:1])
        return scores


class WritesToAContiguousCopy(Sound):
    def masked(self, scores, states):
        scores.contiguous().copy_(super().masked(scores, states))
        return scores


_BY_DIGEST = {}


class KeyedByAShortDigest:
    def __call__(self, input_ids, scores):
        rows = input_ids.tolist()
        ids = [
            _BY_DIGEST.setdefault(state_of(row[::-1]) * 64 + len(row), allowed(state_of(row))) for row in rows
        ]
        return torch.stack(list(map(only, scores, ids)))


class SeededByAHash:
    def __call__(self, token_ids, logits):
        return only(logits, allowed(hash(tuple(token_ids)) % 1000))


class ChecksItsBucket:
    def __init__(self):
        self._buckets = {}

    def __call__(self, token_ids, logits):
        bucket = self._buckets.setdefault(hash(tuple(token_ids)), {})
        return only(logits, bucket.setdefault(tuple(token_ids), allowed(state_of(token_ids))))


@functools.cache
def _for_ever(ids):
    return allowed(state_of(ids))


@functools.lru_cache(maxsize=4096)
def _for_a_while(ids):
    return allowed(state_of(ids))


class CachesForEver:
    def __call__(self, prompt_ids, token_ids, logits):
        return only(logits, _for_ever((*prompt_ids, *token_ids)))


class CachesForAWhile:
    def __call__(self, prompt_ids, token_ids, logits):
        return only(logits, _for_a_while((*prompt_ids, *token_ids)))


class Hangs:
    def __call__(self, input_ids, scores):
        threading.Event().wait()


class ReturnsNothing:
    def __call__(self, input_ids, scores):
        scores[:, 0] = 0


def slow_factory():
    end = time.process_time() + 0.1
    while time.process_time() < end:
        pass
    return Sound()


def temperature():
    return transformers.TemperatureLogitsWarper(0.7)


def top_k():
    return transformers.TopKLogitsWarper(20)


def top_p():
    return transformers.TopPLogitsWarper(0.9)


def repetition_penalty():
    return transformers.RepetitionPenaltyLogitsProcessor(1.3)


def all_four():
    return transformers.LogitsProcessorList([repetition_penalty(), temperature(), top_k(), top_p()])


_TOKENIZER = builtin_tokenizer()


def bad_words():
    return BadWords(_TOKENIZER, ["cold wind", "the"])


def guided_regex():
    return Guided.regex(_TOKENIZER, "[a-z]{2,5}(,[0-9]{1,3}){1,2}")


def guided_and_offloaded():
    return CpuOffload([bad_words(), guided()])


class BuiltForAPaddedHead:
    """It bans odd ids, and forgets those from 100 up."""

    def __init__(self):
        self.width, self.banned = 128, torch.arange(128) % 2 == 1

    def __call__(self, input_ids, scores):
        return scores.masked_fill(self.banned, -torch.inf)


class GoesThroughProbabilities:
    def __call__(self, input_ids, scores):
        return scores.softmax(-1).log()


class LeaksNativeMemory:
    def __call__(self, input_ids, scores):
        ctypes.CDLL(None).strdup(b"x" * 100_000)
        return scores / 2


class KeyedByItsLastIds:
    """It bans every id that the sequence has, and takes two with the same end for one."""

    known: ClassVar = {}

    def __call__(self, input_ids, scores):
        scores = scores.clone()
        for row, ids in enumerate(input_ids.tolist()):
            scores[row, self.known.setdefault(tuple(ids[-8:]), ids)] = -torch.inf
        return scores


class ForgetsTheChunksOffset:
    def __call__(self, input_ids, scores):
        scores = scores.clone()
        for row in range(len(scores)):
            scores[row, input_ids[row % 32, -1]] = -torch.inf
        return scores


class HasRoomForSixteen:
    def __init__(self):
        self.mask = torch.zeros(16, 1024)
        self.mask[:, 5] = -torch.inf

    def __call__(self, input_ids, scores):
        return scores + self.mask[: len(scores)].to(scores.dtype)
