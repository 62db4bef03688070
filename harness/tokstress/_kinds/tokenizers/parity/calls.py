"""Reads and replaces the texts in a call, and shrinks a sequence of calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, cycle
from typing import Any

from tokstress._core.calls import WRITE, Call
from tokstress._plans import shrink

History = tuple[Call, ...]
_FEW = 8
_MOST_CUTS = 64


def is_change(call: Call) -> bool:
    return call.method in (WRITE, "add_tokens", "add_special_tokens")


def _mapped(call: Call, text: Callable[[str], str], items: Callable[[list[Any]], list[Any]] = list) -> Call:
    """Return the call with `text` applied to each of its texts, and `items` to each of its lists."""

    def put(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key == "role" else put(each) for key, each in value.items()}
        if isinstance(value, list):
            return items([put(each) for each in value])
        return text(value) if isinstance(value, str) else value

    if is_change(call):
        return call
    options = {name: put(each) if name.startswith("text") else each for name, each in call.options.items()}
    return replace(call, args=tuple(map(put, call.args)), options=options)


def texts_in(call: Call) -> list[str]:
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    _mapped(call, note)
    return found


def with_texts(call: Call, texts: Sequence[str]) -> Call:
    given = cycle(texts)
    return _mapped(call, lambda _: next(given))


def smaller(history: History) -> Iterator[History]:
    """Yield smaller histories to try.

    A cache confuses calls that have text in common, so each cut is first made in all the texts at once.
    """
    if len(history) > 1:
        yield history[-1:]
        yield from shrink.fewer(history)
    if len(history) > _FEW:
        return
    for place, call in enumerate(history):
        for new in shrink.fewer_options(call):
            yield (*history[:place], new, *history[place + 1 :])
    for drop in (lambda items: items[1:] or items, lambda items: items[:-1] or items):
        yield tuple(_mapped(each, str, drop) for each in history)
    texts = [text for each in history for text in texts_in(each)]
    size = longest = max(map(len, texts), default=0)
    targets: list[int | None] = [None]  # None cuts every text, and a number cuts only that text
    if 1 < len(texts) <= _FEW:
        targets += range(len(texts))
    while size and longest <= _MOST_CUTS * size:
        for only in targets:
            yield from (_cut(history, start, start + size, only) for start in range(0, longest, size))
        size //= 2


def _cut(history: History, start: int, end: int, only: int | None) -> History:
    places = count()

    def cut(text: str) -> str:
        return text[:start] + text[end:] if only in (next(places), None) else text

    return tuple(_mapped(each, cut) for each in history)
