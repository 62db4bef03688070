"""Which row of a table is its header. A row of data can hold a word like "question" too."""

from collections.abc import Iterable, Sequence
from itertools import dropwhile
from statistics import fmean

from tokstress._core.errors import UsageError
from tokstress._run.inputs import fields
from tokstress._run.inputs.rows import Row, is_number

_TITLE_ROWS = 20
_COMPARED = 200


def find(top: Sequence[Row], wanted: str | None) -> tuple[int, int] | None:
    """The places of the header among the first rows, and of the texts in it."""
    named = [
        (place, column)
        for place, row in enumerate(top[:_TITLE_ROWS])
        if len(row.cells) <= fields.MOST and (column := fields.choose(row.cells, wanted)) is not None
    ]
    # A title may look like the header of one column, so a wider header below it goes first.
    lone = [(place, column) for place, column in named if _is_lone(top[place])]
    for place, column in named:
        if (place, column) not in lone and _heads_several(top, place, column, wanted):
            return place, column
    if wanted or not lone or (len(top[0].cells) == 1 and top[0].cells[0] in fields.LIKELY):
        return next(iter(lone), None)
    if len(top[lone[0][0]].cells) == 1 and is_table(rest := top[lone[0][0] + 1 :]) and is_even(rest):
        return None  # it is a title, above a header that names no text
    names = [(place, column) for place, column in lone if fields.is_name(top[place].cells[column])]
    # A plural above another name may be its title, as "Prompts" above "text".
    if names and names[0][0] == 0 and not (names[1:] and names[1][0] == 1 and top[0].cells[0].endswith("s")):
        return names[0]
    if set_off := [(place, column) for place, column in names if _is_set_off(top, place)]:
        return set_off[0]
    for place, column in [each for each in names if each[0]] or [each for each in lone if each[0] == 0]:
        raise UsageError(
            f"line {top[place].number}, {top[place].cells[column][:60]!r}, could be the header or a text. "
            f"Give {fields.OPTION} that name if it is the header, or 1 if there is none"
        )
    return None


def _mostly(facts: Iterable[bool]) -> bool:
    return fmean(list(facts) or [1]) > 0.6


def is_table(top: Sequence[Row]) -> bool:
    """Whether, below any titles, these rows have several columns and not just commas in their texts."""
    parted = (row.is_tight or (row.filled > 1 and any(map(is_number, row.cells[:2]))) for row in top)
    body = list(dropwhile(lambda each: not each, parted))
    return len(body) >= min(2, len(top) or 1) and _mostly(body)


def is_even(top: Sequence[Row]) -> bool:
    return _mostly(len(row.cells) == len(top[-1].cells) > 1 for row in top)


def _is_lone(row: Row) -> bool:
    """pandas leaves its index unnamed, so a name in the last of several cells is not."""
    return row.filled == 1 and (len(row.cells) == 1 or not row.cells[-1])


def _is_set_off(top: Sequence[Row], place: int) -> bool:
    """Below comments; or below a blank row, in a file that is not double-spaced."""
    gaps = [top[n].number > top[n - 1].end + 1 for n in range(max(place, 1), min(place + 3, len(top)))]
    are_comments = all(row.cells[0].startswith("# ") for row in top[:place])
    return bool(place) and (are_comments or (gaps[0] and not (gaps[1:] and all(gaps))))


def _heads_several(top: Sequence[Row], place: int, column: int, wanted: str | None) -> bool:
    row = top[place]
    below = [each.cells for each in top[place + 1 :][:_COMPARED] if each.cells != row.cells]
    under = [[cells[n] for cells in below if any(cells[n : n + 1])] for n in range(len(row.cells))]

    def is_title(above: Row) -> bool:
        return _is_lone(above) or (row.is_tight and not above.is_tight)

    others = [(cell, under[n]) for n, cell in enumerate(row.cells) if n != column and (cell or not n)]
    longest = max(map(len, under[column]), default=0)
    is_data = any(
        is_number(cell) or cell in cells or (cell.count(" ") > 1 and len(cell) > longest)
        for cell, cells in others
    )
    doubts = [not (_is_set_off(top, place) or all(map(is_title, top[:place])))]
    if wanted is None or place:
        split = [len(cells) > 1 for cells in below]
        doubts += [is_data, not (_mostly(split) or (row.is_tight and not place and any(split)))]
    if wanted is None:
        doubts.append(not fields.is_name(row.cells[column]))
    # A word above a column of numbers is the mark of a header, and outweighs one doubt.
    return sum(doubts) <= any(
        cells and all(map(is_number, cells)) and not is_number(cell) for cell, cells in others
    )
