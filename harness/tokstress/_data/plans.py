"""The plans that the oracle judges: what to run, as plain data. A plan is enough to run it again."""

from dataclasses import dataclass
from typing import Literal, get_args

from tokstress._data.calls import Call, Place

Depth = Literal[
    "every-line", "wrapper-lines", "writes", "first-use", "within-lines", "two-pauses", "three-threads"
]
DEEP = ("within-lines", "two-pauses", "three-threads")
Driver = Literal["threads", "processes", "asyncio", "mixed"]


def require_one_of(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


@dataclass(frozen=True)
class Race:
    """Pause `a` at one line, run `b` whole, resume `a`; for each line in turn, and with the roles swapped.

    `depth` chooses the lines:

    - `every-line`: those of transformers and of any wrapper around it
    - `wrapper-lines`: a wrapper's own, and those next to a write of shared state
    - `writes`: only those next to a write
    - `first-use`: a wrapper's own, each on a subject that has never been called
    - `within-lines`: inside a wrapper's lines, after each call and around each store
    - `two-pauses`: a wrapper's own and those next to a write; and `b` stops at one too, while `a` finishes
    - `three-threads`: the same, and a third thread runs `b` whole while both stand still
    """

    a: Call
    b: Call
    depth: Depth = "every-line"
    most: int | None = None
    """For costly calls: about this many schedules each way round, those next to a write first."""

    def __post_init__(self) -> None:
        require_one_of("depth", self.depth, get_args(Depth))


@dataclass(frozen=True)
class Serial:
    """Make the calls one after another on one subject, with no threads."""

    calls: tuple[Call, ...]
    type: Literal["serial"] = "serial"


@dataclass(frozen=True)
class Stress:
    """Let `workers` make `calls_each` calls apiece, all at once, in an order that `seed` decides."""

    driver: Driver
    calls: tuple[Call, ...]
    workers: int = 8
    calls_each: int = 200
    seed: int = 0
    type: Literal["stress"] = "stress"

    def __post_init__(self) -> None:
        require_one_of("driver", self.driver, get_args(Driver))
        if self.workers < 1 or self.calls_each < 1:
            raise ValueError("workers and calls_each must be at least 1")


@dataclass(frozen=True)
class Pause:
    """Just before the `visit`-th time that a call runs this line."""

    place: Place
    visit: int = 1
    offset: int | None = None
    """For a pause inside the line: of the instruction, in its function's bytecode."""


@dataclass(frozen=True)
class Schedule:
    """One interleaving of a race. With no pause, or one that `a` never reaches, `b` simply follows `a`."""

    a: Call
    b: Call
    pause: Pause | None
    before: tuple[Call, ...] = ()
    after: tuple[Call, ...] = ()
    patience: float = 0.0
    """Seconds for which an idle `b` counts as asleep, and not as waiting for something that `a` holds."""
    b_pause: Pause | None = None
    """Where `b` stands still while `a` finishes."""
    c: Call | None = None
    """A third thread makes this call while both stand still."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return (*self.before, self.a, self.b, *filter(None, [self.c]), *self.after)


@dataclass(frozen=True)
class Interleaving:
    """Schedules run in order on one fresh subject. The fault shows in the last."""

    schedules: tuple[Schedule, ...]
    type: Literal["interleaving"] = "interleaving"

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for schedule in self.schedules for call in schedule.calls)
