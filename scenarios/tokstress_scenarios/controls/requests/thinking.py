"""In this service one parser sorts the pieces of every stream into thoughts and answer."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any


class KeepsThePhaseOnSelf:
    """This parser keeps the current phase on `self`, where all streams share it."""

    def begin(self) -> Any:
        self.is_thinking = True
        return self

    def sort(self, stream: Any, piece: str) -> tuple[str, str]:
        if piece == "</think>":
            stream.is_thinking = False
        return ("thought" if stream.is_thinking else "answer"), piece


class KeepsThePhaseForEachRequest(KeepsThePhaseOnSelf):
    def begin(self) -> Any:
        return SimpleNamespace(is_thinking=True)


def request_stream(parser: KeepsThePhaseOnSelf, text: str, other_text: str) -> Iterator[tuple[str, str]]:
    stream = parser.begin()
    for piece in ("<think>", text, "</think>", other_text):
        yield parser.sort(stream, piece)
