"""An encoder stands in for one version of one backend, and uses whichever shortcuts are exact for it."""

from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._backends import AddedTokens, Settings
from tokstress.wrappers._fast import layout
from tokstress.wrappers._fast.cache import Cache
from tokstress.wrappers._fast.encodings import Batch
from tokstress.wrappers._fast.engine import Engine
from tokstress.wrappers._fast.layout import Template
from tokstress.wrappers._fast.normalizing import Normalizer
from tokstress.wrappers._fast.pieces import Cutter, Piece, any_of

SHORTEST = 128
"""On a call with fewer characters than these, the cache would cost what it saves."""


class Encoder:
    """Any number of threads may use it at once. A call changes nothing but the cache and `_templates`."""

    def __init__(self, backend: Any, added: AddedTokens, cache_bytes: int, engine: Engine | str) -> None:
        """`engine` is one for this model and pre-tokenizer, or the reason why there is none."""
        self._added, self._backend = added, _backends.clone(backend, added)
        _backends.apply_settings(self._backend, _backends.NO_SETTINGS)
        self._templates: dict[tuple[bool, bool], Template] = {}
        # This one encodes the pieces that the engine cannot, so it must put nothing around them.
        components = _backends.components_of(self._backend)
        components.pop("post_processor", None)
        self._for_pieces = _backends.clone(self._backend, added, components)

        self._cutter = Cutter(added, backend.normalizer is not None)
        self._normalize = self._normalized_tokens = None
        if backend.normalizer is not None:
            self._normalize = Normalizer(self._backend)
            self._normalized_tokens = any_of({self._normalize(each) for each in self._cutter.inner_tokens})
        self.cache = Cache(cache_bytes) if cache_bytes else None
        self.engine = None if isinstance(engine, str) else engine
        self.why_no_engine = engine if isinstance(engine, str) else ""
        thresholds = [self.engine.adapter.fewest_characters] if self.engine else []
        if self.cache:
            thresholds.append(SHORTEST)
        self.fewest_characters = min(thresholds, default=SHORTEST)
        """A call with fewer characters goes the ordinary way."""

    def batch(self, backend: Any, inputs: Sequence[Any], add_special_tokens: bool) -> Batch | None:
        """Encode as a replica's backend would, as it is now set. Return None if it must do that itself."""
        truncation, padding, splits_special_tokens = settings = _backends.settings_of(backend)
        if splits_special_tokens or (truncation and truncation["stride"]):
            return None
        if type(add_special_tokens) is not bool or type(inputs) not in (list, tuple):
            return None
        items: list[Any] = []  # a copy, for the real encodings
        texts: list[str] = []
        for item in inputs:
            if type(item) is str:
                items.append(item)
                texts.append(item)
            elif type(item) in (list, tuple) and len(item) == 2 and type(item[0]) is type(item[1]) is str:
                items.append(tuple(item))
                texts += item
            else:
                return None
        if not texts or sum(map(len, texts)) < self.fewest_characters:
            return None
        if (ids := self._ids_of(texts)) is None:
            return None

        rows, start = [], 0
        for item in items:
            end = start + (1 if type(item) is str else 2)
            template = self._template(end - start == 2, add_special_tokens)
            if (row := layout.row_of(ids[start:end], template, truncation)) is None:
                return None
            rows.append(row)
            start = end
        if padding:
            layout.pad(rows, padding)
        return Batch(rows, partial(_real, self._backend, self._added, items, add_special_tokens, settings))

    def _template(self, is_pair: bool, add_special_tokens: bool) -> Template:
        key = is_pair, add_special_tokens
        if key not in self._templates:
            self._templates[key] = layout.template_of(self._backend, *key)
        return self._templates[key]

    def _ids_of(self, texts: list[str]) -> "list[array[int]] | None":
        """Return each text's ids, without special tokens. Return None if no shortcut helps."""
        if self.engine and not self._normalized_tokens and not self._cutter.finds_a_token(texts):
            return self.engine.try_to_encode(list(map(self._normalize, texts)) if self._normalize else texts)
        cuts = list(map(self._cutter.cut, texts))
        pieces = [piece for each in cuts for piece in each]
        if len(pieces) == len(texts):  # these are no chats, and would only push chats out of the cache
            return self._by_engine(pieces)
        ids = self._by_cache(self.cache, pieces) if self.cache else self._by_engine(pieces)
        if ids is None:
            return None
        rows, of_pieces = [array("I") for _ in texts], iter(ids)
        for row, each in zip(rows, cuts, strict=True):
            for _ in each:
                row += next(of_pieces)
        return rows

    def _by_cache(self, cache: Cache, pieces: list[Piece]) -> "list[array[int]]":
        known: dict[Piece, Any] = {piece: cache.get(piece[0]) for piece in pieces}
        if new := [piece for piece, ids in known.items() if ids is None]:
            for piece, ids in zip(new, self._by_engine(new) or self._by_backend(new), strict=True):
                cache.put(piece[0], ids)
                known[piece] = ids
        return [known[piece] for piece in pieces]

    def _by_engine(self, pieces: list[Piece]) -> "list[array[int]] | None":
        """Encode with the engine, and leave to the backend the few pieces that need it."""
        if (engine := self.engine) is None:
            return None
        texts = [rest for _, _, rest in pieces]
        if self._normalize:
            texts = [text and self._normalize(text) for text in texts]
        if tokens := self._normalized_tokens:
            texts = [None if text is None or tokens.search(text) else text for text in texts]
        plain = [text for text in texts if text is not None]
        if not plain or (rows := engine.try_to_encode(plain)) is None:
            return None
        others = [piece for piece, text in zip(pieces, texts, strict=True) if text is None]
        ours, theirs, ids = iter(rows), iter(self._by_backend(others) if others else ()), []
        for (_, token_id, _), text in zip(pieces, texts, strict=True):
            ids.append(next(theirs if text is None else ours))
            if text is not None and token_id is not None:
                ids[-1].insert(0, token_id)
        return ids

    def _by_backend(self, pieces: list[Piece]) -> "list[array[int]]":
        encodings = self._for_pieces.encode_batch([whole for whole, _, _ in pieces])
        return [array("I", each.ids) for each in encodings]


def _real(
    backend: Any,
    added: AddedTokens,
    inputs: list[Any],
    add_special_tokens: bool,
    settings: Settings,
) -> Any:
    """Make a batch's real encodings as of the call, whatever has been done to the tokenizer since."""
    if any(settings):
        backend = _backends.clone(backend, added, _backends.components_of(backend))
        _backends.apply_settings(backend, settings)
    return backend.encode_batch(inputs, add_special_tokens=add_special_tokens)
