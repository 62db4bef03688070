"""This module samples the user's own texts from a file, which it reads as a stream.

The file's suffix gives its format, and a byte-order mark its encoding. Where that leaves two readings, we
refuse the file and name the option that settles it. An option that the user gave is always believed.
"""

import codecs
import hashlib
import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from tokstress._core.errors import UsageError
from tokstress._core.wording import count
from tokstress._run.inputs import fields, textfile
from tokstress._run.inputs.records import Records
from tokstress._run.inputs.tables import DELIMITERS, Quotes, Table

LARGEST_FILE = 2 << 30
SAMPLE_SIZE = 100
LONGEST_TEXT = 32_000
FORMATS = ("lines", "jsonl", "json", "csv", "tsv")

_FORMAT_OF_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
}
_NOT_PLAIN_TEXT = (".gz", ".zst", ".xz", ".zip", ".parquet", ".xlsx", ".xls", ".docx", ".pdf", ".rtf")
_START_OF_JSON = re.compile(r'\[?\s*\{\s*"|\["|[\[{]+$')


@dataclass(frozen=True)
class Source:
    """A corpus file, with what the user's `--corpus-*` options say about it."""

    path: str
    format: str | None = None
    encoding: str | None = None
    field: str | None = None
    delimiter: str | None = None
    skip_lines: int = 0

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Source":
        given = {
            key.removeprefix("corpus_"): value
            for key, value in options.items()
            if key.startswith("corpus_") and value is not None
        }
        return cls(options["corpus"], **given)


@dataclass(frozen=True)
class Sample:
    texts: tuple[str, ...]
    note: str
    """The report's line on how the file was read, so that the user can spot a wrong column."""


class _Reader(Protocol):
    def __iter__(self) -> Iterator[str]:
        """Yield every text in the file."""

    def describe(self) -> str:
        """Say how the file was read. This is called after the last text."""


def sample(source: Source, seed: int) -> Sample:
    """Read the whole file, and return up to `SAMPLE_SIZE` distinct texts from it."""
    try:
        _check_options(source)
        with textfile.open_binary(source.path, LARGEST_FILE) as file:
            named = codecs.lookup(source.encoding).name if source.encoding else ""
            encoding = textfile.marked_encoding(file) or named or "utf-8"
            lines = textfile.lines(file, encoding, allow_nul=named.startswith("utf"))
            reader = _reader(_blank_out(lines, source.skip_lines), source)
            texts, total = _draw(reader, seed)
        if not texts:
            raise UsageError("it holds no text")
    except textfile.EncodingError as error:
        raise UsageError(
            f"{source.path}: {error}. Save it as UTF-8, or name its encoding with --corpus-encoding, such as "
            "cp1252 (Western Windows), mac-roman, utf-16-le, or utf-8 if a text really holds a NUL"
        ) from None
    except UsageError as error:
        raise UsageError(f"{source.path}: {error}") from None

    facts = [reader.describe()]
    if encoding == named:
        facts.append(f"read as {source.encoding}")
    if cut := sum(len(text) > LONGEST_TEXT for text in texts):
        facts.append(f"{cut} cut to {LONGEST_TEXT:,} characters")
    name = os.path.basename(source.path)
    note = f"corpus: {len(texts)} of {count(total, 'text')} in {name} ({'; '.join(facts)})"
    return Sample(tuple(text[:LONGEST_TEXT] for text in texts), note)


def _check_options(source: Source) -> None:
    if source.format not in (None, *FORMATS):
        raise UsageError(f"--corpus-format must be one of {', '.join(FORMATS)}; got {source.format!r}")
    if source.delimiter not in (None, "tab", *DELIMITERS):
        raise UsageError(f"--corpus-delimiter must be ',', ';', '|' or tab; got {source.delimiter!r}")
    if type(source.skip_lines) is not int or source.skip_lines < 0:
        raise UsageError(f"--corpus-skip-lines must be a whole number, 0 or more; got {source.skip_lines!r}")
    if not isinstance(source.field, str | None):
        raise UsageError(f"--corpus-field must be a string; got {source.field!r}")
    try:
        "a".encode(source.encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"unknown --corpus-encoding {source.encoding!r}; give one of Python's names, such as cp1252"
        ) from None


