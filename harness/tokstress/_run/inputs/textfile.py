"""Reads text files as people save them, whatever their encoding and line ends."""

import os
import re
import stat
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain

from tokstress._core.errors import UsageError

LONGEST_LINE = 16_000_000
_BLOCK = 1 << 16
# UTF-32 first: its little-endian mark starts with UTF-16's.
_GUESSWORK = 0.001
_HEAD_START = 0.025
"""For Windows-1252: a few accents fit several code pages about equally, and it is by far the most used."""
_NOT_TEXT = {
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet or a document",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF file",
    b"{\\rtf": "rich text",
}


def encoding_of(path: str, largest: int) -> str:
    """Refuses a file that is not text, or has more than `largest` bytes."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise UsageError(f"cannot read {path}: it is {what}, not a file")
        if status.st_size > largest:
            raise UsageError(f"{path} is too large: the limit is {largest >> 20:,} MiB")
        with open(path, "rb") as file:
            head = file.read(_BLOCK)
            for magic, what in _NOT_TEXT.items():
                if head.startswith(magic):
                    raise UsageError(f"{path} is {what}; unpack it, or save it as text")
            blocks = chain([head], iter(partial(file.read, _BLOCK), b""))
            telling = next((each for each in blocks if not each.isascii() or b"\0" in each), b"")
            encoding = _detected(telling + file.readline(_BLOCK))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if encoding is None:
        raise UsageError(f"{path} is not a text file, or its encoding is unclear; save it as UTF-8")
    return encoding


def _detected(sample: bytes) -> str | None:
    # What starts as UTF-8 is held to it: a file that was joined from two encodings has no right reading.
    if b"\0" not in sample and not re.match(
        "[\0-\x7f]*[\udc80-\udcff]", sample.decode(errors="surrogateescape")
    ):
        return "utf-8"
    import chardet

    if b"\0" not in sample:
        sample = b"".join(line for line in sample.splitlines(keepends=True) if not line.isascii())
    web = chardet.EncodingEra.MODERN_WEB
    guesses = chardet.detect_all(sample, ignore_threshold=True, encoding_era=web, compat_names=False)
    best = max(guesses, key=lambda each: each["confidence"] + _HEAD_START * (each["encoding"] == "cp1252"))
    return best["encoding"] if best["confidence"] > _GUESSWORK else None


def _require_sound_lines(blocks: Iterator[str], path: str, encoding: str) -> None:
    """In a pass of its own, which is far quicker than sampling all the lines above a bad one."""
    number, length = 1, 0
    for block in blocks:
        if length + len(block.partition("\n")[0]) > LONGEST_LINE:
            raise UsageError(f"{path}, line {number}, is too long: the limit is {LONGEST_LINE:,} characters")
        if bad := not block.isascii() and re.search("[\udc80-\udcff]", block):
            number += block.count("\n", 0, bad.start())
            raise UsageError(f"{path}, line {number}, is not {encoding.upper()}; save the file as UTF-8")
        number += block.count("\n")
        length = len(block.rpartition("\n")[2]) + length * ("\n" not in block)


def lines(path: str, encoding: str) -> Generator[str, None, None]:
    """One line at a time, ending in a line feed if it ended in anything."""
    try:
        with open(path, encoding=encoding, errors="surrogateescape") as file:
            _require_sound_lines(iter(partial(file.read, _BLOCK), ""), path, encoding)
            file.seek(0)
            for line in file:
                # Files that were joined keep their marks; and DOS ends a file with Ctrl-Z.
                yield line.lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeError:
        raise UsageError(
            f"{path} is cut short, or is not {encoding.upper()} throughout; save it as UTF-8"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
