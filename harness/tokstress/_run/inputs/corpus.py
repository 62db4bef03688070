"""Samples the user's own texts from a file, which is read as a stream."""

import hashlib
import heapq
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain

from tokstress._core.errors import UsageError
from tokstress._core.wording import count
from tokstress._run.inputs import fields, tables, textfile
from tokstress._run.inputs.records import Records

LARGEST = 2 << 30
SAMPLED = 100
LONGEST_TEXT = 32_000
_FENCE = re.compile(r"```\w*\s*")


@dataclass(frozen=True)
class Sample:
    texts: tuple[str, ...]
    note: str
    """How the file was read, so that a misreading shows."""


def sample(path: str, seed: int, field: str | None = None) -> Sample:
    encoding = textfile.encoding_of(path, LARGEST)
    with closing(textfile.lines(path, encoding)) as lines:
        try:
            reader, form = _reader(lines, os.path.splitext(path)[1].lower(), field)
            texts, total = _drawn(reader, seed)
        except UsageError as error:
            raise UsageError(str(error) if path in str(error) else f"{path}: {error}") from None
    if not texts:
        raise UsageError(f"{path} holds no text")
    how = [
        form or str(reader),
        *[f"taken for {encoding}".replace("cp12", "Windows-12")] * ("utf" not in encoding),
    ]
    if cut := sum(len(text) > LONGEST_TEXT for text in texts):
        how.append(f"{cut} cut to {LONGEST_TEXT:,} characters")
    note = f"corpus: {len(texts)} of {count(total, 'text')} in {os.path.basename(path)} ({'; '.join(how)})"
    return Sample(tuple(text[:LONGEST_TEXT] for text in texts), note)


def _reader(lines: Iterator[str], suffix: str, field: str | None) -> tuple[Iterable[str], str]:
    blank, first = 0, ""
    for first in lines:
        if first.strip():
            break
        blank += 1
    if _FENCE.fullmatch(first):  # pasted from a chat, with the marks of its code block
        first = next(lines, "")
        lines, blank = ("\n" if _FENCE.fullmatch(line) else line for line in lines), blank + 1
    lines = chain(("\n" for _ in range(blank)), [first], lines)
    is_table = suffix in (".csv", ".tsv", ".tab")
    if suffix in (".jsonl", ".ndjson", ".json") or (not is_table and _is_record(first)):
        return Records(lines, field), ""
    if is_table or field is not None or tables.has_header(first):
        return tables.Table(lines, field), ""
    return (line.strip() for line in lines), "one to a line"


def _is_record(line: str) -> bool:
    """A prompt may be JSON too, so a file with another suffix must look like records of text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(line)
        record = value[0] if isinstance(value, list) and value else value
        return isinstance(record, dict) and fields.choose(list(record), None) is not None
    return False


def _drawn(texts: Iterable[str], seed: int) -> tuple[list[str], int]:
    """The texts with the largest seeded hashes, so neither their order nor the file's form matters."""
    salt = hashlib.sha256(str(seed).encode()).digest()
    ranks: list[bytes] = []
    kept: dict[bytes, str] = {}
    total = 0
    for text in texts:
        if not text or text.isspace():
            continue
        total += 1
        rank = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8, key=salt).digest()
        if rank not in kept and (len(ranks) < SAMPLED or rank > ranks[0]):
            kept[rank] = text[: LONGEST_TEXT + 1]
            heapq.heappush(ranks, rank)
            if len(ranks) > SAMPLED:
                del kept[heapq.heappop(ranks)]
    return [kept[rank] for rank in sorted(kept)], total
