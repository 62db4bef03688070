"""Encodes for one version of one tokenizer, by whichever shortcuts are exact for it."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._backends import AddedTokens
from tokstress.wrappers._fast import threads
from tokstress.wrappers._fast.encodings import LateEncoding
from tokstress.wrappers._fast.engine import Engine, Off
from tokstress.wrappers._fast.pieces import Cache, Cutter

SHORTEST = 128
"""Characters. On fewer, looking for a shortcut would cost what it saves."""


class Encoder:
    """Raises `Off` if neither shortcut can be exact. Nothing in it changes but the cache."""

    def __init__(self, backend: Any, added: AddedTokens, cache_bytes: int, engine: Engine | None) -> None:
        """`engine` is one that was built for the same model and pre-tokenizer."""
        model = backend.model
        if getattr(model, "dropout", None) or getattr(model, "alpha", None):
            raise Off("it samples, so one text has many encodings")
        self._plain, self._added = _backends.clone(backend, added), added
        _backends.apply_settings(self._plain, _backends.NO_SETTINGS)
        self._before, self._after = _frame(self._plain, added)
        normalizer = json.loads(_backends.component_state(backend, "normalizer") or "{}")
        steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
        self._cutter = Cutter(added, bool(steps))
        self.cache = Cache(cache_bytes) if cache_bytes else None
        self._composes, self.engine, self.no_engine = bool(steps), None, ""
        try:
            if steps not in ([], [{"type": "NFC"}]) or not all(map(self._is_normal, self._cutter.later)):
                raise Off("it normalises text, which the engine is not trusted to do")
            self.engine = engine or Engine(self._plain)
        except Off as reason:
            self.no_engine = str(reason)

    def _is_normal(self, text: str) -> bool:
        return not self._composes or unicodedata.is_normalized("NFC", text)

    def encodings(self, backend: Any, texts: Sequence[Any], add_special_tokens: bool) -> list[Any] | None:
        """What a replica's backend, as it is now set, gives for them. None if it must do that itself."""
        truncation, padding, splits_special_tokens = settings = _backends.settings_of(backend)
        before, after = (self._before, self._after) if add_special_tokens else ([], [])
        room = truncation and truncation["max_length"] - len(before) - len(after)
        if (
            splits_special_tokens
            or type(add_special_tokens) is not bool
            or any(type(each) is not str for each in texts)
            or sum(map(len, texts)) < SHORTEST
            or (padding and (len(texts) > 1 or padding["length"] or padding["pad_to_multiple_of"]))
            or (truncation and (room < 1 or truncation["stride"] or truncation["strategy"] == "only_second"))
            or (rows := self._rows(texts)) is None
        ):
            return None
        if truncation:
            rows = [each[:room] if truncation["direction"] == "right" else each[-room:] for each in rows]
        make = _Real(self._plain, self._added, list(texts), add_special_tokens, settings)
        return [LateEncoding(before + each + after, make, n) for n, each in enumerate(rows)]

    def _rows(self, texts: Sequence[str]) -> list[list[int]] | None:
        cuts = [pieces for each in texts if (pieces := self._cutter.cut(each)) is not None]
        # A text of one piece is no chat, and would only push the pieces of chats out.
        cache = self.cache if any(len(each) > 1 for each in cuts) else None
        if len(cuts) < len(texts) or not (cache or self.engine):
            return None
        known: dict[str, Any] = {piece: cache and cache.get(piece) for each in cuts for piece in each}
        new = [piece for piece, ids in known.items() if ids is None]
        found = self.engine and threads.run(partial(self._by_engine, self.engine, new), sum(map(len, new)))
        if not (found or cache):
            return None
        known |= found or {}
        if rest := [piece for piece in new if known[piece] is None]:
            encodings = self._plain.encode_batch(rest, add_special_tokens=False)
            known.update((piece, each.ids) for piece, each in zip(rest, encodings, strict=True))
        if cache:
            for piece in new:
                cache.put(piece, known[piece])
        rows: list[list[int]] = [[] for _ in cuts]
        for row, pieces in zip(rows, cuts, strict=True):
            for piece in pieces:
                row += known[piece]
        return rows

    def _by_engine(self, engine: Engine, pieces: Sequence[str]) -> dict[str, list[int]]:
        """The ids of those that it can do."""
        return {
            piece: opened[0] + engine.encode(opened[1])
            for piece in pieces
            if (opened := self._cutter.opened(piece)) and self._is_normal(opened[1])
        }


@dataclass
class _Real:
    """Makes a batch's real encodings, once, as of the call, whatever was done to the tokenizer since."""

    plain: Any
    added: AddedTokens
    texts: list[str]
    add_special_tokens: bool
    settings: tuple[Any, Any, bool]
    made: Any = None

    def __call__(self) -> Any:
        if self.made is None:
            backend = self.plain
            if any(self.settings):
                backend = _backends.clone(backend, self.added, _backends.components_of(backend))
                _backends.apply_settings(backend, self.settings)
            self.made = backend.encode_batch(self.texts, add_special_tokens=self.add_special_tokens)
        return self.made


def _frame(backend: Any, added: AddedTokens) -> tuple[list[int], list[int]]:
    """The ids that its post-processor puts before and after one text."""
    try:
        bare, whole = (backend.encode("a b", add_special_tokens=each) for each in (False, True))
        start = whole.special_tokens_mask.index(0)
    except Exception:
        raise Off("it has no ids for a plain word, so what it adds to a text is unknown") from None
    components = _backends.components_of(backend)
    components.pop("post_processor", None)
    unframed = _backends.clone(backend, added, components).encode("a b")
    if any(bare.type_ids + whole.type_ids) or bare.ids != unframed.ids:
        raise Off("its post-processor does more than put tokens around a text")
    return whole.ids[:start], whole.ids[start + len(bare) :]
