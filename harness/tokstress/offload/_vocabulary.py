"""A token table lists the bytes that each token adds to the text. A grammar needs no more of a tokenizer.

The table is one compressed `bytes` value, so it serves as its own cache key, and goes into a pickle as it is.
"""

import json
import re
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from tokstress.offload._cache import Cache
from tokstress.wrappers._backends import BYTE_OF, component_state, is_backend
from tokstress.wrappers._locked import link_of
from tokstress.wrappers._pool import pool_of

# Under these decoders, a token spells the same bytes whatever stands beside it.
_CONTEXT_FREE = {"ByteLevel", "Metaspace", "ByteFallback", "Replace", "Fuse", "Strip"}
_FALLBACK = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_PROBES = 32
_CHECKED_AT_ONCE = 256

_tables: "Cache[tuple[weakref.ref[Any], bytes]]" = Cache(most_entries=32, most_bytes=2**25)


def table_of(tokenizer: Any) -> bytes:
    """Return the tokenizer's token table. It is cached for as long as the tokenizer does not change."""
    pool = pool_of(tokenizer)
    if (link := link_of(tokenizer)) and link.pool:  # a bare backend
        pool, tokenizer = link.pool, link.target
    # The pool caches the table, and reads the backend under its guard, so the backend does not count as
    # handed out.
    if pool and not pool.is_exposed:
        return pool.remembered(tokenizer, "token table", partial(_build_table, tokenizer))
    key = id(tokenizer), _fingerprint(tokenizer)
    if (known := _tables.get(key)) and known[0]() is tokenizer:
        return known[1]
    table = _build_table(tokenizer)
    with suppress(TypeError):  # The tokenizer may not support weak references.
        _tables.put(key, (weakref.ref(tokenizer), table), len(table))
    return table


def spellings(table: bytes) -> list[bytes]:
    """Unpack a table into a list of spellings by token id.

    A token that adds no text has an empty spelling.
    """
    data = zlib.decompress(table)
    count = int.from_bytes(data[:4], "little")
    lengths = np.frombuffer(data, "<u4", count, offset=4).tolist()
    return [data[start:end] for start, end in pairwise(accumulate(lengths, initial=4 + 4 * count))]


def _backend(tokenizer: Any) -> Any:
    backend = tokenizer if is_backend(tokenizer) else getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise TypeError(f"Guided needs a fast tokenizer, with a backend_tokenizer; got {tokenizer!r:.80}")
    return backend


def _special_ids(tokenizer: Any) -> frozenset[int]:
    added = _backend(tokenizer).get_added_tokens_decoder()
    marked = [index for index, token in added.items() if token.special]
    return frozenset([*marked, *getattr(tokenizer, "all_special_ids", ())])


def _fingerprint(tokenizer: Any) -> tuple[Any, ...]:
    """Return a value that changes whenever the tokenizer's token table may have changed.

    A model's tokens cannot be edited, but the whole model can be replaced, which a sample of its tokens
    shows.
    """
    backend = _backend(tokenizer)
    size = backend.get_vocab_size(False)
    sample = tuple(map(backend.id_to_token, range(0, size, size // _PROBES + 1)))
    added = frozenset((index, token.content) for index, token in backend.get_added_tokens_decoder().items())
    return size, sample, added, _special_ids(tokenizer), component_state(backend, "decoder")


def _decoder_steps(description: dict[str, Any]) -> set[str]:
    if description["type"] != "Sequence":
        return {description["type"]}
    return {step for each in description["decoders"] for step in _decoder_steps(each)}


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text


def _decode_function(tokenizer: Any) -> Callable[[list[int]], str]:
    def decode(ids: list[int]) -> str:
        return str(tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    try:
        decode([])
    except (AttributeError, TypeError):  # a bare backend, or a holder of one with no such `decode`
        return partial(_backend(tokenizer).decode, skip_special_tokens=True)
    return decode


def _correct_by_decoding(spelt: list[bytes], texts: list[int], decode: Callable[[list[int]], str]) -> None:
    """Correct the spellings of the tokens in `texts` wherever the tokenizer's own `decode` disagrees.

    For example, Whisper's `decode` drops timestamps, which its backend's decoder keeps.
    """
    if (anchor := next((each for each in texts if spelt[each].isalpha()), None)) is None:
        return
    edge = decode([anchor])

    def is_right(ids: list[int]) -> bool:
        expected = edge.join(["", *(spelt[each].decode(errors="replace") for each in ids), ""])
        return decode([anchor, *chain.from_iterable((each, anchor) for each in ids)]) == expected

    for start in range(0, len(texts), _CHECKED_AT_ONCE):
        ids = texts[start : start + _CHECKED_AT_ONCE]
        if is_right(ids):
            continue
        for each in [each for each in ids if not is_right([each])]:
            text = decode([anchor, each, anchor])
            added = text[len(edge) : len(text) - len(edge)]
            is_text = text == edge + added + edge and "\N{REPLACEMENT CHARACTER}" not in added
            spelt[each] = added.encode() if is_text else b""


def _build_table(tokenizer: Any) -> bytes:
    backend, special = _backend(tokenizer), _special_ids(tokenizer)
    state = component_state(backend, "decoder")
    steps = _decoder_steps(json.loads(state)) if state else {"missing or written in Python"}
    if unfit := steps - _CONTEXT_FREE:
        raise ValueError(
            f"Guided cannot tell what text this tokenizer's tokens make: its decoder is {min(unfit)}. "
            "It needs a byte-level BPE or SentencePiece tokenizer"
        )
    decoder = backend.decoder

    def spell(token: str | None) -> bytes:
        if not token:
            return b""
        if "ByteLevel" in steps and all(character in BYTE_OF for character in token):
            return bytes(map(BYTE_OF.__getitem__, token))
        if "ByteFallback" in steps and (byte := _FALLBACK.fullmatch(token)):
            return bytes.fromhex(byte[1])
        # The token is decoded between two others, because decoders strip spaces at the ends of a text.
        return str(decoder.decode(["a", token, "a"]))[1:-1].encode()

    ids = range(max(backend.get_vocab(True).values(), default=-1) + 1)
    spelt = [b"" if index in special else spell(backend.id_to_token(index)) for index in ids]
    # A token that is only part of a character cannot be checked by decoding it alone. An added token always
    # can, since it was added as whole text.
    added = backend.get_added_tokens_decoder()
    texts = [i for i, text in enumerate(spelt) if text and (i in added or _is_utf8(text))]
    _correct_by_decoding(spelt, texts, _decode_function(tokenizer))
    header = np.array([len(spelt), *map(len, spelt)], "<u4").tobytes()
    return zlib.compress(header + b"".join(spelt))
