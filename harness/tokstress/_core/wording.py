"""Describes calls and outcomes in words that fit on one line."""

import json
import reprlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokstress._core import operations, values
from tokstress._core.calls import CALL, EDIT, FLOOD, IGNORED, READ, WRITE, Call, Outcome
from tokstress._core.traits import TRAITS, distance

LISTED = 6
"""The most calls that a finding lists in full."""
_LONGEST_INLINE_VALUE = 24
_brief = reprlib.Repr()
_brief.maxstring = 72
_brief.maxlist = 10
_brief.maxlevel = 3


def brief(value: Any) -> str:
    """Return a shortened repr of the value."""
    return _brief.repr(value)


def count(number: int, noun: str) -> str:
    """Return the number with its noun, such as "1 call" or "2 calls"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    """Join the first few names, and say how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = (), gap: int = 2) -> list[str]:
    """Return the lines of an aligned table. The columns whose indexes are in `right` are right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    cells = (zip(sides, row, widths, strict=True) for row in rows)
    return [(" " * gap).join(side(cell, width) for side, cell, width in row).rstrip() for row in cells]


class Names:
    """Writes calls for a finding. It gives long arguments short names, which `legend` then explains."""

    def __init__(self, subject: str = "") -> None:
        self.subject = subject or TRAITS.get().name
        self._names: dict[str, tuple[str, Any]] = {}

    def spell(self, call: Call) -> str:
        """Return the call as a line of Python, or as near to one as fits."""
        if operation := operations.find(call.method):
            return operation.spell(call, self)
        if call.method in (EDIT, IGNORED):
            return self.spell(replace(call, method=call.args[0], args=call.args[1:]))
        tok = "own" if call.leased else self.subject
        steps = [f"{tok}.{name} = {value!r}" for name, value in call.settings.items()]
        line = "; ".join([*steps, self._spell_on(tok, call)])
        return f"with lease(tok) as own: {line}" if call.leased else line

    def _spell_on(self, tok: str, call: Call) -> str:
        if call.method == FLOOD:
            method, times = call.args
            if operation := operations.find(method):
                return operation.spell_flood(times)
            return f"{_callable(tok, method)}(each of {times:,} new texts)"
        if call.method == READ:
            return f"{tok}.{call.args[0]}"
        if call.method == WRITE:
            return f"{tok}.{call.args[0]} = {self.value(call.args[1])}"
        if call.method == "__len__":
            return f"len({tok})"
        return f"{_callable(tok, call.method)}({', '.join(self.arguments(call))})"

    def arguments(self, call: Call) -> list[str]:
        positional = [self.value(each) for each in call.args]
        return [*positional, *(f"{name}={self.value(each)}" for name, each in call.options.items())]

    def some(self, calls: Sequence[Call]) -> Iterator[str]:
        """Yield a line for each call. If there are many, yield a count and only the last two."""
        if len(calls) > LISTED:
            yield f"... {count(len(calls) - 2, 'earlier call')}"
        yield from map(self.spell, calls[-2:] if len(calls) > LISTED else calls)

    def legend(self) -> list[str]:
        lines = []
        for name, value in self._names.values():
            if values.is_packed(value):
                lines.append(f"{name} = {value[values.MARK]}")
                continue
            size = count(len(value), "character" if isinstance(value, str) else "item")
            lines.append(f"{name} = {brief(value)} ({size})")
        return lines

    def value(self, value: Any) -> str:
        if (
            values.is_packed(value)
            and len(value[values.MARK]) <= _LONGEST_INLINE_VALUE
            and "image" not in value
        ):
            return str(value[values.MARK])
        if not isinstance(value, str | list | dict) or len(repr(value)) <= _LONGEST_INLINE_VALUE:
            return repr(value)
        stem = _variable_name_for(value)
        taken = sum(name.rstrip("0123456789") == stem for name, _ in self._names.values())
        return self._names.setdefault(json.dumps(value), (stem + (str(taken + 1) if taken else ""), value))[0]


def _callable(tok: str, method: str) -> str:
    return tok if method == CALL else f"{tok}.{method}"


def _variable_name_for(value: Any) -> str:
    if values.is_packed(value):
        return "image" if "image" in value else "value"
    if isinstance(value, str):
        return "text"
    if isinstance(value, dict):
        return "request" if "messages" in value else "features"
    return {int: "ids", str: "texts", dict: "messages"}.get(type(value[0]), "batch")


def spell(call: Call) -> str:
    return Names().spell(call)


def first_sentence(text: str) -> str:
    sentence = " ".join(text.split()).partition(". ")[0].partition("! ")[0].rstrip(".")
    return sentence if len(sentence) <= 160 else sentence[:157] + "..."


def contrast(expected: Outcome, actual: Outcome, norm: str = "alone it") -> tuple[str, Any, Any]:
    """Say how `actual` differs from `expected`, and return the differing part of each, expected first.

    The words follow the name of a call, as in "returned 3 ids; alone it returns 5 ids". `norm` introduces the
    expected result.
    """
    want, got = expected.value, actual.value
    if expected.raised or actual.raised:
        now = f"raised {first_sentence(got)}" if actual.raised else f"returned {_describe_size('', got)}"
        then = f"raises {first_sentence(want)}" if expected.raised else f"returns {_describe_size('', want)}"
        return f"{now}; {norm} {then}", want, got
    for operation in operations.every():
        if own := operation.contrast(want, got, norm):
            return own
    name, want, got = next(_differing("", want, got), ("", want, got))
    now, then = _describe_size(name, got), _describe_size(name, want)
    if now != then:
        return f"returned {now}; {norm} returns {then}", want, got
    if type(want) is type(got) and isinstance(want, list | str) and want != got:
        at = first_difference(want, got)
        return (
            f"returned {now} with {brief(got[at])} at index {at}; {norm} has {brief(want[at])}",
            want,
            got,
        )
    return f"returned {brief(got)}; {norm} returns {brief(want)}", want, got


def first_difference(want: Sequence[Any], got: Sequence[Any]) -> int:
    """Return the index at which two sequences first differ, or else the length of the shorter."""
    unequal = (index for index, (one, other) in enumerate(zip(want, got, strict=False)) if one != other)
    return next(unequal, min(len(want), len(got)))


def _differing(name: str, want: Any, got: Any) -> Iterator[tuple[str, Any, Any]]:
    alike = isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys()
    if alike and want.get("<tensor>") == got.get("<tensor>"):
        for key in sorted(want, key=lambda key: key not in ("input_ids", "ids", "values")):
            yield from _differing(name if key == "values" else key, want[key], got[key])
    elif _is_list_of_rows(want) and _is_list_of_rows(got) and len(want) == len(got):
        for row, pair in enumerate(zip(want, got, strict=True)):
            yield from _differing(f"{name or 'result'}[{row}]", *pair)
    elif distance(want, got) > TRAITS.get().tolerance:
        yield name, want, got


def _is_list_of_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list | dict) for row in value)


def _describe_size(name: str, value: Any) -> str:
    """Describe a result by its size, such as "12 ids" or "3 rows in attention_mask"."""
    for operation in operations.every():
        if size := operation.size(value):
            return size
    if isinstance(value, dict):
        if "<tensor>" in value:
            return f"a tensor ({value['<tensor>']})"
        key = next((key for key in ("input_ids", "ids", "values") if key in value), None)
        return _describe_size(name, value[key]) if key else brief(value)
    where = "" if name in ("", "input_ids", "ids") else f" in {name}"
    if isinstance(value, str):
        return count(len(value), "character") + where
    if not isinstance(value, list):
        return f"{value} entries" if name == "entries" else brief(value) + where
    if _is_list_of_rows(value):
        return count(len(value), "row") + where
    is_ids = (not where or "ids" in name or "result" in name) and float not in map(type, value[:1])
    if value and isinstance(value[0], str):
        noun = "token"
    elif None in value[:1]:
        noun = "item"
    else:
        noun = "id" if is_ids else "value"
    return count(len(value), noun) + where
