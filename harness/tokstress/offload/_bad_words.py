"""`BadWords` is a logits processor that bans the token which would complete a listed word."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from tokstress.offload._ids import packed, rows_of, unpacked
from tokstress.offload._masks import without
from tokstress.wrappers import make_thread_safe
from tokstress.wrappers._safe import is_cured


class BadWords:
    """A logits processor that bans the last token of each listed word, on a batch or on one row.

    It never changes, so any number of requests may share it. It keeps the words' ids and not the tokenizer.
    It returns new scores, and leaves the argument as it was.
    """

    def __init__(self, tokenizer: Any, words: Iterable[str]) -> None:
        if isinstance(words, str):
            raise TypeError(f"words must be a list of strings; for one word, pass [{words!r}]")
        if not hasattr(tokenizer, "unk_token_id"):
            raise TypeError(f"BadWords needs a transformers tokenizer; got {tokenizer!r:.80}")
        # On a shared tokenizer, another thread's truncation would cut a word short and ban the wrong id.
        safe = tokenizer if is_cured(tokenizer) else make_thread_safe(tokenizer)
        self._banned_after: dict[tuple[int, ...], list[int]] = {}
        for *start, last in sorted({ids for word in words for ids in _encodings(safe, word)}):
            self._banned_after.setdefault(tuple(start), []).append(last)
        self._lengths = sorted(set(map(len, self._banned_after)))

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        banned = [self._banned(row) for row in rows_of(input_ids, scores)]
        width = scores.shape[-1]
        cells = [
            row * width + token for row, tokens in enumerate(banned) for token in tokens if token < width
        ]
        if scores.is_cpu:
            result = scores.clone(memory_format=torch.contiguous_format)
            result.view(-1)[torch.tensor(cells, dtype=torch.long, device="cpu")] = -np.inf
            return result
        mask = np.zeros(scores.shape, dtype=bool)
        mask.reshape(-1)[cells] = True
        return without(scores, mask)

    def _banned(self, ids: Any) -> list[int]:
        """Return the tokens that would complete a bad word after these ids."""
        tail = tuple(unpacked(packed(ids[-max([1, *self._lengths]) :])))
        starts = [tail[len(tail) - length :] for length in self._lengths if length <= len(tail)]
        return [token for start in starts for token in self._banned_after.get(start, ())]


def _encodings(tokenizer: Any, word: str) -> list[tuple[int, ...]]:
    """Return the ids of each of the tokenizer's spellings of a word, with and without a leading space."""
    if not isinstance(word, str):
        raise TypeError(f"a bad word must be a str; got {word!r:.80}")
    if not word.strip():
        raise ValueError(f"a bad word cannot be blank; got {word!r}")

    def encode(text: str) -> tuple[int, ...]:
        return tuple(tokenizer.encode(text, add_special_tokens=False, truncation=False))

    word = word.lstrip(" ")
    found = [encode(word), encode(" " + word)]
    # SentencePiece puts a space before any text, so the form without a space appears only after other text,
    # such as a quote.
    quote, quoted = encode('"'), encode('"' + word)
    if quoted[: len(quote)] == quote:
        found.append(quoted[len(quote) :])
    # Drop a spelling that holds the unknown token, which is not the word. In gpt2, banning that token would
    # ban eos.
    unknown = None if word == tokenizer.unk_token else tokenizer.unk_token_id
    return [ids for ids in found if ids and unknown not in ids]
