"""fastokens, for the tokenizers and texts on which it is known to give the ids that tokenizers gives.

It is given the model and the pre-tokenizer alone. Added tokens, normalising and every option stay with us.
"""

import importlib
import json
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from itertools import groupby
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._backends import BYTE_OF
from tokstress.wrappers._fast import threads

_RELEASES = re.compile(r"0\.3\.([5-9]|\d\d)")
_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
PATTERNS = {
    "Llama 3": _ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "Qwen 2": _ENDINGS + "|" + _LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "o200k": f"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + _SPACES,
}
"""Beside GPT-2's own. Each always splits at `_BREAK`, and a test compares the two libraries on each."""
_BREAK = re.compile("[A-Za-z\u0430-\u044f\u3041-\u3096\u4e00-\u9fa5](?=[ \n,.\u3001\u3002\uff0c])")
_CHUNK = 15_000
"""Characters. From 64 KiB the engine uses threads of its own, whose locks a fork could leave held."""
_SAMPLED = 2_000


class Off(Exception):
    """Why a shortcut cannot be taken."""


class Engine:
    def __init__(self, backend: Any) -> None:
        from tokenizers import Tokenizer

        self._reference = Tokenizer(backend.model)
        self._reference.pre_tokenizer = backend.pre_tokenizer
        _require_known(backend)
        if reason := threads.why_not_here():
            raise Off(reason)
        library, self.version = _library()
        described = json.loads(self._reference.to_str())
        vocabulary = described["model"]["vocab"]
        words = list(vocabulary)[:: 1 + len(vocabulary) // _SAMPLED]
        # The engine needs a token for every byte. Text that has one of the missing bytes never reaches it.
        missing = sorted(BYTE_OF.keys() - vocabulary.keys())
        vocabulary |= {each: n for n, each in enumerate(missing, max(vocabulary.values(), default=0) + 1)}
        self._bytes = bytes(n for each, n in BYTE_OF.items() if each not in missing) if missing else None
        try:
            self._native = library.Tokenizer.from_json_str(json.dumps(described))
        except ValueError as error:
            raise Off(f"fastokens refuses it: {error}") from None
        # The environment can turn this on, and then timing shows one caller what another has sent.
        self._native.enable_segment_cache(0)
        self._try_out(words)

    def _try_out(self, words: list[str]) -> None:
        """This also does, before any request, what the engine would do on its first."""
        texts = (bytes(BYTE_OF.get(c, 32) for c in word).decode(errors="ignore") for word in words)
        text = "".join(filter(self._takes, texts))
        if threads.run(lambda: self.encode(text), threads.WARM_UP) != self._ordinary(text):
            raise Off("fastokens could not be shown to give the same ids on words of its vocabulary")

    def encode(self, text: str) -> list[int]:
        """For a text that is normalised, and has no added token. Call it through `threads.run`."""
        ids = list[int]()
        for each in _chunks(text):
            is_known = len(each) <= _CHUNK and self._takes(each)
            ids += self._native.encode(each).ids if is_known else self._ordinary(each)
        return ids

    def _ordinary(self, text: str) -> Any:
        return self._reference.encode(text).ids

    def _takes(self, text: str) -> bool:
        if not text.isascii() and _doubtful().search(text):
            return False
        return self._bytes is None or not text.encode().translate(None, self._bytes)


def _library() -> tuple[Any, str]:
    try:
        library, version = importlib.import_module("fastokens"), metadata.version("fastokens")
    except ImportError:
        raise Off("fastokens is not installed; it comes with the extra `fast`") from None
    if not _RELEASES.fullmatch(version):
        raise Off(f"fastokens {version} has not been compared with tokenizers; install the extra `fast`")
    return library, version


def _require_known(backend: Any) -> None:
    model = backend.model
    if (kind := type(model).__name__) != "BPE":
        raise Off(f"the engine is for byte-level BPE, and this is {kind}")
    if model.byte_fallback or model.continuing_subword_prefix or model.end_of_word_suffix:
        raise Off("the engine is for byte-level BPE, and this marks words or falls back to bytes")
    whole = json.loads(_backends.component_state(backend, "pre_tokenizer") or "{}")
    *before, last = whole.get("pretokenizers") or [whole]
    splits = [
        [{"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}]
        for each in PATTERNS.values()
    ]
    known = [[], [{"type": "Digits", "individual_digits": True}]] if last.get("use_regex") else splits
    if last.get("type") != "ByteLevel" or last["add_prefix_space"] or before not in known:
        raise Off(f"its pre-tokenizer is not that of GPT-2, SmolLM, {', '.join(PATTERNS)}")


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _CHUNK and (found := _BREAK.search(text, start + _CHUNK * 2 // 3)):
        yield text[start : (start := found.end())]
    yield text[start:]


@cache
def _doubtful() -> re.Pattern[str]:
    """The two libraries follow different versions of Unicode, so a newer letter may be none to one of them.

    A symbol splits alike whether it is known or not. The long s is an s to only some case-blind patterns.
    """

    def is_settled(code: int) -> bool:
        now = unicodedata.category(character := chr(code))
        is_old = now == unicodedata.ucd_3_2_0.category(character) and now not in ("Cn", "Cs")
        return (is_old or now[0] in "SP" or 0x1F300 <= code < 0x1FB00) and character != "\u017f"

    runs = (list(run) for settled, run in groupby(range(0x20000), is_settled) if settled)
    return re.compile("[^" + "".join(f"\\U{run[0]:08x}-\\U{run[-1]:08x}" for run in runs) + "]")
