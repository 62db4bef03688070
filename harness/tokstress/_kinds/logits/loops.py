"""A decoding loop through a logits processor, as data; and what was recorded of it."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome

DECODE = "logits:decode"
"""The `Call.method` of a whole decoding loop. The call's options are the fields of a `Request`."""
Convention = Literal["batch", "row", "row-with-prompt"]
Rows = Sequence[Sequence[int]]
BANNED = -1e4
"""Some masks use a large negative number, and not minus infinity."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The scores of each step depend on the row's own sequence and on `seed`, and on nothing else."""

    convention: Convention
    width: int
    prompts: Rows
    steps: int = 8
    seed: int = 0
    given: Rows = ()
    """For each row, the tokens that it takes before it chooses any."""
    start: int = 0
    """This many of the given tokens were decoded by an earlier call."""
    own: bool = False
    """The subject itself serves it, and not a new processor from the factory."""
    apart: bool = False
    """Each row is a request of its own, and they take turns. Rows always are, except in a batch."""
    beams: bool = False
    """After each step, rows swap places, and some continue another's sequence."""
    dtype: Literal["float32", "float16", "bfloat16", "float64"] = "float32"
    layout: Literal["contiguous", "last-position", "every-other", "transposed"] = "contiguous"
    padding: int = 0
    """Columns past `width`, as in a head that is wider than the vocabulary."""
    device: str = "cpu"
    leading: Sequence[int] = ()
    """At about every other step, the model puts one of these tokens first."""

    def call(self, **changes: Any) -> Call:
        request = replace(self, **changes)
        values = ((each, getattr(request, each.name)) for each in fields(request))
        options = {each.name: v for each, v in values if each.default is MISSING or v != each.default}
        for name in {"prompts", "given"} & options.keys():
            options[name] = [list(row) for row in options[name]]
        return Call(DECODE, (), options)


def request_of(call: Call) -> Request:
    if call.method != DECODE:
        raise ValueError(f"expected a request to a logits processor, got a call of {call.method}")
    return Request(**call.options)


@dataclass(frozen=True)
class CallStyle:
    """How a processor is to be called, as found by trying."""

    convention: Convention
    width: int
    rows: int = 1
    """More than 1 if it takes only batches of this size."""
    prompt_length: int | None = None
    """If it takes only prompts of this length."""
    most_rows: int | None = None
    """If it raises on a larger batch; `refusal` is what it raises."""
    refusal: str = ""
    leading: tuple[int, ...] = ()
    ending: tuple[int, ...] = ()
    more_steps: int = 0
    """What it takes to make it act: tokens that lead, ids at the end of each prompt, or a longer request."""
    acts: bool = True
    """It was seen to change a score."""
    seconds: float = 0.0
    """The CPU time of a short request, making the processor included."""


@dataclass(frozen=True)
class Scored:
    """One row at one step."""

    prompt: tuple[int, ...]
    generated: tuple[int, ...]
    scores: Any = field(repr=False)
    """What the processor returned, as a numpy array."""
    dtype: str
    changed: bool = True
    """They are not the scores that it was given."""


@dataclass(frozen=True)
class Decoded:
    steps: tuple[tuple[Scored, ...], ...]
    error: Outcome | None = None
    """What the step after the last raised."""
    unanswered: tuple[Scored, ...] = ()
    """The rows of that step, with no scores."""
