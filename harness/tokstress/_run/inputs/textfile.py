"""This module turns a file's bytes into lines. It never guesses an encoding."""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

from tokstress._core.errors import UsageError

LONGEST_LINE = 16_000_000
"""The most characters that we hold in memory as one line, one cell or one JSON document."""

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# The "surrogateescape" handler leaves one of these for each bad byte, which lets an error name the line.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class EncodingError(UsageError):
    """The file is not in the encoding that it was read with. The caller knows what to advise."""


def open_binary(path: str, largest: int) -> io.BufferedReader:
    """Open an ordinary file of at most `largest` bytes."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise UsageError("it is a folder, not a file")
        if not stat.S_ISREG(status.st_mode):
            raise UsageError("it is a pipe or a device, not a file")
        if status.st_size > largest:
            raise UsageError(f"it is too large: the limit is {largest >> 20:,} MiB")
        return open(path, "rb")
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None


def marked_encoding(file: io.BufferedReader) -> str | None:
    """Return the encoding that the file's byte-order mark declares, if it has one."""
    start = file.peek(4)
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)


def lines(file: BinaryIO, encoding: str, *, allow_nul: bool = False) -> Iterator[str]:
    """Yield each line, with a line feed in place of CRLF or CR.

    A NUL is refused by default, because UTF-16 with no mark often decodes as UTF-8 that is full of them.
    """
    number = 0
    try:
        with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
            while line := text.readline(LONGEST_LINE + 1):
                number += 1
                if len(line) > LONGEST_LINE and not line.endswith("\n"):
                    raise UsageError(f"line {number} is too long: the limit is {LONGEST_LINE:,} characters")
                if "\0" in line and not allow_nul:
                    raise EncodingError(
                        f"line {number} has a NUL, as binary files and UTF-16 with no byte-order mark do"
                    )
                if not line.isascii() and _UNDECODED_BYTE.search(line):
                    raise EncodingError(f"line {number} is not valid {encoding.upper()}")
                yield line.removeprefix(
                    "\ufeff"
                )  # on any line, since files that were joined keep their marks
    except UnicodeError:
        raise EncodingError(f"it is cut short, or is not valid {encoding.upper()}") from None
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None
