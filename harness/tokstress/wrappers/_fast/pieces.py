"""Cuts a text into pieces whose ids, one after another, are its own; and remembers those ids.

A backend first finds its added tokens, and encodes what lies between them separately. A piece is one such
token with the text after it, so a token that strips spaces there, or a pre-tokenizer that treats the start of
a text differently, does to the piece what it does to the whole.
"""

import re
import sys
import threading
from array import array
from collections.abc import Collection, Sequence
from typing import Any

_ENTRY = 200
"""Bytes that an entry takes beyond its text and ids: a dict's row at its emptiest, and the allocator's."""


def _any_of(tokens: Collection[str]) -> re.Pattern[str] | None:
    """It matches as a backend does: the leftmost, and of those the longest."""
    longest_first = sorted(tokens, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if tokens else None


class Cutter:
    def __init__(self, added: dict[int, list[Any]], has_normalizer: bool) -> None:
        """`added` has every form in which each token was added."""
        tokens = {n: forms[-1] for n, forms in added.items()}
        # Tokens that are not normalised are looked for first.
        first = {n: each for n, each in tokens.items() if not each["normalized"]}
        first = first or ({} if has_normalizer else tokens)
        strips = any(each["rstrip"] for each in first.values())
        unclear = {forms[0]["content"] for forms in added.values() if len(forms) > 1} | {
            each["content"]
            for each in first.values()
            if each["single_word"] or each["lstrip"] or (strips and not each["content"][:1].strip())
        }
        self._unclear = _any_of(unclear)
        self._first = _any_of({each["content"] for each in first.values()})
        self.later = [each["content"] for n, each in tokens.items() if n not in first or len(added[n]) > 1]
        """The tokens that are found inside a piece."""
        self._any_later = _any_of(self.later)
        self._ids = {each["content"]: n for n, each in first.items() if not each["rstrip"]}

    def cut(self, text: str) -> list[str] | None:
        """None if it has a token whose match depends on what stands before it."""
        if self._unclear and self._unclear.search(text):
            return None
        starts = [0, *(each.start() for each in self._first.finditer(text))] if self._first else [0]
        return [text[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True) if b != 0]

    def opened(self, piece: str) -> tuple[list[int], str] | None:
        """The id of its token, if it starts with one, and the rest. None unless that is plain text."""
        token = self._first.match(piece) if self._first else None
        rest = piece[token.end() :] if token else piece
        if (token and token[0] not in self._ids) or (self._any_later and self._any_later.search(rest)):
            return None
        return [self._ids[token[0]]] if token else [], rest


class Cache:
    """Two generations of half the bound each. What is used again moves to the young one.

    Readers take no lock: an entry never changes. `lock` guards writes, and `_used`.
    """

    def __init__(self, most_bytes: int) -> None:
        self.lock = threading.RLock()
        self._half, self._used = most_bytes // 2, 0
        self._young: dict[str, Sequence[int]] = {}
        self._old: dict[str, Sequence[int]] = {}

    def get(self, piece: str) -> Sequence[int] | None:
        if (ids := self._young.get(piece)) is None and (ids := self._old.get(piece)) is not None:
            self.put(piece, ids)
        return ids

    def put(self, piece: str, ids: Sequence[int]) -> None:
        packed = array("I", ids)
        # The size of a text includes its UTF-8, which Python keeps once native code has asked for it.
        size = sys.getsizeof(piece) + sys.getsizeof(packed) + _ENTRY
        if size <= self._half:
            with self.lock:
                if self._used + size > self._half:
                    self._old, self._young, self._used = self._young, {}, 0
                self._used += size
                self._young[piece] = packed
