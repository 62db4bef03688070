"""Reads text files as people save them, whatever their byte-order mark and line ends."""

import codecs
import os
import re
import stat
from collections.abc import Generator, Iterator
from functools import partial

from tokstress._data.errors import UsageError

WESTERN = "cp1252"
LONGEST_LINE = 16_000_000
_BLOCK = 1 << 16
# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    *((mark, "utf-32") for mark in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)),
    *((mark, "utf-16") for mark in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)),
)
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
            file.seek(0)
            return _declared(head, path) or _narrow(iter(partial(file.read, _BLOCK), b""), path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _declared(head: bytes, path: str) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UsageError(f"{path} is {what}; unpack it, or save it as text")
    # A stray NUL in text that is otherwise sound is part of the text.
    controls = len(re.findall(rb"[\0-\x08]", head))
    if b"\0" not in head or (controls < len(head) / 8 and "\ufffd" not in head.decode(errors="replace")[:-1]):
        return None
    # UTF-16 with no mark: the high byte of each space and line end is zero, always on the same side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > 4 * min(even, odd) and re.search(rb"\0[ \n]|[ \n]\0", head):
        return "utf-16-be" if even > odd else "utf-16-le"
    raise UsageError(f"{path} is not a text file")


def _narrow(blocks: Iterator[bytes], path: str) -> str:
    """UTF-8; or Windows-1252, as spreadsheets save, if accents stand alone as in western languages."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    line, wide = 1, False
    for block in blocks:
        try:
            wide |= not decoder.decode(block).isascii()
        except UnicodeDecodeError as error:
            before = error.object[: error.start]
            high = sum(byte > 127 for byte in block)
            if (
                not wide
                and before.isascii()
                and high < len(block) / 5
                and not re.search(rb"[\x80-\xff]{4}", block)
            ):
                return WESTERN
            line += before.count(b"\n")
            raise UsageError(f"{path}, line {line}, is not UTF-8; save the file as UTF-8") from None
        line += block.count(b"\n")
    return "utf-8" if wide or not decoder.getstate()[0] else WESTERN


def _require_short_lines(blocks: Iterator[str], path: str) -> None:
    """In a pass of its own, which is far quicker than sampling all the lines above a long one."""
    number, length = 1, 0
    for block in blocks:
        if length + len(block.partition("\n")[0]) > LONGEST_LINE:
            raise UsageError(f"{path}, line {number}, is too long: the limit is {LONGEST_LINE:,} characters")
        number += block.count("\n")
        length = len(block.rpartition("\n")[2]) + length * ("\n" not in block)


def lines(path: str, encoding: str) -> Generator[str, None, None]:
    """One line at a time, ending in a line feed if it ended in anything."""
    try:
        with open(path, encoding=encoding) as file:
            _require_short_lines(iter(partial(file.read, _BLOCK), ""), path)
            file.seek(0)
            for line in file:
                # Files that were joined keep their marks; and DOS ends a file with Ctrl-Z.
                yield line.lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeError:
        looks = "UTF-8" if encoding == WESTERN else encoding.upper()
        raise UsageError(f"{path} is cut short, or is not {looks} throughout; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
