"""This module normalises text with the backend's own normalizer, and spares it what is plain ASCII.

A normalizer is slow because it tracks offsets. Most treat an ASCII character the same wherever it stands, so
we ask once what becomes of each, and show them only the stretches of a text that have other characters.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from tokstress.wrappers._fast import native

_LOCAL = {"BertNormalizer", "Precompiled", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
"""No rule of these reaches across the gap between two plain characters."""
_PLAIN = "\t\n -~"
"""A carriage return is not plain: `Precompiled` takes it together with a line feed that follows."""
_PLAIN_BYTES = b"\t\n" + bytes(range(32, 127))
_NOT_PLAIN = re.compile(f"[^{_PLAIN}]+(?:[{_PLAIN}]{{1,40}}[^{_PLAIN}]+)*")
"""A stretch goes on over short runs of plain characters, which cost less than another call does."""


class Normalizer:
    def __init__(self, backend: Any) -> None:
        self._real: Callable[[str], str] = backend.normalizer.normalize_str
        kinds = [step["type"] for step in native.steps_of(backend, "normalizer")]
        self._only_composes = kinds == ["NFC"]
        self._table: dict[int, str | None] | None = None
        if _LOCAL.issuperset(kinds):
            table = {code: self._real(chr(code)) for code in _PLAIN_BYTES}
            # If one step deleted a character or made a combining mark, the next could see other neighbours.
            if all(len(each) == 1 and each.isascii() for each in table.values()):
                self._table = table

    def __call__(self, text: str) -> str:
        if self._only_composes and unicodedata.is_normalized("NFC", text):
            return text
        if self._table is None:
            return self._real(text) if text else ""
        if text.isascii() and not native.without(text, _PLAIN_BYTES):
            return text.translate(self._table)
        parts: list[str] = []
        done = 0
        for stretch in _NOT_PLAIN.finditer(text):
            # The plain character on either side goes along, since a mark may combine with it.
            start, end = max(stretch.start() - 1, 0), stretch.end() + 1
            parts += text[done:start].translate(self._table), self._real(text[start:end])
            done = end
        return "".join([*parts, text[done:].translate(self._table)])
