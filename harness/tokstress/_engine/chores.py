"""The call behind each workload's name."""

import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tokstress._data.workloads import BATCH, CHAT, DECODE, LONG, MIXED, PICKLE, SHORT, YARDSTICKS
from tokstress._engine import invoke
from tokstress._engine.timing import blocking, encoding, ids_in

_SHORT_CHARACTERS, _LONG_CHARACTERS = 64, 4000
_BATCH_ROWS, _BATCH_CHARACTERS, _BATCH_TOKENS = 8, 256, 48
_DECODED_IDS = 128
_LONG_ONE_IN = 8
_STRIDE = 1009
"""Characters from one prompt's start to the next one's: a prime, so that the starts do not soon repeat."""


@dataclass(frozen=True)
class Chore:
    call: Callable[[int], Any]
    """It takes a number that it has not had before, and makes its input from that."""
    awaited: bool = False
    units: int = 1


def chore_for(name: str, subject: Any, text: str) -> Chore:
    """Raises AttributeError or TypeError, now or in the call, if the subject offers no such thing."""
    if name == PICKLE.name:
        return Chore(lambda _: pickle.loads(pickle.dumps(subject)))
    if name == YARDSTICKS[0].name:
        return Chore(_yardstick)
    return _for_tokenizer(name, subject, text)


def _yardstick(_: int) -> None:
    """Like a tokenizer's call: some Python, then native code that lets go of the GIL."""
    zlib.compress(repr({str(each): [each] * 4 for each in range(300)}).encode())


def _for_tokenizer(name: str, subject: Any, text: str) -> Chore:
    encode, awaited = encoding(subject)
    endless = text * (2 + _LONG_CHARACTERS // len(text))

    def prompt(number: int, characters: int) -> str:
        start = number * _STRIDE % len(text)
        return f"{endless[start : start + characters]} {number}"

    def batch(number: int) -> Any:
        rows = [prompt(number * _BATCH_ROWS + row, _BATCH_CHARACTERS) for row in range(_BATCH_ROWS)]
        return encode(rows, truncation=True, max_length=_BATCH_TOKENS)

    if name == DECODE:
        decode = invoke.resolve(subject, "decode")
        ids = [int(each) for each in ids_in(blocking(encode, awaited)(prompt(0, _LONG_CHARACTERS)))]
        starts = max(1, len(ids) - _DECODED_IDS)
        return Chore(
            lambda number: decode(ids[number % starts : number % starts + _DECODED_IDS]),
            invoke.is_coroutine(subject, "decode"),
        )
    if name == CHAT:
        if not getattr(invoke.tokenizer_of(subject), "chat_template", True):
            raise AttributeError("it has no chat template")
        chat = invoke.resolve(invoke.tokenizer_of(subject), "apply_chat_template")
        return Chore(
            lambda number: chat([{"role": "user", "content": prompt(number, _BATCH_CHARACTERS)}]),
            invoke.is_coroutine(subject, "apply_chat_template"),
        )
    calls: dict[str, Callable[[int], Any]] = {
        SHORT: lambda number: encode(prompt(number, _SHORT_CHARACTERS)),
        LONG: lambda number: encode(prompt(number, _LONG_CHARACTERS)),
        MIXED: lambda number: calls[SHORT if number % _LONG_ONE_IN else LONG](number),
        BATCH: batch,
    }
    return Chore(calls[name], awaited)
