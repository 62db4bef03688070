"""The rows of a CSV file, each with the lines that it was written on."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokstress._core.errors import UsageError
from tokstress._run.inputs.textfile import LONGEST_LINE

QUOTING = 'Put a text that holds a quote in quotes, with its own written "", or save the texts as .txt'
is_number = re.compile(r"[-+]?\d[\d.,:/-]*").fullmatch
"""Dates too."""


class Row(NamedTuple):
    number: int
    """Of its first line."""
    cells: list[str]
    lines: list[str]
    delimiter: str

    @property
    def end(self) -> int:
        return self.number + len(self.lines) - 1

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_tight(self) -> bool:
        """Parted as a program writes cells. In prose a blank follows each comma."""
        mark = re.escape(self.delimiter)
        return len(self.cells) > 1 and bool(re.search(f"{mark}[^ \n{mark}]", "".join(self.lines)))

    def has_stray_quotes(self, width: int) -> bool:
        """Two quotes that belong to texts make one cell of all between them, and that is valid CSV."""
        if len(self.lines) == 1 and len(self.cells) >= width:
            return False
        first, last = (self.lines[end].split(self.delimiter, width) for end in (0, -1))
        numbers, others = ([bool(is_number(cell.strip())) for cell in line] for line in (first, last))
        # A text may well have a comma on each of its lines. It has a tab there only as an indent.
        telling = any(numbers) or (self.delimiter == "\t" and bool(last[0]))
        return len(first) == width > 1 and numbers == others and telling


def read(lines: Iterable[str], delimiter: str, above: int = 0, *, strict: bool = True) -> Iterator[Row]:
    """Each row that is not blank. Strictness is for a quote that never closes."""
    padding = re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(delimiter)}|$)')
    taken: list[str] = []

    def tidy(line: str) -> str:
        taken.append(line)
        return padding.sub(r"\1", line) if '" ' in line else line  # blanks after a closing quote

    reader = csv.reader(map(tidy, lines), delimiter=delimiter, skipinitialspace=True, strict=strict)
    limit, number = csv.field_size_limit(LONGEST_LINE), above + 1
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield Row(number, cells, taken, delimiter)
            number, taken = number + len(taken), []
    except csv.Error as error:
        why = f"line {number} has a quote that does not close its cell ({error}). {QUOTING}"
        raise UsageError(why) from None
    finally:
        csv.field_size_limit(limit)
