"""Histories: what drivers recorded. They hold no judgement."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokstress._core.calls import Outcome, Place
from tokstress._core.schedules import Pause


@dataclass(frozen=True)
class Write:
    """A change of state that the subject can reach, and the line that made it."""

    state: str
    before: str
    after: str
    place: Place | None
    by: str = ""


@dataclass(frozen=True)
class Trace:
    """One call, followed line by line."""

    pauses: tuple[Pause, ...]
    near_writes: frozenset[Pause]
    writes: tuple[Write, ...]
    within_lines: tuple[Pause, ...] = ()
    files: tuple[str, ...] = ()
    """Those that it read, and that were there before the check."""


@dataclass(frozen=True)
class Solo:
    """One call, alone on a fresh subject."""

    outcome: Outcome
    asleep: float
    """Seconds in which it used no CPU."""
    trace: Trace | None = None
    is_stream: bool = False
    started_cuda: bool = False
    seconds: float = 0.0
    """Of CPU."""


class Trial(NamedTuple):
    """One schedule, run. `outcomes` follows `Schedule.calls`."""

    outcomes: tuple[Outcome, ...]
    paused: bool
    blocked: bool
    writes: tuple[Write, ...] = ()
    can_time_out: bool = False
    """B was blocked in a wait that has a timeout."""
    may_fail: frozenset[int] = frozenset()
    """The places in `outcomes` of the calls whose wait ran out."""


class Event(NamedTuple):
    """One call under stress. Times are from the system-wide monotonic clock."""

    call: int
    outcome: Outcome
    process: int
    worker: int
    start: float
    end: float


@dataclass(frozen=True)
class Breakdown:
    """A child that gave no answer."""

    kind: Literal["hang", "crash", "unbounded-growth", "exception"]
    what: str
    stacks: tuple[tuple[Place, ...], ...] = ()
    """One for each thread, innermost frame first."""
    output: str = ""
    step: int = 0
