"""The texts in JSON Lines: strings, records with a field of text, or chat messages."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._run.inputs import fields
from tokstress._run.inputs.textfile import LONGEST_LINE


class Records:
    def __init__(self, lines: Iterator[str], wanted: str | None) -> None:
        self._lines = lines
        self._wanted = wanted
        self._only: str | None = None
        """The one field of text in the first record, if its name tells nothing."""
        self._used: dict[str, None] = {}

    def __str__(self) -> str:
        return "JSON" + (f", field {fields.listed(list(self._used))}" if self._used else "")

    def __iter__(self) -> Iterator[str]:
        for number, value in _values(self._lines):
            try:
                yield from self._of_record(value)
            except UsageError as error:
                raise UsageError(f"line {number} {error}") from None
            except RecursionError:
                raise UsageError(f"line {number} is nested too deeply") from None

    def _of_record(self, record: Any) -> Iterator[str]:
        if isinstance(record, list):
            for each in record:
                yield from self._of_record(each)
        elif isinstance(record, dict) and record and (self._wanted or not _is_message(record)):
            name = self._field(record)
            if len(self._used) < 4:
                self._used[name] = None
            yield from _texts(record[name])
        else:
            yield from _texts(record)

    def _field(self, record: dict[str, Any]) -> str:
        if self._only is not None and self._only in record:
            return self._only
        if (name := _likeliest(tuple(record), self._wanted)) is not None:
            return name
        names = fields.listed(list(record))
        if self._wanted is not None:
            raise UsageError(f"has no field {self._wanted!r}; it has {names}")
        could = [name for name, value in record.items() if isinstance(value, str | list)]
        if self._used or len(could) != 1:
            raise UsageError(
                f"has no field that is clearly its text; name one of {names} with {fields.OPTION}"
            )
        self._only = could[0]
        return could[0]


@lru_cache(maxsize=64)
def _likeliest(names: tuple[str, ...], wanted: str | None) -> str | None:
    position = fields.choose(names, wanted)
    return None if position is None else names[position]


def _is_message(value: dict[str, Any]) -> bool:
    return "role" in value or ("from" in value and "value" in value)


def _texts(value: Any) -> Iterator[str]:
    """Each message is one text. Images, tool calls and nulls hold none."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, dict):
        name = _likeliest(tuple(value), None) or next((n for n in ("value", "parts") if n in value), None)
        if name is not None:
            yield from _texts(value[name])
        elif value and not _is_message(value) and "type" not in value:
            raise UsageError(f"has no text among {fields.listed(list(value))}")
    elif value is not None:
        raise UsageError(f"has {json.dumps(value)} where a text should be")


def _values(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each value and the line on which it starts. One that an editor has indented may span lines."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        text = line.strip()
        if not text or text.startswith(("#", "//")):
            continue
        if text in ("{", "[", "[{"):
            text = _up_to_its_end(line, numbered, number)
        try:
            # Not strict: a tab typed inside a string is a tab.
            yield number, json.loads(text.removesuffix(","), strict=False)
        except json.JSONDecodeError as error:
            raise UsageError(f"line {number + error.lineno - 1} is not whole JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"line {number} is not usable JSON: {error}") from None


def _up_to_its_end(first: str, rest: Iterator[tuple[int, str]], start: int) -> str:
    parts, size = [first], 0
    for _, line in rest:
        parts.append(line)
        if (size := size + len(line)) > LONGEST_LINE:
            raise UsageError(
                f"line {start} starts a value of over {LONGEST_LINE:,} characters; save one record to a line"
            )
        if line.startswith({"{": "}", "[": "]", "[{": "}]"}[first.strip()]):
            break
    return "".join(parts).strip()
