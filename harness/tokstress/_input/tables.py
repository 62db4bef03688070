"""The texts in one column of a CSV file, whatever its delimiter and whatever stands above its header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from tokstress._data.errors import UsageError
from tokstress._input import fields
from tokstress._input.textfile import LONGEST_LINE

_ONE_COLUMN = "\x1f"
"""A delimiter that no file uses, so that a lone column keeps its commas, quoted or not."""
_DELIMITERS = (",", ";", "\t", "|")
_LOOKED_AT = 200
_TITLE_ROWS = 20
_LONGEST_NAME = 60
_WORDS_IN_A_NAME = 3
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: Sequence[str]
    column: int
    start: int = 0
    """How many lines stand above the first row of data."""


class Table:
    def __init__(self, lines: Iterator[str], wanted: str | None) -> None:
        head, size = [], 0
        for line in islice(lines, _LOOKED_AT):
            head.append(line)
            if (size := size + len(line)) > LONGEST_LINE:
                break
        if head and _HINT.fullmatch(head[0].strip("\n ")):  # Excel's; the header tells as much
            head[0] = "\n"
        named = None if wanted and wanted.isdecimal() else _with_header(head, wanted)
        self._layout = named or _without_header(head, wanted)
        self._lines = chain(head[self._layout.start :], lines)

    def __str__(self) -> str:
        header, column = self._layout.header, self._layout.column
        return f"CSV, column {header[column]!r}" if header else f"CSV, column {column + 1}"

    def __iter__(self) -> Iterator[str]:
        layout = self._layout
        for number, row in _rows(self._lines, layout.delimiter, layout.start):
            if layout.header and any(row[len(layout.header) :]):
                raise UsageError(
                    f"line {number} has more cells than the header; a text that holds "
                    f"{layout.delimiter!r} must be in double quotes"
                )
            if layout.column < len(row) and row != layout.header:  # files that were joined repeat it
                yield row[layout.column]


def has_header(line: str) -> bool:
    """For a file whose name does not say that it is a table."""
    rows = [line.strip().split(delimiter) for delimiter in _DELIMITERS]
    return any(
        len(row) > 1
        and all(re.fullmatch(r'"?\w+( \w+)?"?', cell) for cell in row)
        and fields.choose(row, None) is not None
        for row in rows
    )


def _rows(lines: Iterable[str], delimiter: str, above: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its last line."""
    # Blanks after a closing quote are harmless. Strictness is for a quote that never closes, which would
    # otherwise swallow the rows below it.
    padding = re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(delimiter)}|$)')
    tidy = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    limit, first = csv.field_size_limit(LONGEST_LINE), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield above + reader.line_num, cells
            first = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"line {above + first} has a quote that does not close its cell ({error}); "
            'a quote inside a text is written ""'
        ) from None
    finally:
        csv.field_size_limit(limit)


def _some_rows(lines: Iterable[str], delimiter: str) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    with suppress(UsageError):  # the wrong delimiter, or the head ends inside a cell
        rows.extend(_rows(lines, delimiter))
    return rows


def _evenness(lines: Sequence[str], delimiter: str, width: int) -> float:
    """The part of the rows that have this many cells."""
    widths = [len(row) for _, row in _some_rows(lines, delimiter)]
    return sum(2 <= each <= width + 1 for each in widths) / len(widths) if widths else 1.0


def _with_header(head: Sequence[str], wanted: str | None) -> _Layout | None:
    """A title may look like the header of one column, so a wider header below it wins if the rows fit."""
    lone: _Layout | None = None
    top = [(number, line) for number, line in enumerate(head, 1) if line.strip("".join(_DELIMITERS) + ' "\n')]
    for number, line in top[:_TITLE_ROWS]:
        rows = {d: row for d in (_ONE_COLUMN, *_DELIMITERS) for _, row in _some_rows([line], d)}
        delimiter = max(rows, key=lambda each: len(rows[each]), default=None)
        if delimiter is None or max(map(len, row := rows[delimiter])) > _LONGEST_NAME:
            continue
        if (column := fields.choose(row, wanted)) is None:
            continue
        layout = _Layout(delimiter, row, column, number)
        if sum(map(bool, row)) > 1:
            if _evenness(head[number:], delimiter, len(row)) > 0.6 or number == top[0][0]:
                return layout
        elif lone is None or (number == next(n for n, _ in top if n > lone.start) and " " not in row[column]):
            lone = layout
    below = _columns(head[lone.start :]) if lone and lone.delimiter == _ONE_COLUMN and not wanted else None
    if below and all(len(cell.split()) <= _WORDS_IN_A_NAME for cell in below[1]):
        return None  # it was only a title, above a header that does not say which column holds the texts
    return lone


def _columns(lines: Sequence[str]) -> tuple[str, list[str]] | None:
    """The delimiter and the first full row, if the lines make a table of several columns."""
    for delimiter in _DELIMITERS:
        rows = [row for _, row in _some_rows(lines, delimiter)]
        full = [row for row in rows if len(row) == len(rows[-1]) > 1]
        if len(full) > 0.6 * len(rows):
            return delimiter, next((row for row in full if all(row)), full[0])
    return None


def _without_header(head: Sequence[str], wanted: str | None) -> _Layout:
    delimiter, first = _columns(head) or (_ONE_COLUMN, next(iter(_some_rows(head, _ONE_COLUMN)), (0, []))[1])
    if wanted is not None and wanted.isdecimal() and 0 < int(wanted) <= len(first):
        return _Layout(delimiter, (), int(wanted) - 1)
    if wanted is not None:
        raise UsageError(f"there is no column {wanted!r}; the first row has {fields.listed(first)}")
    if len(first) > 1 or (first and " " not in first[0]):
        raise UsageError(
            f"no column is clearly the text; the first row has {fields.listed(first)}. Give {fields.OPTION} "
            "the column's name, or its number if there is no header"
        )
    return _Layout(delimiter, (), 0)
