"""The texts in one column of a CSV file. Where it could be read in two ways, the user is asked."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile

from tokstress._core.errors import UsageError
from tokstress._core.wording import count
from tokstress._run.inputs import fields, headers, rows
from tokstress._run.inputs.rows import Row

_ONE_COLUMN = "\x1f"
"""A delimiter that no file uses, so that a lone column keeps its commas, quoted or not."""
_DELIMITERS = ("\t", ";", "|", ",")
_SNIFFED, _LOOKED_AT = 8000, 100_000
"""Characters."""
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_AS_LINES = "If each line is one text, name the file .txt and give no field"


class Table:
    def __init__(self, lines: Iterator[str], wanted: str | None) -> None:
        head, size = [], 0
        for line in lines:
            head.append(line)
            if (size := size + len(line)) > _LOOKED_AT:
                break
        if head and _HINT.fullmatch(head[0].strip("\n ")):  # Excel's; the rows tell as much
            head[0] = "\n"
        top = list(rows.read(head, _delimiter("".join(head)[:_SNIFFED]), strict=False))
        if size > _LOOKED_AT and top[1:]:
            top.pop()  # it may be cut
        self._header: Sequence[str] = ()
        self._titles = self._repeats = self._spanning = start = 0
        if not (wanted and wanted.isdecimal()) and (found := headers.find(top, wanted)):
            self._titles, self._column = found
            header = top[self._titles]
            self._header, start = header.cells, header.end
            self._width = len(header.cells) if header.filled > 1 else self._column + 1
        else:
            self._column, self._width = _without_header(top, wanted)
        delimiter = top[0].delimiter if max(self._width, len(self._header)) > 1 else _ONE_COLUMN
        self._rows = rows.read(chain(head[start:], lines), delimiter, start)

    def __str__(self) -> str:
        name = repr(self._header[self._column]) if self._header else f"{self._column + 1}, no header"
        passed = ((self._titles, "title"), (self._repeats, "repeated header"))
        told = [f"{count(number, what)} passed over" for number, what in passed if number]
        told += [f"{count(self._spanning, 'row')} of several lines"] * bool(self._spanning)
        return "; ".join([f"CSV, column {name}", *told])

    def __iter__(self) -> Iterator[str]:
        for row in self._rows:
            if row.cells == self._header:  # files that were joined repeat it
                self._repeats += 1
            elif flaw := self._flaw(row):
                raise UsageError(f"line {row.number} {flaw}")
            else:
                self._spanning += len(row.lines) > 1
                yield from row.cells[self._column : self._column + 1]

    def _flaw(self, row: Row) -> str:
        if row.has_stray_quotes(self._width):
            return f"has a quote that joins cells, up to line {row.end}. {rows.QUOTING}"
        # Only a header vouches for a row that lacks its last cells.
        is_short = len(row.cells) < (self._column + 1 if self._header else self._width)
        if any(row.cells[self._width :]) or (
            is_short and not all(map(rows.is_number, filter(None, row.cells)))
        ):
            return (
                f"has {'fewer' if is_short else 'more'} cells than "
                f"{'the header' if self._header else 'other rows'}; "
                f"a text that holds {row.delimiter!r} or a line break must be in double quotes"
            )
        return ""


def has_header(line: str) -> bool:
    """For a file whose name does not say that it is a table."""
    return len(line) < _LOOKED_AT and any(
        len(row := line.strip().split(delimiter)) > 1
        and all(re.fullmatch(r'"?\w+( \w+)?"?', cell) for cell in row)
        and fields.choose(row, None) is not None
        for delimiter in _DELIMITERS
    )


def _delimiter(sample: str) -> str:
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, list(_DELIMITERS))
    return (dialect and dialect.delimiter) or ","


def _without_header(top: Sequence[Row], wanted: str | None) -> tuple[int, int]:
    """The column, and how many there are."""
    if not top:
        return 0, 1
    number = int(wanted) if wanted and wanted.isdecimal() and len(wanted) < 10 else 0
    split = list(dropwhile(lambda row: len(row.cells) == 1, top))
    width = min((len(row.cells) for row in split if len(row.cells) > 1), default=1)
    is_table, is_even = headers.is_table(top), headers.is_even(top)
    if not (is_table or is_even):
        width, first = 1, [top[0].cells[0] if len(top[0].cells) == 1 else top[0].lines[0].strip()]
    else:
        first = next((row for row in split if row.is_tight), split[0]).cells
    if number == 1 and is_even and not is_table:
        raise UsageError(
            f"each {top[0].delimiter!r} has a blank after it, so it may be part of a text. {_AS_LINES}; "
            "if not, take those blanks out"
        )
    if 0 < number <= width or (wanted is None and width == 1 and " " in first[0]):
        return max(number, 1) - 1, width
    problem = "no column is clearly the text" if wanted is None else f"there is no column {wanted!r}"
    raise UsageError(
        f"{problem}; the first row has {fields.listed(first)}. Give {fields.OPTION} the column's name, or "
        f"its number, from 1, if there is no header. {_AS_LINES}"
    )
