"""Histories: what drivers recorded. They hold no judgement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokstress._data.calls import Outcome, Place
from tokstress._data.plans import Pause, Schedule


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


class Edited(NamedTuple):
    """One call made twice with the same objects, and what the first did to them."""

    first: Outcome
    again: Outcome
    writes: tuple[Write, ...]


class Trial(NamedTuple):
    """One schedule, run. `outcomes` follows `Schedule.calls`."""

    outcomes: tuple[Outcome, ...]
    paused: bool
    blocked: bool
    writes: tuple[Write, ...] = ()


@dataclass(frozen=True)
class Batch:
    """Announces schedules before they run, so that one that hangs or crashes can be named."""

    race: int
    schedules: tuple[Schedule, ...]
    essential: bool


@dataclass(frozen=True)
class Surveyed:
    """What the explorer learnt of one race before it paused anything."""

    race: int
    reached: frozenset[Place]
    states: frozenset[str]
    schedules: int


class Event(NamedTuple):
    """One call under stress. Times are from the system-wide monotonic clock."""

    call: int
    outcome: Outcome
    process: int
    worker: int
    start: float
    end: float


@dataclass(frozen=True)
class Mirrored:
    """What a subject, or the tokenizer that it wraps, answered to the steps of a `Mirror`."""

    outcomes: tuple[Outcome, ...]
    overlaps: int = 0
    wraps: bool = False
    """A tokenizer other than the subject itself was found to compare with."""
    passes_for_it: bool = False
    """`isinstance` takes the subject for a tokenizer of transformers."""


@dataclass(frozen=True)
class Census:
    """The copies of the tokenizer that a `Crowd` met."""

    held: int
    """How many calls were caught inside the tokenizer."""
    made: int
    kept: int
    grown: int
    """Resident bytes."""
    limit: int
    """No bound is looked for beyond this many copies."""
    out_of_room: bool
    outcomes: tuple[Outcome, ...]
    place: Place | None


@dataclass(frozen=True)
class Awaited:
    """What became of the event loop and of calls on it."""

    outcomes: tuple[Outcome, ...]
    held: int = 0
    """How many calls were caught inside the tokenizer."""
    stalled: bool = False
    stuck: bool = False
    place: Place | None = None
    longest_stall: float = 0.0


@dataclass(frozen=True)
class Breakdown:
    """A child that gave no answer."""

    kind: Literal["hang", "crash", "unbounded-growth", "exception"]
    what: str
    stacks: tuple[tuple[Place, ...], ...] = ()
    """One for each thread, innermost frame first."""
    output: str = ""
    step: int = 0


@dataclass(frozen=True)
class Workload:
    tokens: int
    threads: int
    through_processor: bool = False


@dataclass(frozen=True)
class Timing:
    """One strategy's turn at one workload."""

    strategy: str
    workload: Workload
    calls_per_second: float
    latencies: Sequence[float]
