"""`JsonGuard` bans what no grammar can: a key that its object already has, and nesting too deep for a parser.

A small scanner follows the text. At each step it is run ahead over the few tokens that could do harm, which
an index of the vocabulary finds. It relies on the grammar for the rest: the text is JSON so far, and a key is
spelt as `json.dumps` spells it, with or without `ensure_ascii`.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

DEEPEST = 120
"""The deepest nesting that we allow.

Rust's serde_json stops at 128 levels, pydantic at 200, and `json.loads` near 1,000.
"""
_SCANS_KEPT = 256
_STRUCTURE = re.compile(rb'["{}\[\],]')
_STRING_BODY = re.compile(rb'(?s)(?:[^"\\]+|\\.)*+')
_KEY_START = re.compile(rb'(?:\A|[,{])\s*"')
_KEY_TO_COMMA = re.compile(rb'(?s)".*:.*,')
_QUOTE = ord('"')


class Tokens:
    """A vocabulary, indexed by what its tokens can do to a JSON text."""

    def __init__(self, spellings: list[bytes]) -> None:
        self.spellings = spellings
        self.closing: dict[bytes, list[int]] = defaultdict(list)
        """The tokens that contain a quote, indexed by their text before that quote."""
        self.opening: dict[bytes, list[int]] = defaultdict(list)
        """The tokens with a quote that may open a key, indexed by the start of that key."""
        self.past_a_member: list[int] = []
        """The tokens that may end a key, hold its whole value, and go on towards the next key."""
        self.before_a_key: list[int] = []
        """The tokens that end with a comma, perhaps followed by whitespace and a quote."""
        self.nesting: list[int] = []
        """The tokens that contain an opening bracket or brace."""
        self.longest = max(map(len, spellings))
        self._by_text: dict[bytes, list[int]] = {}
        for token, text in enumerate(spellings):
            if _STRUCTURE.search(text):
                self._add(token, text)
        self.most_nested = max((_brackets(spellings[each]) for each in self.nesting), default=0)

    def _add(self, token: int, text: bytes) -> None:
        for quote in re.finditer(b'"', text):
            self.closing[text[: quote.start()]].append(token)
            if _KEY_START.search(text[: quote.end()]) and quote.end() < len(text):
                end = _string_end(text, quote.end())
                self.opening[text[quote.end() : end + 1]].append(token)
        if _KEY_TO_COMMA.search(text):
            self.past_a_member.append(token)
        if re.search(rb',\s*"?\Z', text):
            self.before_a_key.append(token)
        if _brackets(text):
            self.nesting.append(token)

    def spelt(self, text: bytes) -> list[int]:
        """Return the tokens whose spelling is exactly `text`.

        Few schemas need this, so the index is built on first use. Two threads may each build it, which does
        no harm.
        """
        if not self._by_text:
            by_text: dict[bytes, list[int]] = {}
            for token, each in enumerate(self.spellings):
                by_text.setdefault(each, []).append(token)
            self._by_text = by_text
        return self._by_text.get(text, [])


def _brackets(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")


def _string_end(text: bytes, start: int) -> int:
    """Return the position of a string's closing quote, or of a trailing backslash, or the text's end."""
    found = _STRING_BODY.match(text, start)
    return found.end() if found else start


class _Place(Enum):
    """The part of a JSON text that the scanner is in."""

    ELSEWHERE = auto()
    BEFORE_KEY = auto()
    IN_KEY = auto()
    IN_VALUE = auto()
    """The scanner is inside a string that is not a key."""


class _Container(NamedTuple):
    """An object or array that is still open, linked to the container around it."""

    outer: "_Container | None"
    depth: int
    is_object: bool
    keys: tuple[bytes, ...] = ()
    """The object's keys so far, each with its closing quote, spelt with and without `ensure_ascii`."""
    key_count: int = 0
    suspects: frozenset[int] = frozenset()
    """The tokens that could start to repeat a key of this container or of an outer one."""