def _blank_out(lines: Iterator[str], skipped: int) -> Iterator[str]:
    """Skipped lines become blank ones, so that errors still give the file's own line numbers."""
    for number, line in enumerate(lines, 1):
        yield line if number > skipped else "\n"


def _reader(lines: Iterator[str], source: Source) -> _Reader:
    suffix = os.path.splitext(source.path)[1].lower()
    if source.format is None and suffix in _NOT_PLAIN_TEXT:
        raise UsageError(f"a {suffix} file is not plain text; unpack it, or export it as text, CSV or JSON")
    implied = _FORMAT_OF_SUFFIX.get(suffix, "lines")
    form = source.format or implied

    if form in ("csv", "tsv"):
        delimiter = source.delimiter or ("tab" if "tsv" in (form, implied) else None)
        quotes: Quotes = "wrap cells"
        if form == "tsv":
            quotes = "are text" if source.format else "unknown"
        return Table(lines, source.field, "\t" if delimiter == "tab" else delimiter, quotes)
    if form in ("json", "jsonl"):
        return Records(lines, source.field, one_per_line=form == "jsonl")
    if source.field is not None or source.delimiter is not None:
        raise UsageError(
            "it is read as one text to a line, so --corpus-field and --corpus-delimiter do not apply. "
            "If it is a table or JSON, give --corpus-format csv, tsv, jsonl or json"
        )
    return _Lines(lines, is_certain=source.format is not None)


class _Lines:
    """A reader for plain text, in which each line is one text."""

    def __init__(self, lines: Iterator[str], *, is_certain: bool) -> None:
        self._lines = lines
        self._is_certain = is_certain

    def describe(self) -> str:
        return "one to a line"

    def __iter__(self) -> Iterator[str]:
        must_check = not self._is_certain
        for number, line in enumerate(self._lines, 1):
            text = line.strip()
            if text and must_check:
                _require_plain(text, number)
                must_check = False
            yield text


def _require_plain(first: str, number: int) -> None:
    """Tables and JSON get saved as .txt too. Read as lines, their markup would pass for the user's texts."""
    cells = [cell.strip('" ') for cell in re.split(f"[{DELIMITERS}]", first[:1000])]
    if _START_OF_JSON.match(first):
        looks_like, formats = "JSON", "jsonl or json"
    elif "\t" in first or fields.choose(cells) is not None:
        looks_like, formats = "the first row of a table", "csv or tsv"
    else:
        return
    raise UsageError(
        f"line {number} looks like {looks_like}. If it is, give --corpus-format {formats}; "
        "if each line is one text, give --corpus-format lines"
    )


def _draw(texts: Iterable[str], seed: int) -> tuple[list[str], int]:
    """Return the texts with the largest seeded hashes, and how many texts there were.

    Neither the order of the texts nor the file's format changes the result. A stored baseline is only
    compared with a run on the same sample, so the hash must stay as it is.
    """
    salt = hashlib.sha256(str(seed).encode()).digest()
    ranks: list[bytes] = []  # a heap of the keys of `kept`
    kept: dict[bytes, str] = {}
    total = 0
    for text in texts:
        if not text or text.isspace():
            continue
        total += 1
        rank = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8, key=salt).digest()
        if rank not in kept and (len(ranks) < SAMPLE_SIZE or rank > ranks[0]):
            kept[rank] = text[: LONGEST_TEXT + 1]  # one more, so that the caller can tell that it was cut
            heapq.heappush(ranks, rank)
            if len(ranks) > SAMPLE_SIZE:
                del kept[heapq.heappop(ranks)]
    return [kept[rank] for rank in sorted(kept)], total
