"""This adapter runs byte-level BPE on fastokens."""

import json
import re
import unicodedata
from functools import cache
from typing import Any

from tokstress.wrappers._backends import BYTE_OF
from tokstress.wrappers._fast import native
from tokstress.wrappers._fast.native import SEPARATOR, Off

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "Llama 3": _ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "Qwen 2": _ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "o200k": f"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + _SPACES,
}
"""The ways to split words that we accept beside GPT-2's own. A test compares the two libraries on each."""


class Bpe:
    # Every accepted pattern ends a word between one of these letters and a space, comma or full stop.
    boundary = re.compile("[A-Za-z\u0430-\u044f\u3041-\u3096\u4e00-\u9fa5](?=[ \n,.\u3001\u3002\uff0c])")
    keeps_tables = True
    fewest_characters = 40

    def __init__(self, backend: Any) -> None:
        """The backend has only a model and a pre-tokenizer."""
        _require_known(backend)
        fastokens, self.library = native.load("fastokens")
        described = json.loads(backend.to_str())
        vocabulary = described["model"]["vocab"]
        if SEPARATOR in vocabulary:
            raise Off("its vocabulary has a NUL, so it is not byte-level")
        self.samples = [_as_text(word) for word in native.sample_of(list(vocabulary))]

        # fastokens needs a token for every byte. Text that has one of the missing bytes never reaches it.
        missing = sorted(BYTE_OF.keys() - vocabulary.keys())
        for token in [*missing, SEPARATOR]:
            vocabulary[token] = self.separator_id = max(vocabulary.values(), default=0) + 1
        self._allowed_bytes = bytes(n for token, n in BYTE_OF.items() if n and token not in missing)
        self._allowed_ascii = bytes(n for n in self._allowed_bytes if n < 128)
        self._forbidden_ascii = [chr(n) for n in range(128) if n not in self._allowed_ascii]
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        described["added_tokens"] = [{"id": self.separator_id, "content": SEPARATOR, **flags}]
        try:
            self._native = fastokens.Tokenizer.from_json_str(json.dumps(described))
        except ValueError as error:
            raise Off(f"fastokens refuses it: {error}") from None
        # The environment can turn this on, and then timing shows one caller what another has sent.
        self._native.enable_segment_cache(0)

    def prepare(self, text: str) -> str | None:
        if text.isascii():
            return None if any(map(text.__contains__, self._forbidden_ascii)) else text
        rest = native.without(text, self._allowed_ascii)
        if doubtful().search(rest) or rest.encode().translate(None, self._allowed_bytes):
            return None
        return text

    def encode(self, texts: list[str]) -> bytes:
        # A batch of one stays on this thread.
        ids: bytes = self._native.encode_batch_flat([SEPARATOR.join(texts)])[0]
        return ids


def _as_text(token: str) -> str:
    return bytes(BYTE_OF.get(character, 32) for character in token).decode(errors="ignore")


def _require_known(backend: Any) -> None:
    model = backend.model
    if model.byte_fallback or model.continuing_subword_prefix or model.end_of_word_suffix:
        raise Off("the engine is for byte-level BPE, and this marks words or falls back to bytes")
    *before, last = native.steps_of(backend, "pre_tokenizer") or [{}]
    known: list[list[dict[str, Any]]]
    if last.get("use_regex"):
        known = [[], [{"type": "Digits", "individual_digits": True}]]
    else:
        known = [
            [{"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}]
            for each in PATTERNS.values()
        ]
    if last.get("type") != "ByteLevel" or last["add_prefix_space"] or before not in known:
        raise Off(f"its pre-tokenizer is not that of GPT-2, SmolLM, {', '.join(PATTERNS)}")


@cache
def doubtful() -> re.Pattern[str]:
    """Match a character at which the two libraries might split words differently."""

    def splits_alike(character: str) -> bool:
        if character == "\u017f":  # only some patterns that ignore case take the long s for an s
            return False
        # A library that does not know a symbol or a punctuation mark still splits there in the same way.
        is_symbol = unicodedata.category(character)[0] in "SP" or native.is_emoji(character)
        return is_symbol or native.has_a_settled_category(character)

    return native.any_but(filter(splits_alike, native.all_characters()))