class _Scan(NamedTuple):
    """The scanner's state after some text."""

    container: _Container = _Container(None, 0, is_object=False)
    place: _Place = _Place.ELSEWHERE
    pending: bytes = b""
    """The text to scan again with the next token: a key so far, or a trailing backslash in another string."""


class JsonGuard:
    """A guard follows one sequence beside its matcher, and bans repeated keys and very deep nesting.

    A pattern may allow only a few keys, so that all the keys with some prefix get used up. For such a schema,
    `by_the_byte` is a matcher that is asked whether a new key can still be written, and `fewest` is the
    number of keys that it takes to use up a whole pattern.
    """

    def __init__(self, tokens: Tokens, by_the_byte: Any, fewest: int | None) -> None:
        self._tokens, self._matcher, self._fewest = tokens, by_the_byte, fewest
        self._ids: list[int] = []
        self._scans = deque([_Scan()], maxlen=_SCANS_KEPT)

    def copy(self) -> "JsonGuard":
        twin = JsonGuard(self._tokens, self._matcher and self._matcher.deep_copy(), self._fewest)
        twin._ids, twin._scans = self._ids.copy(), self._scans.copy()
        return twin

    @property
    def has_failed(self) -> bool:
        return bool(self._matcher and self._matcher.is_error())

    def consume(self, ids: Sequence[int]) -> int:
        """Advance over tokens that the grammar allows, until one is banned here.

        Return how many were taken.
        """
        for count, token in enumerate(ids):
            if (scan := self._scan_after_token(token)) is None:
                return count
            self._ids.append(token)
            self._scans.append(scan)
            if self._matcher:
                self._matcher.consume_tokens(list(self._tokens.spellings[token]))
        return len(ids)

    def rollback(self, count: int) -> None:
        """Undo the last `count` tokens."""
        kept, dropped = self._ids[:-count], self._ids[-count:]
        if self._matcher:
            self._matcher.rollback(sum(len(self._tokens.spellings[each]) for each in dropped))
        self._ids = kept
        if count < len(self._scans):
            for _ in dropped:
                self._scans.pop()
            return
        self._scans = deque([_Scan()], maxlen=_SCANS_KEPT)
        for token in kept:
            self._scans.append(self._scan_text(self._scans[-1], self._tokens.spellings[token]) or _Scan())

    def narrowed(self, allowed: bytes) -> bytes:
        """Return the grammar's bitmask without the tokens that this guard bans."""
        suspects = {each for each in self._suspects() if allowed[each // 8] >> each % 8 & 1}
        if not (banned := [each for each in suspects if self._scan_after_token(each) is None]):
            return allowed
        bits = bytearray(allowed)
        for each in banned:
            bits[each // 8] &= ~(1 << each % 8)
        return bytes(bits)

    def _suspects(self) -> Iterator[int]:
        """Yield every token that this guard might ban now.

        Most tokens cannot be banned, and are not tested.
        """
        tokens, (container, place, written) = self._tokens, self._scans[-1]
        yield from container.suspects
        yield from tokens.past_a_member
        if container.depth + tokens.most_nested > DEEPEST:
            yield from tokens.nesting
        if place is _Place.IN_KEY:
            for rest in _completions_to_old_keys(container, written):
                yield from tokens.closing.get(rest[:-1], ())
                if self._matcher:
                    for length in range(1, min(len(rest), tokens.longest + 1)):
                        yield from tokens.spelt(rest[:length])
        if self._may_be_full(container):
            yield from tokens.before_a_key

    def _may_be_full(self, container: _Container | None) -> bool:
        """Return whether this container or an outer one has enough keys to have used up a pattern."""
        while container and self._fewest is not None:
            if container.key_count >= self._fewest:
                return True
            container = container.outer
        return False

    def _scan_after_token(self, token: int) -> _Scan | None:
        """Return the scanner's state after this token, or None if the token is banned."""
        text = self._tokens.spellings[token]
        scan = self._scan_text(self._scans[-1], text)
        if scan and self._matcher and scan.container.keys:
            if scan.place is _Place.IN_KEY:
                old_keys = _completions_to_old_keys(scan.container, scan.pending)
                if not self._has_way_out(text, old_keys):
                    return None
            if scan.place is _Place.BEFORE_KEY and self._may_be_full(scan.container):
                return scan if self._has_key_left(text, scan.container) else None
        return scan

    def _has_key_left(self, text: bytes, container: _Container) -> bool:
        """Return whether the grammar allows a key after `text` that the container does not have yet.

        The schema's layout may require whitespace before the key, so we first step over that.
        """
        for _ in range(_SCANS_KEPT):
            following = self._following(text)
            if _QUOTE in following or not following:
                return self._has_way_out(text + b'"', list(container.keys))
            text += bytes(following[:1])
        return True

    def _has_way_out(self, text: bytes, rests: list[bytes]) -> bool:
        """Return whether the grammar can continue after `text` in some way that is not one of `rests`."""
        paths = [(text, rests)]
        while paths:
            text, rests = paths.pop()
            if not rests:
                return True
            for byte in self._following(text):
                inner = [each[1:] for each in rests if each[0] == byte]
                if not inner:
                    return True
                if b"" not in inner:
                    paths.append((text + bytes([byte]), inner))
        return False

    def _following(self, text: bytes) -> list[int]:
        """Return the bytes that the grammar allows after `text`."""
        taken = self._matcher.try_consume_tokens(list(text))
        bits = int.from_bytes(self._matcher.compute_bitmask()[:32], "little") if taken == len(text) else 0
        if taken:
            self._matcher.rollback(taken)
        return [byte for byte in range(bits.bit_length()) if bits >> byte & 1]

    def _scan_text(self, scan: _Scan, text: bytes) -> _Scan | None:
        """Return the scanner's state after `text`, or None if the text repeats a key or nests too deep."""
        container, place, pending = scan
        text, position = pending + text, 0
        while True:
            if place is _Place.IN_KEY or place is _Place.IN_VALUE:
                end = _string_end(text, position)
                if end == len(text) or text[end] != _QUOTE:
                    return _Scan(container, place, text[position if place is _Place.IN_KEY else end :])
                if place is _Place.IN_KEY:
                    if text[position : end + 1] in container.keys:
                        return None
                    container = self._with_key(container, text[position : end + 1])
                place, position = _Place.ELSEWHERE, end + 1
            if not (found := _STRUCTURE.search(text, position)):
                return _Scan(container, place)
            mark, position = found[0], found.end()
            if mark == b'"':
                place = _Place.IN_KEY if place is _Place.BEFORE_KEY else _Place.IN_VALUE
            elif mark in b"}]":
                container, place = container.outer or container, _Place.ELSEWHERE
            else:
                if mark != b",":
                    if container.depth == DEEPEST:
                        return None
                    container = _Container(
                        container, container.depth + 1, mark == b"{", (), 0, container.suspects
                    )
                place = _Place.BEFORE_KEY if container.is_object else _Place.ELSEWHERE

    def _with_key(self, container: _Container, key: bytes) -> _Container:
        spellings = {key}
        if not key.isascii() or b"\\u" in key or b"\x7f" in key:
            text = json.loads('"' + key.decode())
            spellings = {json.dumps(text, ensure_ascii=mode)[1:].encode() for mode in (False, True)}
        starts = spellings
        if self._matcher:
            longest = self._tokens.longest
            starts = {each[:length] for each in spellings for length in range(1, min(len(each), longest) + 1)}
        suspects = [token for each in starts for token in self._tokens.opening.get(each, ())]
        return _Container(
            container.outer,
            container.depth,
            True,
            (*container.keys, *spellings),
            container.key_count + 1,
            container.suspects.union(suspects) if suspects else container.suspects,
        )


def _completions_to_old_keys(container: _Container, written: bytes) -> list[bytes]:
    """Return the texts that would turn the partly `written` key into one that the container has already."""
    return [each[len(written) :] for each in container.keys if each.startswith(written)]
