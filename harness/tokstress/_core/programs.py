"""A program says who calls what, and in which turns. The runner runs one, and records a `Run`."""

from dataclasses import dataclass, field
from typing import Literal

from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.schedules import Pause

LOOP = "event loop"
"""As an actor's thread: it is a task on the process's one event loop."""


@dataclass(frozen=True)
class Actor:
    """One call, and the name of the thread that makes it. Actors may share a thread."""

    call: Call
    thread: str = "A"


@dataclass(frozen=True)
class Point:
    """A place to stop at that is no line of code.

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
    """Do something to an actor. The program then runs until that actor stops, ends, or has to wait.

    - `run`: start it, or resume it
    - `cancel`: cancel its task, or close its stream. What it has handed to a thread goes on
    - `interrupt`: raise KeyboardInterrupt where it has stopped
    - `expire`: let time run on at once, so that the timed wait that it is in runs out
    - `delay`: leave it where it has stopped, while its other threads get as far as they can
    """

    actor: int
    until: Stop | None = None
    """Visits are counted from the start of this turn."""
    action: Literal["run", "cancel", "interrupt", "expire", "delay"] = "run"


@dataclass(frozen=True)
class Program:
    """The calls `before` in order, then the `actors` by the `schedule`, then the calls `after` in order.

    Once the schedule has ended, each actor that has not ended runs to its end, in order.
    """

    actors: tuple[Actor, ...]
    schedule: tuple[Turn, ...] = ()
    before: tuple[Actor, ...] = ()
    after: tuple[Actor, ...] = ()
    patience: float = 0.0
    """Seconds for which an idle actor counts as asleep, and not as waiting for one that has stopped."""

    @property
    def everyone(self) -> tuple[Actor, ...]:
        return (*self.before, *self.actors, *self.after)

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(each.call for each in self.everyone)

    def name_of(self, number: int) -> str:
        """A letter for an actor, and "call 2" for any other. `number` counts through `everyone`."""
        if 0 <= (actor := number - len(self.before)) < len(self.actors):
            return "ABCDEFGH"[actor]
        return f"call {number + 1}"


@dataclass(frozen=True)
class TurnEnd:
    """How one turn ended."""

    how: Literal["stopped", "ended", "waits"]
    place: Place | None = None
    """Where the actor then stood, or where it was cancelled."""
    can_time_out: bool = False
    """It waits, and some timed wait has yet to run out."""


@dataclass(frozen=True)
class Ending:
    """What became of one call."""

    outcome: Outcome | None
    """None if it never ended. For a stream that was closed early, the items that it had given."""
    may_fail: bool = False
    """It was cancelled or interrupted, or a wait of its own ran out."""
    is_cut_short: bool = False
    seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class Run:
    """One program, run. It holds no judgement."""

    endings: tuple[Ending, ...]
    """In the order of `Program.everyone`. They end with the first call that never ended, if there is one."""
    turns: tuple[TurnEnd, ...]
    stuck_at: Place | None = None
    """Where that call was waiting."""
    stray_errors: tuple[Outcome, ...] = ()
    """Those that ended a background task or thread, and that nobody collected."""

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(each.outcome for each in self.endings if each.outcome)

    @property
    def is_stuck(self) -> bool:
        return any(each.outcome is None for each in self.endings)
