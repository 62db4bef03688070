"""This module holds grammars as plain values, and compiles them with llguidance.

All matchers that are copied from one compiled grammar share its lexer, which has two consequences. First, the
lexer grows as it is used, so a compiled grammar is replaced after some use. Second, the lexer has a native
lock, which stays locked for ever in a child that was forked while another thread held it. Such a child starts
a new era, and never touches a matcher from an older era.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from tokstress.offload._cache import Cache
from tokstress.offload._json_guard import JsonGuard, Tokens
from tokstress.offload._vocabulary import spellings

# llguidance's token forcing is off: it would narrow a mask to the tokenizer's own way of spelling the text,
# and it needs the tokenizer.
_PREAMBLE = '%llguidance {"no_forcing": true}\nstart: '
_MASKS_PER_COMPILATION = 10_000
# The lexer gets five times its default fuel, since one slow step is better than an error in the middle of a
# text.
_LIMITS = {"verbose_errors": False, "step_lexer_fuel": 1_000_000}


class JsonKeys(NamedTuple):
    """The facts about a JSON schema that `JsonGuard` needs in order to ban repeated keys."""

    fewest: int | None
    """The number of keys that the schema's most restrictive key pattern allows, or None if it has no pattern.

    Counting stops at a limit, so the true number may be higher.
    """


class Grammar(NamedTuple):
    """A grammar as a hashable, picklable value: a token table, stop tokens and llguidance source text."""

    table: bytes
    stop_ids: tuple[int, ...]
    source: str
    json_keys: JsonKeys | None = None
    """The settings for `JsonGuard`, or None if the grammar is not for JSON."""


@dataclass
class Compiled:
    """A compiled grammar, from which each sequence copies its own matcher and guard."""

    start: Any
    """A matcher at the start of the text. It is only ever copied, and never advanced."""
    guard: JsonGuard | None
    """A guard at the start of the text, if the text is JSON. It too is only ever copied."""
    size: int
    """The number of tokens in the vocabulary."""
    only_stop: bytes
    """The bitmask that allows only the stop tokens."""
    era: int
    masks_made: int = 0

    @property
    def is_usable(self) -> bool:
        return self.era == _era


_tokenizers: Cache[Any] = Cache(most_entries=8, most_bytes=2**24)
_indexes: Cache[Tokens] = Cache(most_entries=8, most_bytes=2**24)
_compiled: Cache[Compiled] = Cache(most_entries=32, most_bytes=2**22)
_threads_in_engine: list[None] = []
"""One item for each thread that is within `in_engine`. A list's `append` and `pop` need no lock."""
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
    """Mark a block that uses a shared matcher, so that a fork can tell whether a lexer's lock may be held."""
    threads = _threads_in_engine
    threads.append(None)
    try:
        yield
    finally:
        threads.pop()


def source_of(rule: str) -> str:
    """Return the llguidance source text of a grammar whose start symbol is `rule`."""
    _engine()  # If llguidance is missing, report that before any other error.
    return _PREAMBLE + rule


def rule_of(regex: str) -> str:
    r"""Return the grammar rule for a regex in llguidance's dialect, with `\d`, `\w` and `\s` as ASCII."""
    return f"/{_engine().regex_to_lark(regex, 'dws')}/"


def compiles(rule: str) -> bool:
    return not _byte_matcher(source_of(rule)).is_error()


def _byte_matcher(source: str) -> Any:
    """Return a matcher whose tokens are single bytes.

    It shares no lexer until it is copied, so it needs no `in_engine`.
    """
    engine = _engine()
    limits = engine.LLParserLimits(**_LIMITS, precompute_large_lexemes=False)
    return engine.LLMatcher(engine.LLTokenizer("byte", slices=[]), source, log_level=0, limits=limits)


