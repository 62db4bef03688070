"""Describes, as data, a decoding loop through a logits processor and the scores that it gave."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome

DECODE = "logits:decode"
"""The `Call.method` of a whole decoding loop. The call's options are the fields of a `Request`."""
Convention = Literal["batch", "row", "row-with-prompt"]
Rows = Sequence[Sequence[int]]
BANNED = -1e4
"""A score at or below this counts as banned, since some masks use a large negative number for -inf."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """One decoding loop. The fake model's scores for a row depend only on its sequence and the request."""

    convention: Convention
    width: int
    prompts: Rows
    steps: int = 8
    seed: int = 0
    given: Rows = ()
    """For each row, the tokens that it is made to take before it starts to sample."""
    start: int = 0
    """How many of the `given` tokens an earlier call has already decoded."""
    own: bool = False
    """Whether the subject itself serves the request, instead of a new processor from the factory."""
    apart: bool = False
    """Whether each row is a separate request. With a one-row convention, each row always is."""
    beams: bool = False
    """Whether rows swap places after each step, and sometimes continue another row's sequence."""
    dtype: Literal["float32", "float16", "bfloat16", "float64"] = "float32"
    layout: Literal["contiguous", "last-position", "every-other", "transposed"] = "contiguous"
    padding: int = 0
    """The number of columns past `width`, as in a model whose head is wider than its vocabulary."""
    device: str = "cpu"
    leading: Sequence[int] = ()
    """Tokens to favour: at about every other step, the model gives one of them the highest score."""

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
    """How a logits processor must be called, as found by trial."""

    convention: Convention
    width: int
    rows: int = 1
    """The batch size, which is more than 1 only if the processor requires exactly that size."""
    prompt_length: int | None = None
    """The prompt length that the processor requires, if it requires one."""
    most_rows: int | None = None
    """The largest batch that the processor accepts, if it has a limit. `refusal` is its error past that."""
    refusal: str = ""
    leading: tuple[int, ...] = ()
    """The tokens that must sometimes have the highest score before the processor acts."""
    ending: tuple[int, ...] = ()
    """The ids that must end each prompt before the processor acts."""
    more_steps: int = 0
    """The extra steps that a request needs before the processor acts."""
    acts: bool = True
    """Whether the processor was seen to change a score."""
    seconds: float = 0.0
    """The CPU time of a short request, including the time to build the processor."""


@dataclass(frozen=True)
class Scored:
    """The scores of one row at one step."""

    prompt: tuple[int, ...]
    generated: tuple[int, ...]
    scores: Any = field(repr=False)
    """What the processor returned, as a numpy array."""
    dtype: str
    changed: bool = True
    """Whether the returned scores differ from those that the processor was given."""


@dataclass(frozen=True)
class Decoded:
    """The record of one decoding loop, with every score."""

    steps: tuple[tuple[Scored, ...], ...]
    error: Outcome | None = None
    """The exception that ended the loop, if any."""
    unanswered: tuple[Scored, ...] = ()
    """The rows of the step that raised, without scores."""
