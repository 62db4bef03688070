"""This module cuts a text into pieces whose ids, one after another, are the ids of the text.

A backend first finds its added tokens, and encodes what lies between them separately. A piece is one such
token with the text after it. So a token that strips the spaces after it, or a pre-tokenizer that treats the
start of a text differently, does to the piece just what it does to the whole text.
"""

import re
from collections.abc import Collection
from typing import Any

Piece = tuple[str, int | None, str | None]
"""A piece is its whole text, the id of the added token that starts it if one does, and the text after that.

The last is None if only the backend can tell how the piece is encoded.
"""


def any_of(tokens: Collection[str]) -> re.Pattern[str] | None:
    """Make a pattern that matches as a backend does: the leftmost token, and of those the longest."""
    longest_first = sorted(tokens, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if tokens else None


class Cutter:
    def __init__(self, added: dict[int, list[Any]], has_normalizer: bool) -> None:
        """`added` has every form in which each token was added."""
        tokens = {n: forms[-1] for n, forms in added.items()}
        # A backend makes two passes. The first finds the tokens that are not normalised, and we cut at those.
        first = {n: each for n, each in tokens.items() if not each["normalized"]}
        if not first and not has_normalizer:
            first = tokens
        self._first_pass = any_of({each["content"] for each in first.values()})
        self._ids = {each["content"]: n for n, each in first.items() if not each["rstrip"]}
        self.inner_tokens = [
            each["content"] for n, each in tokens.items() if n not in first or len(added[n]) > 1
        ]
        """The backend may find these inside a piece."""
        self._inner = any_of(self.inner_tokens)
        self._any = any_of({each["content"] for each in tokens.values()})

        # Whether and where these match depends on what stands before them.
        unclear = {forms[0]["content"] for forms in added.values() if len(forms) > 1}
        some_strip = any(each["rstrip"] for each in first.values())
        for each in first.values():
            starts_with_a_space = not each["content"][:1].strip()
            if each["single_word"] or each["lstrip"] or (some_strip and starts_with_a_space):
                unclear.add(each["content"])
        self._unclear = any_of(unclear)

    def finds_a_token(self, texts: list[str]) -> bool:
        return self._any is not None and any(map(self._any.search, texts))

    def cut(self, text: str) -> list[Piece]:
        if self._unclear and self._unclear.search(text):
            return [(text, None, None)]
        pieces, start, token = [], 0, ""
        for match in self._first_pass.finditer(text) if self._first_pass else ():
            if match.start():
                pieces.append(self._piece(text[start : match.start()], token))
            start, token = match.start(), match[0]
        return [*pieces, self._piece(text[start:], token)]

    def _piece(self, whole: str, token: str) -> Piece:
        rest = whole[len(token) :]
        if (token and token not in self._ids) or (self._inner and self._inner.search(rest)):
            return whole, None, None
        return whole, self._ids[token] if token else None, rest