class Language:
    """The set of texts that one lexeme matches, which can be tested and counted.

    No text of the lexeme may be empty, or be a prefix of another.
    """

    def __init__(self, lexeme: str) -> None:
        self._start = _byte_matcher(source_of(f"TEXT\nTEXT: {lexeme}"))

    def is_empty(self) -> bool:
        return not self._following(self._start.deep_copy())

    def among(self, texts: Iterable[str]) -> list[str]:
        """Return those of the texts that the lexeme matches."""
        if self.is_empty():
            return []
        found = []
        for text in texts:
            matcher, ids = self._start.deep_copy(), list(text.encode(errors="surrogatepass"))
            if matcher.try_consume_tokens(ids) == len(ids) and matcher.is_accepting():
                found.append(text)
            self._check(matcher)
        return found

    def count(self, *, up_to: int) -> int:
        """Count the lexeme's texts, stopping once there are `up_to` of them.

        Each prefix that llguidance allows leads to at least one text, so counting the branches is enough.
        """
        count, starts = 1, [b""]
        for start in starts:
            if count >= up_to:
                return up_to
            matcher = self._start.deep_copy()
            matcher.consume_tokens(list(start))
            if not matcher.is_accepting():
                following = self._following(matcher)
                count += len(following) - 1
                starts += [start + bytes([byte]) for byte in following]
        return count

    def _following(self, matcher: Any) -> list[int]:
        """Return the bytes that the matcher allows next."""
        bits = int.from_bytes(matcher.compute_bitmask()[:32], "little")
        self._check(matcher)
        return [byte for byte in range(bits.bit_length()) if bits >> byte & 1]

    @staticmethod
    def _check(matcher: Any) -> None:
        if matcher.is_error() and not matcher.get_error().startswith("NoExtensionBias"):
            raise ValueError(
                "a pattern, with the format, patternProperties or length beside it, is too complex for the "
                f"engine ({complaint(matcher):.200}). Simplify it"
            )


def _spellings_without_stop_tokens(grammar: Grammar) -> list[bytes]:
    spelt = spellings(grammar.table)
    if outside := [each for each in grammar.stop_ids if not 0 <= each < len(spelt)]:
        raise ValueError(f"eos_token_id {outside[0]} is outside the vocabulary of {len(spelt):,} tokens")
    for each in grammar.stop_ids:
        spelt[each] = b""
    return spelt


class _Tokens:
    """A grammar's token table, in the shape of the tokenizer object that llguidance reads."""

    bos_token_id = None

    def __init__(self, grammar: Grammar) -> None:
        # UTF-8 never has the byte 0xFF, so that byte marks a token which no text matches.
        self.tokens = [
            text or b"\xff<|%d|>" % index
            for index, text in enumerate(_spellings_without_stop_tokens(grammar))
        ]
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


def _guard(grammar: Grammar) -> JsonGuard | None:
    if grammar.json_keys is None:
        return None
    key, fewest = (grammar.table, grammar.stop_ids), grammar.json_keys.fewest
    tokens = _indexes.get(key) or _indexes.put(
        key, Tokens(_spellings_without_stop_tokens(grammar)), len(grammar.table)
    )
    return JsonGuard(tokens, None if fewest is None else _byte_matcher(grammar.source), fewest)


def compiled(grammar: Grammar, *, afresh: bool = False) -> Compiled:
    """Return the compiled grammar, from the cache unless that copy is worn out or `afresh` is set."""
    known = _compiled.get(grammar)
    if known and not afresh and known.masks_made < _MASKS_PER_COMPILATION:
        return known
    engine, tokenizer = _engine(), _tokenizer(grammar)
    limits = engine.LLParserLimits(**_LIMITS)
    start = engine.LLMatcher(tokenizer, grammar.source, log_level=0, limits=limits)
    if start.is_error():
        raise ValueError(f"the schema or regex cannot be used: {complaint(start)}")
    size = tokenizer.vocab_size
    only_stop = sum(1 << each for each in grammar.stop_ids).to_bytes((size + 7) // 8, "little")
    return _compiled.put(
        grammar, Compiled(start, _guard(grammar), size, only_stop, _era), len(grammar.source)
    )


def complaint(matcher: Any) -> str:
    """Return llguidance's error in the user's terms, without its quotation of our generated source."""
    text = re.split(r"\n +\d+ \| |\n<non-verbose/>", matcher.get_error())[0]
    if text.startswith("NoExtensionBias"):
        return "no token in the vocabulary spells what must come next"
    if "lookarounds not supported" in text:
        return "the engine takes ^ and $ only at the edges of a regex, outside any repeat, and lacks \\b"
    return re.sub(r"^at \d+\(\d+\): ", "", text).strip()


def _after_fork() -> None:
    global _era, _threads_in_engine
    if _threads_in_engine:
        _era, _threads_in_engine = _era + 1, []
        _compiled.clear()
        _tokenizers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)  # after the caches' own hooks, which free their locks
