"""These logits processors are each broken in one way. `Sound` is the twin of most of them.

Most share a small grammar, in which the tokens that are allowed next depend on everything generated so far.
"""

import copy
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

from tokstress.offload import CpuOffload, Guided
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

VOCAB_SIZE = 96
_STATES = 10_007


def advance(state: int, token: int) -> int:
    return (state * 31 + token + 1) % _STATES


def state_of(generated: Sequence[int]) -> int:
    state = 0
    for token in generated:
        state = advance(state, token)
    return state


def allowed(state: int) -> list[int]:
    return [(state + 13 * step) % VOCAB_SIZE for step in range(4 + state % 3)]


def banning(states: Sequence[int], width: int) -> Any:
    mask = torch.ones(len(states), width, dtype=torch.bool)
    for row, state in enumerate(states):
        mask[row, allowed(state)] = False
    return mask


class Sound:
    """This correct processor serves one request, and finds each sequence's state by the sequence's ids."""

    vocab_size = VOCAB_SIZE

    def __init__(self) -> None:
        self.prompt_length: int | None = None
        self._known: dict[tuple[int, ...], int] = {}

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self.prompt_length is None:
            self.prompt_length = input_ids.shape[1]
        rows = [tuple(row[self.prompt_length :]) for row in input_ids.tolist()]
        return self.masked(scores, self.states(rows))

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        known = self._known
        states = [advance(known[r[:-1]], r[-1]) if r and r[:-1] in known else state_of(r) for r in rows]
        self._known = dict(zip(rows, states, strict=True))
        return states

    def masked(self, scores: Any, states: list[int]) -> Any:
        return scores.masked_fill(banning(states, scores.shape[-1]).to(scores.device), -torch.inf)


class OneMatcherForAllRows(Sound):
    """This processor advances a single state with the tokens of every row in the batch."""

    state = 0

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        states = []
        for row in rows:
            self.state = advance(self.state, row[-1]) if row else 0
            states.append(self.state)
        return states


class StateFollowsTheRow(Sound):
    """This processor keeps its state by row number, which is wrong once beam search reorders the rows."""

    def __init__(self) -> None:
        super().__init__()
        self._by_row: dict[int, int] = {}

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        for index, row in enumerate(rows):
            self._by_row[index] = advance(self._by_row[index], row[-1]) if row else 0
        return [self._by_row[index] for index in range(len(rows))]


_PROTOTYPE = StateFollowsTheRow()


def shallow_copy() -> Sound:
    """Return a shallow copy of a prototype, so that all requests share the prototype's dictionary."""
    return copy.copy(_PROTOTYPE)


class StopsAtTheVocabulary(Sound):
    """This processor does not ban the padding ids that lie past its vocabulary."""

    def masked(self, scores: Any, states: list[int]) -> Any:
        scores[:, :VOCAB_SIZE] = super().masked(scores[:, :VOCAB_SIZE], states)
        return scores


class TakesItForFlatMemory(Sound):
    """This processor assumes that the scores are contiguous, as a native kernel may."""

    def masked(self, scores: Any, states: list[int]) -> Any:
        flat = scores.as_strided(scores.shape, (scores.shape[-1], 1))
        flat.masked_fill_(banning(states, scores.shape[-1]), -torch.inf)
        return scores


class AddsAFloat32Mask(Sound):
    """This processor adds a float32 mask, which changes the dtype of 16-bit scores."""

    def masked(self, scores: Any, states: list[int]) -> Any:
        return scores + super().masked(torch.zeros(scores.shape), states)


class KeepsEveryMask(Sound):
    """This processor leaks memory by caching a tensor for every sequence that it has seen."""

    _masks: ClassVar[OrderedDict[tuple[int, ...], Any]] = OrderedDict()
    _lock = threading.Lock()
    most = float("inf")

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        states = super().states(rows)
        with self._lock:
            for row, state in zip(rows, states, strict=True):
                self._masks[row] = torch.full((16_384,), state)
            while len(self._masks) > self.most:
                self._masks.popitem(last=False)
        return states


