"""Describes, as data, the requests that come and go under a serving engine and the scores that they get."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokstress._core.calls import Outcome

ENGINES = ("vllm", "vllm-v1", "sglang", "trtllm")
SERVE = "engine:serve"
"""The `Call.method` that serves one request alone. Its arguments are a `Setup`, a `Client` and a beam."""
MOVED = "moved"
"""The word in a row's remark which says that a batch update moved or swapped the row."""


@dataclass(frozen=True)
class Client:
    """One request to the engine.

    The fake model's scores depend only on these fields and the tokens so far.
    """

    params: str
    """The request's parameters as a JSON object, or "" if it has none."""
    prompt: tuple[int, ...]
    seed: int = 0
    leading: tuple[int, ...] = ()
    masked: bool = False
    """Whether an earlier processor, such as a grammar, has masked half of the request's tokens."""
    beams: int = 1
    is_bad: bool = False
    """Whether the request is known to fail. It is served past its failure, to see if it harms the others."""


Happening = Literal["step", "arrive", "finish", "preempt", "wait", "prefill", "draft", "front", "notify"]


@dataclass(frozen=True)
class Event:
    """Something that happens to a request, or a step of the whole batch.

    An event that is impossible at its time is ignored, so a history stays valid as shrinking removes events.

    - `arrive` adds a request, or brings back a preempted one. `finish` ends or aborts a request
    - `wait` leaves the request out of the next step, and `front` swaps its row with the first
    - `prefill` follows an arrival: only part of the prompt fits in the step, so the row is thrown away
    - `draft` gives the request `drafts` more rows in the next step, of which `accepted` have the right token
    - `notify` makes the next update also list as removed the rows that other requests move into
    """

    kind: Happening
    request: int = 0
    drafts: int = 0
    accepted: int = 0


@dataclass(frozen=True)
class Setup:
    """The settings with which the simulated engine is started."""

    width: int
    length: int = 12
    """The most tokens that a request generates."""
    slots: int = 8
    speculates: bool = False
    beams_first: bool = True
    """Whether TensorRT-LLM's logits are `[beams, 1, width]`. Older releases have `[1, beams, width]`."""
    lags: bool = False
    """Whether the processor is called before the last token is stored, as an overlap scheduler does."""


class Row(NamedTuple):
    """A summary of the scores that the processor gave one request at one position."""

    allowed: int
    checksum: int
    """A checksum of which tokens are allowed."""
    shift: float
    """A weighted sum of the changes to the scores of the allowed tokens."""
    size: float
    touched: list[int]
    """The first few tokens that were banned or moved."""
    broken_rule: tuple[Literal["mask", "argmax"], int] | None
    """The engine's rule that the processor broke, if any, and the token at which it did."""
    token: int | None
    """The token that is sampled from these scores, or None if all are banned."""

    def is_like(self, other: "Row") -> bool:
        """Return whether two rows match, allowing for rounding that differs in a batch."""
        is_near = math.isclose(self.shift, other.shift, abs_tol=1e-5 * (1 + self.size))
        return (self.allowed, self.checksum) == (other.allowed, other.checksum) and is_near


@dataclass(frozen=True)
class Seen:
    """A recorded row, with the step, request, beam and position that it belongs to."""

    step: int
    request: int
    beam: int
    position: int
    row: Row


@dataclass(frozen=True)
class Played:
    """The record of playing one history."""

    seen: tuple[Seen, ...]
    """The rows to judge. Rows after a rejected draft, and rows that are thrown away, are left out."""
    layouts: tuple[tuple[tuple[int, str], ...], ...]
    """For each row of each step: the number of its request, and a remark such as its slot."""
    error: Outcome | None = None
    """The exception that the last step raised, if any."""
    states: tuple[str, ...] = ()
    """The processor's attributes that changed."""


@dataclass(frozen=True)
class Load:
    """The workload with which an engine's processor is timed."""

    setup: Setup
    prompts: tuple[Client, ...]
    """One batch of requests."""

    @property
    def width(self) -> int:
        return self.setup.width
