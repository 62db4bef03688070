"""Grammars as plain values, and llguidance, which compiles and matches them.

All matchers copied from one compiled grammar share its lexer. That has two consequences. The lexer grows as
it is used, so a compiled grammar is replaced after some use. And it has a native lock, which stays locked
for ever in a child that was forked while another thread held it; such a child starts a new era, and never
touches a matcher from an older one.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from tokstress.offload._cache import Cache
from tokstress.offload._vocabulary import spellings

# Forcing would narrow a mask to the tokenizer's own way of spelling the text, and needs the tokenizer.
_PREAMBLE = '%llguidance {"no_forcing": true}\nstart: '
# Given free whitespace, a weak model can write nothing else until it runs out of tokens.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_MASKS_PER_COMPILATION = 10_000


class Grammar(NamedTuple):
    table: bytes
    stop_ids: tuple[int, ...]
    source: str


@dataclass
class Compiled:
    start: Any
    """A matcher that is only ever copied."""
    size: int
    only_stop: bytes
    era: int
    masks_made: int = 0

    @property
    def is_usable(self) -> bool:
        return self.era == _era


_tokenizers: Cache[Any] = Cache(most_entries=8, most_bytes=2**24)
_compiled: Cache[Compiled] = Cache(most_entries=32, most_bytes=2**22)
_visitors: list[None] = []
_era = 0


def _engine() -> ModuleType:
    try:
        import llguidance
    except ImportError as error:
        message = "Guided needs the grammar engine llguidance: install tokstress with its `guided` extra"
        raise ImportError(message, name="llguidance") from error
    module: ModuleType = llguidance
    return module


@contextmanager
def in_engine() -> Iterator[None]:
    """Every use of a matcher goes inside this."""
    visitors = _visitors
    visitors.append(None)
    try:
        yield
    finally:
        visitors.pop()


def schema_source(schema: Any) -> str:
    _engine()  # its absence is the first thing to report
    try:
        schema = json.loads(schema) if isinstance(schema, str | bytes) else schema
    except ValueError as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    schema = {} if schema is True else schema
    if not isinstance(schema, Mapping) or not isinstance(options := schema.get("x-guidance", {}), Mapping):
        raise TypeError(f"expected a JSON schema as a dict or as JSON text, got {schema!r:.80}")
    schema = {**schema, "x-guidance": {**_JSON_LAYOUT, **options}}
    return f"{_PREAMBLE}%json {json.dumps(schema, ensure_ascii=False, allow_nan=False)}"


def regex_source(pattern: str) -> str:
    if not isinstance(pattern, str):
        raise TypeError(f"expected a regex as a str, got {pattern!r:.80}")
    return f"{_PREAMBLE}/{_engine().regex_to_lark(pattern or '()', 'dws')}/"


class _Tokens:
    """A table, in the shape that llguidance reads."""

    bos_token_id = None

    def __init__(self, grammar: Grammar) -> None:
        spelt = spellings(grammar.table)
        if outside := [each for each in grammar.stop_ids if not 0 <= each < len(spelt)]:
            raise ValueError(f"eos_token_id {outside[0]} is outside the vocabulary of {len(spelt):,} tokens")
        for each in grammar.stop_ids:
            spelt[each] = b""
        # No UTF-8 has the byte 0xFF, so it marks a token that no text matches.
        self.tokens = [text or b"\xff<|%d|>" % index for index, text in enumerate(spelt)]
        self.eos_token_id = grammar.stop_ids[0]

    def __call__(self, text: bytes) -> list[int]:
        raise NotImplementedError("only forcing encodes text, and it is off")


def _tokenizer(grammar: Grammar) -> Any:
    key = grammar.table, grammar.stop_ids
    if (known := _tokenizers.get(key)) is not None:
        return known
    engine = _engine()
    built = engine.LLTokenizer(engine.TokenizerWrapper(_Tokens(grammar)), eos_token=list(grammar.stop_ids))
    return _tokenizers.put(key, built, len(grammar.table))


def compiled(grammar: Grammar, *, afresh: bool = False) -> Compiled:
    known = _compiled.get(grammar)
    if known and not afresh and known.masks_made < _MASKS_PER_COMPILATION:
        return known
    engine, tokenizer = _engine(), _tokenizer(grammar)
    limits = engine.LLParserLimits(verbose_errors=False)
    start = engine.LLMatcher(tokenizer, grammar.source, log_level=0, limits=limits)
    if start.is_error():
        raise ValueError(f"the schema or regex cannot be used: {complaint(start)}")
    size = tokenizer.vocab_size
    only_stop = sum(1 << each for each in grammar.stop_ids).to_bytes((size + 7) // 8, "little")
    return _compiled.put(grammar, Compiled(start, size, only_stop, _era), len(grammar.source))


def complaint(matcher: Any) -> str:
    """The engine's error, without its quotation of a source that the user never wrote."""
    text = re.split(r"\n +\d+ \| |\n<non-verbose/>", matcher.get_error())[0]
    if text.startswith("NoExtensionBias"):
        return "no token in the vocabulary spells what must come next"
    return re.sub(r"^at \d+\(\d+\): ", "", text).strip()


def _after_fork() -> None:
    global _era, _visitors
    if _visitors:
        _era, _visitors = _era + 1, []
        _compiled.clear()
        _tokenizers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)  # after the caches' own hooks, which free their locks
