"""Grammars as plain values, and llguidance, which compiles and matches them.

All matchers copied from one compiled grammar share its lexer. That has two consequences. The lexer grows as
it is used, so a compiled grammar is replaced after some use. And it has a native lock, which stays locked
for ever in a child that was forked while another thread held it; such a child starts a new era, and never
touches a matcher from an older one.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from tokstress.offload._cache import Cache
from tokstress.offload._vocabulary import spellings

# Forcing would narrow a mask to the tokenizer's own way of spelling the text, and needs the tokenizer.
_PREAMBLE = '%llguidance {"no_forcing": true}\nstart: '
REFUSED = "refused: "
"""A schema whose `type` starts with this fails to compile, with the rest as the reason."""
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


def source_of(rule: str) -> str:
    _engine()  # its absence is the first thing to report
    return _PREAMBLE + rule


def rule_of(regex: str) -> str:
    r"""For a regex in the engine's dialect. `\d`, `\w` and `\s` become ASCII."""
    return f"/{_engine().regex_to_lark(regex, 'dws')}/"


def compiles(rule: str) -> bool:
    return not _by_the_byte(rule).is_error()


def accepts(rule: str, text: str) -> bool:
    matcher, ids = _by_the_byte(rule), list(text.encode())
    return not matcher.is_error() and matcher.try_consume_tokens(ids) == len(ids) and matcher.is_accepting()


def _by_the_byte(rule: str) -> Any:
    """It shares nothing, so it needs no `in_engine`."""
    engine = _engine()
    return engine.LLMatcher(engine.LLTokenizer("byte"), source_of(rule), log_level=0)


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
    if REFUSED in text:
        return text.partition(REFUSED)[2].strip()
    if "lookarounds not supported" in text:
        return "the engine takes ^ and $ only at the edges of a regex, outside any repeat, and lacks \\b"
    return re.sub(r"^at \d+\(\d+\): ", "", text).strip()


def _after_fork() -> None:
    global _era, _visitors
    if _visitors:
        _era, _visitors = _era + 1, []
        _compiled.clear()
        _tokenizers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)  # after the caches' own hooks, which free their locks
