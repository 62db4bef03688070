"""This adapter runs Unigram, with SentencePiece's way of marking spaces, on tokie.

tokie searches for the best pieces in the same order as tokenizers, so with the same scores it breaks ties in
the same way. But it would round the scores as it reads them, and it scores unknown characters differently.
So we give it a vocabulary in which every score is a whole number and no character is unknown.
"""

import json
import re
import threading
from typing import Any

from tokstress.wrappers._fast import native
from tokstress.wrappers._fast.native import SEPARATOR, Off

_SPACE = "\u2581"
_UNKNOWN = "\x01"
"""It stands in for each character that occurs in no piece."""
_UNKNOWN_PENALTY = 10.0
"""tokenizers scores an unknown character this far below the worst piece."""
_SPLIT_ONLY_BY_PYTHON = "\x1c\x1d\x1e\x1f"
_CHARACTERS_PER_TABLE = 4_000_000
"""tokie's table of words has no bound of its own, so we empty a thread's table after this much text."""


class _Thread(threading.local):
    characters = 0


_thread = _Thread()


class Unigram:
    boundary = re.compile("(?= )")
    keeps_tables = True
    # tokie sets up a new table whenever a thread turns from one Unigram model to another.
    fewest_characters = 1_000

    def __init__(self, backend: Any) -> None:
        """The backend has only a model and a pre-tokenizer."""
        self._splits_at_whitespace = _splits_at_whitespace(backend)
        model = json.loads(backend.model.__getstate__())
        scores = _scores_of(model)
        tokie, self.library = native.load("tokie")
        self.samples = [piece.replace(_SPACE, " ") for piece in native.sample_of(list(scores))]

        characters = {*"".join(scores), *map(chr, range(32, 127))}
        self._unknown_id, self._size = model["unk_id"], len(scores)
        self._in_no_piece = native.any_but(characters)
        unknown_score = min(scores.values()) - _UNKNOWN_PENALTY
        scores |= dict.fromkeys([*sorted(characters - scores.keys() - {" "}), _UNKNOWN], unknown_score)
        self.separator_id = len(scores)
        scores[_SPACE + SEPARATOR] = 0.0
        self._native = native.build_tokie(tokie, _described(scores))
        self._tiny = native.build_tokie(tokie, _described({_SPACE: 0.0}))

    def prepare(self, text: str) -> str | None:
        if self._splits_at_whitespace:
            if any(map(text.__contains__, _SPACE + _SPLIT_ONLY_BY_PYTHON)):
                return None
            text = " ".join(text.split())
        if not (text.isascii() and text.isprintable()):
            text = self._in_no_piece.sub(_UNKNOWN, text)
        text = text.replace(" ", _SPACE)
        return _SPACE + text if text and not text.startswith(_SPACE) else text

    def encode(self, texts: list[str]) -> bytes:
        joined = (_SPACE + SEPARATOR).join(texts)
        _thread.characters += len(joined)
        if _thread.characters > _CHARACTERS_PER_TABLE:
            self._tiny.encode(_SPACE)  # tokie drops the table when it meets another model
            _thread.characters = len(joined)
        # A batch of one stays on this thread.
        ids, _ = self._native.encode_batch_flat([joined], False)

        # tokenizers gives one id to a run of unknown characters. No run spans two words, as a space is known.
        is_unknown = (ids == self._unknown_id) | ((ids >= self._size) & (ids != self.separator_id))
        ids[is_unknown] = self._unknown_id
        is_kept = ~is_unknown
        is_kept[1:] |= ~is_unknown[:-1]
        return bytes(ids[is_kept].data)


def _splits_at_whitespace(backend: Any) -> bool:
    *before, last = native.steps_of(backend, "pre_tokenizer") or [{}]
    metaspace = {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": "always", "split": True}
    if last != metaspace or before not in ([], [{"type": "WhitespaceSplit"}]):
        raise Off("its pre-tokenizer is not that of T5 or XLM-R")
    return bool(before)


def _scores_of(model: dict[str, Any]) -> dict[str, float]:
    """Return the score of each piece, in the order of their ids. Raise `Off` for an unusual vocabulary."""
    scores: dict[str, float] = dict(model["vocab"])
    if model["byte_fallback"] or model["unk_id"] is None:
        raise Off("its Unigram falls back to bytes, or has no unknown token")
    if len(scores) < len(model["vocab"]):
        raise Off("its vocabulary has a piece twice")
    if _SPACE not in scores:
        raise Off("its vocabulary has no piece for a space")
    unknown = model["vocab"][model["unk_id"]][0]
    if _SPACE in unknown or sum(unknown in piece for piece in scores) > 1:
        raise Off("its unknown token overlaps with another piece")
    if not all(type(score) is float and score <= 0 for score in scores.values()):
        raise Off("its scores are not logarithms of probabilities")
    # tokie would read "<0x41>" as a byte, and would not split words if a piece spanned two.
    unusual = re.compile(f"^<0x..>$|.{_SPACE}|[{SEPARATOR}{_UNKNOWN}]", re.DOTALL)
    if piece := next(filter(unusual.search, scores), None):
        raise Off(f"tokie would misread its piece {piece!r}")
    return scores


def _described(scores: dict[str, float]) -> dict[str, Any]:
    """Describe a model to tokie. Scaling all scores by a power of two leaves the rounding of sums alone."""
    scale = max(score.as_integer_ratio()[1] for score in scores.values())
    if scale >= 2**63 or -min(scores.values()) * scale >= 2**63:
        raise Off("its scores differ too much in size to be passed to tokie exactly")
    vocabulary = [(piece, int(score * scale)) for piece, score in scores.items()]
    # tokie wants an id for unknown characters, though it meets none. It would fuse a run of this id.
    return {"type": "Unigram", "vocab": [*vocabulary, ("", 0)], "unk_id": len(vocabulary)}
