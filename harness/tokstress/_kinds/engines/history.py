"""Requests that come and go under a serving engine, as data; and what was recorded of them."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokstress._core.calls import Outcome

ENGINES = ("vllm", "vllm-v1", "sglang", "trtllm")
SERVE = "engine:serve"
"""The `Call.method` that serves one request alone. Its arguments are a `Setup`, a `Client` and a beam."""
MOVED = "moved"
"""In the remark on a row that an update has moved or swapped."""


@dataclass(frozen=True)
class Client:
    """One request. The model's scores depend on this and on its sequence so far, and on nothing else."""

    params: str
    """A JSON object; empty for a request that has none."""
    prompt: tuple[int, ...]
    seed: int = 0
    leading: tuple[int, ...] = ()
    masked: bool = False
    """An earlier processor, such as a grammar, has masked half of its tokens."""
    beams: int = 1
    is_bad: bool = False
    """It is served on past the step at which it fails. Only what it does to the others is judged."""


Happening = Literal["step", "arrive", "finish", "preempt", "wait", "prefill", "draft", "front", "notify"]


@dataclass(frozen=True)
class Event:
    """One that cannot happen just then is passed over, so any part of a history is a history.

    - `arrive` also brings back a request that was preempted, and `finish` may as well be an abort
    - `wait` leaves it out of the next step, and `front` swaps its row with the first
    - `prefill`: straight after it arrives, only a part of its prompt fits, so its row is thrown away
    - `draft`: in the next step it has `drafts` more rows, and `accepted` of those tokens are right
    - `notify`: the next update also lists as removed the rows that others move into
    """

    kind: Happening
    request: int = 0
    drafts: int = 0
    accepted: int = 0


@dataclass(frozen=True)
class Setup:
    """How the engine is started."""

    width: int
    length: int = 12
    """The most tokens that a request generates."""
    slots: int = 8
    speculates: bool = False
    beams_first: bool = True
    """TensorRT-LLM's logits are `[beams, 1, width]`, and not `[1, beams, width]` as they once were."""
    lags: bool = False
    """An overlap scheduler calls the processor before it has stored the request's last token."""


class Row(NamedTuple):
    """What a request was given at one position."""

    allowed: int
    checksum: int
    """Of which tokens those are."""
    shift: float
    """A weighted sum of how far their scores were moved."""
    size: float
    touched: list[int]
    """The first few tokens that were banned or moved."""
    broken_rule: tuple[Literal["mask", "argmax"], int] | None
    """Which of the engine's rules, and at which token."""
    token: int | None
    """The one that it takes; None if none is left."""

    def is_like(self, other: "Row") -> bool:
        """A batch may be summed in another order than one row is."""
        is_near = math.isclose(self.shift, other.shift, abs_tol=1e-5 * (1 + self.size))
        return (self.allowed, self.checksum) == (other.allowed, other.checksum) and is_near


@dataclass(frozen=True)
class Seen:
    step: int
    request: int
    beam: int
    position: int
    row: Row


@dataclass(frozen=True)
class Played:
    seen: tuple[Seen, ...]
    """The rows that count: not those after a rejected draft, nor one that is thrown away."""
    layouts: tuple[tuple[tuple[int, str], ...], ...]
    """For each step and row: its request, and a remark such as its slot."""
    error: Outcome | None = None
    """What the last step raised."""
    states: tuple[str, ...] = ()
    """The processor's attributes that changed."""


@dataclass(frozen=True)
class Load:
    """What is timed."""

    setup: Setup
    prompts: tuple[Client, ...]
    """One batch of requests."""

    @property
    def width(self) -> int:
        return self.setup.width
