"""This adapter runs WordPiece, with BERT's way of splitting words, on tokie."""

import re
import unicodedata
from functools import cache
from typing import Any

from tokstress.wrappers._fast import native
from tokstress.wrappers._fast.native import SEPARATOR, Off

_CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
_CHINESE_WITHIN_A_WORD = re.compile(f"[{_CHINESE}](?:[^ ]|(?<=[^ ].))")
"""tokie always makes a word of a Chinese character. tokenizers does so only if spaces stand around it."""


class WordPiece:
    boundary = re.compile("(?= )")
    keeps_tables = False
    fewest_characters = 40

    def __init__(self, backend: Any) -> None:
        """The backend has only a model and a pre-tokenizer."""
        model, vocabulary = backend.model, backend.get_vocab()
        if native.steps_of(backend, "pre_tokenizer") != [{"type": "BertPreTokenizer"}]:
            raise Off("its pre-tokenizer is not that of BERT")
        if model.continuing_subword_prefix != "##" or model.max_input_chars_per_word < 1:
            raise Off("its WordPiece has other options than BERT's")
        if model.unk_token not in vocabulary or "" in vocabulary or SEPARATOR in "".join(vocabulary):
            raise Off("its vocabulary lacks the unknown token, or has an empty piece or a NUL")
        if sorted(vocabulary.values()) != list(range(len(vocabulary))):
            raise Off("its ids have gaps, and tokie would number them anew")
        tokie, self.library = native.load("tokie")
        words = native.sample_of(sorted(vocabulary, key=vocabulary.__getitem__))
        self.samples = [word[2:] if word.startswith("##") else f" {word}" for word in words]

        # Where a word ends partway through a longer piece, tokie drops that ending instead of finding the
        # word unknown. This can happen only at a character that starts such a piece, and is no piece itself.
        starts = {piece[2] for piece in vocabulary if piece.startswith("##") and len(piece) > 2}
        self._incomplete = {each for each in starts if f"##{each}" not in vocabulary}
        self._allowed_ascii = bytes(
            n for n in range(128) if not doubtful().match(chr(n)) and chr(n) not in self._incomplete
        )
        self.separator_id = len(vocabulary)
        described = {
            "type": "WordPiece",
            # tokie needs at least one piece that continues a word.
            "vocab": vocabulary | {SEPARATOR: self.separator_id, f"##{SEPARATOR}": self.separator_id + 1},
            "unk_token": model.unk_token,
            "max_input_chars_per_word": model.max_input_chars_per_word,
        }
        self._native = native.build_tokie(tokie, described)

    def prepare(self, text: str) -> str | None:
        rest = native.without(text, self._allowed_ascii)
        if not rest:
            return text
        if doubtful().search(rest) or _CHINESE_WITHIN_A_WORD.search(text):
            return None
        if self._incomplete and not self._incomplete.isdisjoint(rest):
            return None
        return text

    def encode(self, texts: list[str]) -> bytes:
        # A batch of one stays on this thread.
        ids, _ = self._native.encode_batch_flat([f" {SEPARATOR} ".join(texts)], False)
        return bytes(ids.data)


@cache
def doubtful() -> re.Pattern[str]:
    """Match a character at which the two libraries might split words differently."""

    def splits_alike(character: str) -> bool:
        if character.isascii():  # tokie starts a new word at a control character
            return character.isprintable() or character in "\t\n\r"
        # Words are split at punctuation, so all that matters is whether a library takes it for that.
        is_new = unicodedata.ucd_3_2_0.category(character) == "Cn"
        is_symbol = unicodedata.category(character)[0] == "S" or native.is_emoji(character)
        return (is_new and is_symbol) or native.has_a_settled_category(character)

    return native.any_but(filter(splits_alike, native.all_characters()))