class KeepsSomeMasks(KeepsEveryMask):
    most = 1024


class KeyedByAHash(Sound):
    """This processor caches states by a sequence's hash alone, so two sequences can collide."""

    def __init__(self) -> None:
        super().__init__()
        self._by_hash: dict[int, int] = {}

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        return [self._by_hash.setdefault(hash(row), state_of(row)) for row in rows]


class StartsOverAtEachStep(Sound):
    """This processor replays the whole sequence at each step, so its cost grows with the length."""

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        return list(map(state_of, rows))


class SharesItsMaskBuffer(Sound):
    """This processor builds its mask in one buffer that all threads share."""

    _buffer = torch.ones(8, VOCAB_SIZE, dtype=torch.bool)

    def masked(self, scores: Any, states: list[int]) -> Any:
        mask = self._buffer[: len(states)].copy_(banning(states, VOCAB_SIZE))
        return scores.masked_fill(mask, -torch.inf)


class SharesAFileBetweenProcesses(Sound):
    """This processor passes its states through one scratch file that all processes share."""

    _lock = threading.Lock()

    def states(self, rows: list[tuple[int, ...]]) -> list[int]:
        scratch = Path(tempfile.gettempdir(), f"tokstress-control-{os.getsid(0)}.states")
        with self._lock:
            scratch.write_text(" ".join(map(str, super().states(rows))))
            states = list(map(int, scratch.read_text().split()))
            scratch.unlink()
        return states


class MasksRowByRowOnTheDevice(Sound):
    """This processor builds a mask on the device for each row, which is slow on a lazy device."""

    def masked(self, scores: Any, states: list[int]) -> Any:
        for row, state in enumerate(states):
            mask = torch.full_like(scores[row], -torch.inf)
            mask[torch.tensor(allowed(state), device=scores.device)] = 0
            scores[row] += mask
        return scores


def row_by_row_offloaded() -> CpuOffload:
    return CpuOffload(MasksRowByRowOnTheDevice())


class MasksACopy(Sound):
    """This processor masks `scores.cpu()`, which has no effect unless the scores are on the CPU."""

    def masked(self, scores: Any, states: list[int]) -> Any:
        scores.cpu().masked_fill_(banning(states, scores.shape[-1]), -torch.inf)
        return scores


_SHARED: dict[str, Any] = {}


def _tokenizer(*, safe: bool) -> Any:
    if "plain" not in _SHARED:
        _SHARED.update(plain=builtin_tokenizer(), safe=make_thread_safe(builtin_tokenizer()))
    return _SHARED["safe" if safe else "plain"]


class BansWords:
    """This processor encodes its bad words with a tokenizer that other requests use with truncation."""

    def __init__(self, tokenizer: Any = None) -> None:
        self.tokenizer = _tokenizer(safe=False) if tokenizer is None else tokenizer

    def __call__(self, token_ids: list[int], logits: Any) -> Any:
        logits[self.tokenizer.encode(" cold wind over the river")] = -torch.inf
        self.tokenizer.encode("the harbour keeper said", truncation=True, max_length=2)
        return logits


def bans_words_through_a_pool() -> BansWords:
    return BansWords(_tokenizer(safe=True))


def guided() -> Guided:
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    return Guided.json_schema(_tokenizer(safe=True), schema)


def guided_and_offloaded() -> CpuOffload:
    return CpuOffload(guided())


