"""This module reads the texts in one column of a CSV or TSV file, whose first row is its header."""

import csv
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Literal

from tokstress._core.errors import UsageError
from tokstress._core.wording import count
from tokstress._run.inputs import fields
from tokstress._run.inputs.textfile import LONGEST_LINE

DELIMITERS = ",;|\t"
Quotes = Literal["wrap cells", "are text", "unknown"]
"""What double quotes mean. A TSV file may be meant either way: Excel wraps cells, and most datasets don't."""

_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=([,;|\t])"?\n?', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')


class Table:
    """A reader for one column. `column` is its name, or its number if the table has no header."""

    def __init__(
        self, lines: Iterator[str], column: str | None, delimiter: str | None, quotes: Quotes
    ) -> None:
        self._lines = lines
        self._column = column
        self._delimiter = delimiter
        self._quotes = quotes
        self._header: list[str] = []
        self._position = 0
        self._repeated_headers = 0
        self._multiline_rows = 0

    def describe(self) -> str:
        form = "CSV" if self._quotes == "wrap cells" else "TSV"
        column = repr(self._header[self._position]) if self._header else f"{self._column}, no header"
        facts = [f"{form}, column {column}"]
        if self._repeated_headers:
            facts.append(f"{count(self._repeated_headers, 'repeated header')} passed over")
        if self._multiline_rows:  # two stray quotes join rows and are still valid CSV; only this shows them
            facts.append(f"{count(self._multiline_rows, 'row')} of several lines")
        return "; ".join(facts)

    def __iter__(self) -> Iterator[str]:
        with closing(self._rows()) as rows:
            first_number, first = next(rows, (0, []))
            if not first:
                return
            self._find_column(first_number, first)
            if not self._header:
                yield first[self._position]
            # A spreadsheet pads a title with empty cells, so a cell past the last name is a mistake too.
            named = max((position + 1 for position, name in enumerate(self._header) if name), default=None)
            for number, cells in rows:
                width = len(first)
                if len(cells) == width and named and any(cells[named:]):
                    width = named
                if len(cells) != width:
                    raise UsageError(
                        f"line {number} has {count(len(cells), 'cell')}, but line {first_number} has "
                        f"{width}. Put double quotes around a text with {self._delimiter!r} or a line break. "
                        "If another character separates the cells, give --corpus-delimiter; "
                        "if there is a title above the header, give --corpus-skip-lines N"
                    )
                if cells == self._header:  # files that were joined repeat it
                    self._repeated_headers += 1
                else:
                    yield cells[self._position]

    def _find_column(self, number: int, first: list[str]) -> None:
        position = None
        if self._column is None or not re.fullmatch("[0-9]{1,9}", self._column):
            self._header = first
            position = fields.choose(first, self._column)
        elif 1 <= int(self._column) <= len(first):
            position = int(self._column) - 1
        if position is None:
            problem = "no column is clearly the text"
            if self._column is not None:
                problem = f"there is no column {self._column!r}"
            raise UsageError(
                f"{problem}: line {number} has {fields.listed(first)}. Give --corpus-field the column's "
                "name, or its number from 1 if there is no header. Or give --corpus-skip-lines N if that "
                "line is a title, --corpus-delimiter if it was split wrongly, or --corpus-format lines if "
                "each line is one text"
            )
        if self._header.count(first[position]) > 1:
            raise UsageError(f"line {number} has two columns named {first[position]!r}; rename one")
        self._position = position

    def _rows(self) -> Generator[tuple[int, list[str]], None, None]:
        """Yield the cells of each row that is not blank, with the number of the row's first line."""
        start, lines = self._from_first_row()
        assert self._delimiter is not None
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self._quotes == "wrap cells" else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=self._delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )
        number = start
        old_limit = csv.field_size_limit(LONGEST_LINE)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if self._quotes == "unknown" and any(map(_may_be_wrapped, cells)):
                    raise UsageError(
                        f"line {number} has a cell in double quotes. Give --corpus-format csv if quotes wrap "
                        "cells, as Excel and pandas write them, or --corpus-format tsv if they are text"
                    )
                if start + reader.line_num > number + 1:
                    self._multiline_rows += 1
                if any(cells):
                    yield number, cells
                number = start + reader.line_num
        except csv.Error as error:
            raise UsageError(
                f"line {number} has a quote that does not close its cell ({error}). In CSV, a text that "
                'holds a quote is wrapped in quotes, and its own are written ""'
            ) from None
        finally:
            csv.field_size_limit(old_limit)

    def _from_first_row(self) -> tuple[int, Iterable[str]]:
        """Settle the delimiter. Return the number of the first row's line, and the lines from there on."""
        for number, line in enumerate(self._lines, 1):
            if declared := _EXCEL_DELIMITER_LINE.fullmatch(line):
                self._delimiter = self._delimiter or declared[1]
            elif line.strip():
                self._delimiter = self._delimiter or _only_delimiter(line, number)
                return number, chain([line], self._lines)
        self._delimiter = self._delimiter or ","
        return 1, []


def _only_delimiter(line: str, number: int) -> str:
    """Return the one delimiter that this line has outside quotes, or a comma if it has none."""
    unquoted = _QUOTED.sub("", line)
    found = [each for each in DELIMITERS if each in unquoted]
    if len(found) > 1:
        raise UsageError(
            f"line {number} has both {found[0]!r} and {found[1]!r}; "
            "give --corpus-delimiter the one that separates its cells"
        )
    return found[0] if found else ","


def _may_be_wrapped(cell: str) -> bool:
    """Could CSV's quoting have written this cell, or its first line? `"Hi," she said` could not be."""
    return cell.startswith('"') and '"' not in cell[1:].replace('""', "").removesuffix('"')
