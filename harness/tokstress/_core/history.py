"""The records of what happened when calls ran. The oracle judges them afterwards."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokstress._core.calls import Outcome, Place
from tokstress._core.schedules import Pause


@dataclass(frozen=True)
class Write:
    """A change to state that the subject can reach, with the line that made the change."""

    state: str
    before: str
    after: str
    place: Place | None
    by: str = ""


@dataclass(frozen=True)
class Trace:
    """The lines that one call ran and the state that it changed, as seen by tracing it."""

    pauses: tuple[Pause, ...]
    near_writes: frozenset[Pause]
    writes: tuple[Write, ...]
    within_lines: tuple[Pause, ...] = ()
    files: tuple[str, ...] = ()
    """The files that the call read, among those that existed before the check began."""


@dataclass(frozen=True)
class Solo:
    """The record of one call that was made alone on a fresh subject."""

    outcome: Outcome
    asleep: float
    """The seconds during which the call used no CPU."""
    trace: Trace | None = None
    is_stream: bool = False
    started_cuda: bool = False
    seconds: float = 0.0
    """The CPU seconds that the call took."""


class Trial(NamedTuple):
    """The result of running one `Schedule`. `outcomes` is in the order of `Schedule.calls`."""

    outcomes: tuple[Outcome, ...]
    paused: bool
    blocked: bool
    writes: tuple[Write, ...] = ()
    can_time_out: bool = False
    """Whether call B was blocked in a wait that has a timeout."""
    may_fail: frozenset[int] = frozenset()
    """The indexes in `outcomes` of the calls whose wait timed out."""


class Event(NamedTuple):
    """The record of one call in a stress run. Times are from the system-wide monotonic clock."""

    call: int
    outcome: Outcome
    process: int
    worker: int
    start: float
    end: float


@dataclass(frozen=True)
class Breakdown:
    """The record of a child process that hung, crashed, kept growing or raised, and so gave no answer."""

    kind: Literal["hang", "crash", "unbounded-growth", "exception"]
    what: str
    stacks: tuple[tuple[Place, ...], ...] = ()
    """The stack of each thread, innermost frame first."""
    output: str = ""
    step: int = 0