class HoldsAMatcher:
    """This processor holds an llguidance matcher, which cannot be pickled."""

    def __init__(self) -> None:
        import llguidance.hf

        tokenizer = _SHARED.get("engine") or _SHARED.setdefault(
            "engine", llguidance.hf.from_tokenizer(builtin_tokenizer())
        )
        self.vocab_size = tokenizer.vocab_size
        self.matcher = llguidance.LLMatcher(
            tokenizer, llguidance.LLMatcher.grammar_from_regex("([a-z]{3} )+")
        )

    def __call__(self, token_ids: list[int], logits: Any) -> Any:
        self.matcher.consume_tokens(token_ids[-1:])
        bias = torch.frombuffer(bytearray(self.matcher.compute_logit_bias()), dtype=torch.uint8)
        return logits.masked_fill(bias[: len(logits)] == 0, -torch.inf)


class StartsOverInItsCopy(StateFollowsTheRow):
    """This processor can be pickled, but its copy loses the state of every row."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_row": dict.fromkeys(self._by_row, 0)}


class EndsWithAPhrase:
    """This processor forces a phrase once the end token leads, and tracks its progress by row number."""

    def __init__(self) -> None:
        self.eos_token_id, self.phrase = 5000, [11, 12, 13, 14]
        self._forced: dict[int, int] = {}

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        for row, ids in enumerate(input_ids.tolist()):
            done = self._done(row, ids)
            if done < len(self.phrase) and (done or scores[row].argmax() == self.eos_token_id):
                scores[row, self.phrase[done]] = 100
                self._forced[row] = done + 1
        return scores

    def _done(self, row: int, ids: list[int]) -> int:
        return self._forced.get(row, 0)


class FindsItsPhraseInTheIds(EndsWithAPhrase):
    def _done(self, row: int, ids: list[int]) -> int:
        return next((n for n in range(len(self.phrase), 0, -1) if ids[-n:] == self.phrase[:n]), 0)


class CopiesItsMatcher(StateFollowsTheRow):
    def __copy__(self) -> Any:
        return copy.deepcopy(self)


class EvictsMasksWithoutALock(Sound):
    """This processor's shared cache can be cleared between testing for an entry and reading it."""

    _masks: ClassVar[dict[int, Any]] = {}

    def masked(self, scores: Any, states: list[int]) -> Any:
        return scores.masked_fill(torch.cat([self._mask(e, scores.shape[-1]) for e in states]), -torch.inf)

    def _mask(self, state: int, width: int) -> Any:
        if state in self._masks:
            return self._masks[state]
        if len(self._masks) >= 512:
            self._masks.clear()
        return self._masks.setdefault(state, banning([state], width))


class BuildsItsBansTwice:
    """This shared processor builds its list with no lock, so a second builder can empty the finished list."""

    def __init__(self) -> None:
        self._banned: list[int] = []
        self._is_built = False

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._build()
        return scores.index_fill(-1, torch.tensor(self._banned, dtype=torch.long), -torch.inf)

    def _build(self) -> None:
        if not self._is_built:
            self._banned = []
            self._banned[:] = range(0, VOCAB_SIZE, 3)
            self._is_built = True


class BuildsItsBansOnce(BuildsItsBansTwice):
    def _build(self) -> None:
        self._banned = self._banned or list(range(0, VOCAB_SIZE, 3))


_TWICE, _ONCE = BuildsItsBansTwice(), BuildsItsBansOnce()


def builds_twice() -> Any:
    return _TWICE


def builds_once() -> Any:
    return _ONCE


class IsArmedByARareToken:
    """This processor bans an extra id after a rare token, and wrongly remembers that token by row number."""

    def __init__(self) -> None:
        self.opener = 40_007
        self._armed: set[int] = set()

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        scores[:, 1] = -float("inf")
        for row, ids in enumerate(input_ids.tolist()):
            if self._is_armed(row, ids):
                scores[row, 2] = -float("inf")
        return scores

    def _is_armed(self, row: int, ids: list[int]) -> bool:
        if ids[-1] == self.opener:
            self._armed.add(row)
        return row in self._armed


class FindsTheRareTokenInTheIds(IsArmedByARareToken):
    def _is_armed(self, row: int, ids: list[int]) -> bool:
        return self.opener in ids
