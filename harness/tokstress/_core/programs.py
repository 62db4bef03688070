"""A `Program` says which threads make which calls, and in what order. A `Run` records what happened."""

from dataclasses import dataclass, field
from typing import Literal

from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.schedules import Pause

LOOP = "event loop"
"""The thread name of an actor that runs as a task on the process's event loop."""


@dataclass(frozen=True)
class Actor:
    """One call, and the name of the thread that makes it. Actors may share a thread."""

    call: Call
    thread: str = "A"


@dataclass(frozen=True)
class Point:
    """An event at which an actor can be stopped, as opposed to a line of code.

    - `yield`: a stream has given an item
    - `await`: the event loop has run one round of its callbacks; at visit 0, the task has only arrived
    - `job`: a job that was handed to a thread pool is about to start
    - `entry`, `core`, `model`: the call enters a tokenizer, starts to encode, or starts a model
    """

    kind: Literal["yield", "await", "job", "entry", "core", "model"]
    visit: int = 1


Stop = Pause | Point


@dataclass(frozen=True)
class Turn:
    """One step of a schedule: an action on an actor, which then runs until it stops, ends or has to wait.

    - `run`: start or resume the actor
    - `cancel`: cancel its task, or close its stream. Work that it has handed to a thread goes on
    - `interrupt`: raise KeyboardInterrupt where the actor has stopped
    - `expire`: advance the clock, so that the actor's timed wait runs out
    - `delay`: leave the actor stopped, while its other threads get as far as they can
    """

    actor: int
    until: Stop | None = None
    """Where to stop the actor. Visits are counted from the start of this turn."""
    action: Literal["run", "cancel", "interrupt", "expire", "delay"] = "run"


@dataclass(frozen=True)
class Program:
    """A concurrent test case: the calls `before`, then the `actors` as scheduled, then the calls `after`.

    When the schedule is over, each unfinished actor runs to its end, in order.
    """

    actors: tuple[Actor, ...]
    schedule: tuple[Turn, ...] = ()
    before: tuple[Actor, ...] = ()
    after: tuple[Actor, ...] = ()
    patience: float = 0.0
    """The seconds for which an idle actor is assumed to be asleep, and not blocked by a stopped actor."""

    @property
    def everyone(self) -> tuple[Actor, ...]:
        return (*self.before, *self.actors, *self.after)

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(each.call for each in self.everyone)

    def name_of(self, number: int) -> str:
        """Return the name of `everyone[number]`: a letter for an actor, or a name like "call 2"."""
        if 0 <= (actor := number - len(self.before)) < len(self.actors):
            return "ABCDEFGH"[actor]
        return f"call {number + 1}"


@dataclass(frozen=True)
class TurnEnd:
    """How one turn of a schedule ended: the actor stopped, ended, or is waiting."""

    how: Literal["stopped", "ended", "waits"]
    place: Place | None = None
    """The line at which the actor was when the turn ended, or at which it was cancelled."""
    can_time_out: bool = False
    """Whether the actor is waiting while some timed wait has yet to run out."""


@dataclass(frozen=True)
class Ending:
    """How one call of a program ended."""

    outcome: Outcome | None
    """None if the call never ended. For a stream that was closed early, the items given until then."""
    may_fail: bool = False
    """Whether the call was cancelled or interrupted, or one of its own waits timed out."""
    is_cut_short: bool = False
    seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class Run:
    """The record of one run of a `Program`, which the oracle judges afterwards."""

    endings: tuple[Ending, ...]
    """How each call ended, in the order of `Program.everyone`, up to the first call that never ended."""
    turns: tuple[TurnEnd, ...]
    stuck_at: Place | None = None
    """The line at which the call that never ended was waiting."""
    stray_errors: tuple[Outcome, ...] = ()
    """The exceptions that ended a background task or thread, and that nobody retrieved."""

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(each.outcome for each in self.endings if each.outcome)

    @property
    def is_stuck(self) -> bool:
        return any(each.outcome is None for each in self.endings)
