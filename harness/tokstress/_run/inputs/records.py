"""This module finds the texts in JSON: strings, records with a field of text, and chat messages."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._run.inputs import fields
from tokstress._run.inputs.textfile import LONGEST_LINE

_DECODER = json.JSONDecoder(strict=False)  # so that a tab typed inside a string is read as a tab
_NOT_BLANK = re.compile(r"\S")
_MOST_FIELDS_NOTED = 4


class Records:
    """A reader for JSON. It parses each line by itself if `one_per_line`, and else the whole file at once."""

    def __init__(self, lines: Iterable[str], field: str | None, *, one_per_line: bool) -> None:
        self._lines = lines
        self._field = field
        self._one_per_line = one_per_line
        self._fields_used: list[str] = []

    def describe(self) -> str:
        return f"JSON, field {fields.listed(self._fields_used)}" if self._fields_used else "JSON"

    def __iter__(self) -> Iterator[str]:
        for number, value in self._values():
            items = value if isinstance(value, list) else [value]
            for position, item in enumerate(items, 1):
                try:
                    yield from self._texts_of_record(item)
                except (UsageError, RecursionError) as error:
                    place = f"item {position} of the array on line {number}"
                    if not isinstance(value, list):
                        place = f"line {number}"
                    cause = error if isinstance(error, UsageError) else "is nested too deeply"
                    raise UsageError(f"{place} {cause}") from None

    def _values(self) -> Iterator[tuple[int, Any]]:
        if not self._one_per_line:
            yield from _parse(_whole_file(self._lines), 1)
            return
        for number, line in enumerate(self._lines, 1):
            try:
                yield from _parse(line.rstrip(), number)
            except UsageError as error:
                raise UsageError(f"{error}. If a value spans lines, give --corpus-format json") from None

    def _texts_of_record(self, record: Any) -> Iterator[str]:
        if isinstance(record, list):
            for each in record:
                yield from self._texts_of_record(each)
        elif isinstance(record, dict) and record and (self._field or not _is_message(record)):
            name = self._choose_field(record)
            if name not in self._fields_used and len(self._fields_used) < _MOST_FIELDS_NOTED:
                self._fields_used.append(name)
            yield from _texts_in(record[name])
        else:
            yield from _texts_in(record)

    def _choose_field(self, record: dict[str, Any]) -> str:
        if (name := _name_of_text(tuple(record), self._field)) is not None:
            return name
        if self._field is not None:
            raise UsageError(
                f"has no field {self._field!r}, which --corpus-field names; it has {fields.listed([*record])}"
            )
        # A field with an unusual name will do if the first record has nothing else that could be text.
        if self._fields_used:
            candidates = [name for name in self._fields_used if name in record]
        else:
            candidates = [name for name, value in record.items() if isinstance(value, str | list)]
        if len(candidates) != 1:
            raise UsageError(
                "has no field that is clearly its text; "
                f"name one of {fields.listed([*record])} with --corpus-field"
            )
        return candidates[0]


def _whole_file(lines: Iterable[str]) -> str:
    parts, size = [], 0
    for line in lines:
        size += len(line)
        if size > LONGEST_LINE:
            raise UsageError(
                f"it is too large for one JSON document: the limit is {LONGEST_LINE:,} characters. "
                "Save it with one record to a line, and give --corpus-format jsonl"
            )
        parts.append(line)
    return "".join(parts)


def _parse(text: str, first_line: int) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value in the text, with the number of the line on which it starts."""
    number, start, end = first_line, 0, 0
    while found := _NOT_BLANK.search(text, end):
        number += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line = first_line + error.lineno - 1
            rest = text[error.pos : error.pos + 20].partition("\n")[0]
            place = repr(rest) if rest else "the end of the line"
            cause = error.msg.removesuffix(" at")
            raise UsageError(f"line {line} is not valid JSON: {cause} at {place}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"line {number} has JSON that Python cannot load: {error}") from None
        yield number, value


@lru_cache(maxsize=64)
def _name_of_text(names: tuple[str, ...], wanted: str | None) -> str | None:
    position = fields.choose(names, wanted)
    return None if position is None else names[position]


def _is_message(value: dict[str, Any]) -> bool:
    """OpenAI's chat messages have a `role`, and ShareGPT's have `from` and `value`."""
    return "role" in value or ("from" in value and "value" in value)


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the texts in a field's value. Each message of a chat is one text."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(each)
    elif isinstance(value, dict):
        if not value or value.get("type") == "tool_use":  # its `input` is the tool's arguments
            return
        name = _name_of_text(tuple(value), None)
        if name is None:  # ShareGPT and Gemini have their own names for a message's content
            name = next((each for each in ("value", "parts") if each in value), None)
        if name is not None:
            yield from _texts_in(value[name])
        elif value.keys().isdisjoint(("type", "tool_calls", "function_call")):  # not an image or a tool call
            raise UsageError(f"has no text among {fields.listed([*value])}")
    elif value is not None:
        raise UsageError(f"has {json.dumps(value):.40} where a text should be")
