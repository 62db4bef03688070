"""This module has what the adapters of the native libraries, fastokens and tokie, have in common."""

import importlib
import json
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from importlib import metadata
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

from tokstress.wrappers import _backends

SEPARATOR = "\0"
"""It stands between the texts of one native call. A text that contains it is left to tokenizers."""
SAMPLED_WORDS = 2_000
_COMPARED_RELEASES = {"fastokens": r"0\.3\.([5-9]|\d\d)", "tokie": r"0\.1\.4"}
"""The extra `fast` asks for the same. tokie is pinned, since the adapters rely on how it works inside."""


class Off(Exception):
    """The message says why a shortcut cannot be taken."""


class Adapter(Protocol):
    """An adapter runs one model and pre-tokenizer on a native library. Its constructor may raise `Off`."""

    library: str
    """The library's name and version."""
    separator_id: int
    boundary: re.Pattern[str]
    """A text may be cut at the end of any match, and its ids stay the same."""
    keeps_tables: bool
    """Whether the library keeps a table of words for each thread that calls it."""
    fewest_characters: int
    """With fewer than these in a call, tokenizers may be quicker."""
    samples: list[str]
    """Words of the vocabulary, on which to compare the library with tokenizers before it is used."""

    def prepare(self, text: str) -> str | None:
        """Return normalised text as the library needs it, or None if the library might get it wrong."""

    def encode(self, texts: list[str]) -> bytes:
        """Return the ids of prepared texts as 32-bit numbers, with `separator_id` between the texts."""


def load(name: str) -> tuple[Any, str]:
    """Return a library, and its name with its version."""
    try:
        library, version = importlib.import_module(name), metadata.version(name)
    except ImportError:
        raise Off(f"{name} is not installed; it comes with the extra `fast`") from None
    if not re.fullmatch(_COMPARED_RELEASES[name], version):
        raise Off(f"{name} {version} has not been compared with tokenizers; install the extra `fast`")
    return library, f"{name} {version}"


def build_tokie(tokie: Any, model: dict[str, Any]) -> Any:
    """Make a tokenizer of tokie's that has this model and nothing else. tokie reads only from files."""
    try:
        with tempfile.TemporaryDirectory(prefix="tokstress-") as folder:
            path = Path(folder, "tokenizer.json")
            path.write_text(json.dumps({"model": model}), encoding="ascii")
            return tokie.Tokenizer.from_json(str(path))
    except (OSError, tokie.TokieError) as error:
        raise Off(f"tokie could not load it from a temporary file: {error}") from None


def steps_of(backend: Any, component: str) -> list[dict[str, Any]]:
    """Describe each step of a backend's `normalizer` or `pre_tokenizer`, as tokenizer.json does."""
    whole = json.loads(_backends.component_state(backend, component) or "{}")
    if not whole:
        return []
    steps: list[dict[str, Any]] = whole.get("normalizers", whole.get("pretokenizers", [whole]))
    return steps


def sample_of(words: list[str]) -> list[str]:
    return words[:: 1 + len(words) // SAMPLED_WORDS]


def has_a_settled_category(character: str) -> bool:
    """Whether it has had the same category since Unicode 3.2. Each library follows another later version."""
    category = unicodedata.category(character)
    return category == unicodedata.ucd_3_2_0.category(character) and category not in ("Cn", "Cs")


def is_emoji(character: str) -> bool:
    """Whether it is in the blocks that are kept for pictures, which no version takes for letters."""
    return 0x1F300 <= ord(character) < 0x1FB00


def all_characters() -> Iterator[str]:
    """Yield those of the first two planes. The adapters that sort characters trust no others."""
    return map(chr, range(0x20000))


def any_but(characters: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern that matches any one character except these."""
    ranges = []
    for _, run in groupby(enumerate(sorted(map(ord, characters))), lambda each: each[1] - each[0]):
        codes = [code for _, code in run]
        ranges.append(f"\\U{codes[0]:08x}-\\U{codes[-1]:08x}")
    return re.compile(f"[^{''.join(ranges)}]")


def without(text: str, ascii_characters: bytes) -> str:
    """Drop some ASCII characters. That is ten times as quick as a pattern, which then has little to read."""
    return text.encode().translate(None, ascii_characters).decode()
