"""The plans that have a judge of their own, because "as if alone" is not the question that they ask."""

from dataclasses import dataclass
from typing import Literal

from tokstress._data import transports
from tokstress._data.calls import Call
from tokstress._data.plans import Interleaving, Race, Serial, Stress, require_one_of


@dataclass(frozen=True)
class Step:
    call: Call
    is_change: bool = False
    thread: int = 0
    """Which of several long-lived threads makes the call."""
    crowded: bool = False
    """Other calls are held inside the subject meanwhile, so that a pool must hand out another replica."""


@dataclass(frozen=True)
class Mirror:
    """Take the steps on the subject and on the tokenizer that it wraps. Their answers must agree.

    A change may be refused by raising. With changes among the steps, only calls that agree to begin with
    are judged; with none, only a subject that claims to be a drop-in is.
    """

    steps: tuple[Step, ...]
    type: Literal["mirror"] = "mirror"


@dataclass(frozen=True)
class Contest:
    """Pause `a` at the wrapper's lines in turn while `b` runs, on a new subject each time.

    They and the `probes` that follow must answer as they do when `a` and `b` are made one after the other, in
    either order. `changes` says which of the two are changes, which may be refused by raising.
    """

    a: Call
    b: Call
    changes: Literal["a", "b", "both", "neither"]
    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    most: int = 18
    """About this many pauses, those next to a write first."""
    shown: Interleaving | None = None
    """In a finding: the schedule that no order explains."""
    type: Literal["contest"] = "contest"

    def __post_init__(self) -> None:
        require_one_of("changes", self.changes, ("a", "b", "both", "neither"))


@dataclass(frozen=True)
class Reuse:
    """Make each call again after editing its result in place, as a caller who appends to its ids does."""

    calls: tuple[Call, ...]
    type: Literal["reuse"] = "reuse"


@dataclass(frozen=True)
class Arguments:
    """Make each call twice with the same objects, as a caller who keeps a chat does. None may be edited."""

    calls: tuple[Call, ...]
    type: Literal["arguments"] = "arguments"


@dataclass(frozen=True)
class Crowd:
    """Let ever more short-lived threads make the call, and count the copies of the tokenizer left behind."""

    call: Call
    together: bool = True
    """All are inside the subject at once; otherwise each ends before the next starts."""
    type: Literal["crowd"] = "crowd"


@dataclass(frozen=True)
class Stall:
    """Hold a coroutine's call inside the tokenizer; the event loop must go on. Other calls are only timed."""

    call: Call
    type: Literal["stall"] = "stall"


@dataclass(frozen=True)
class Cancel:
    """Cancel the task of coroutine `a` while its work is under way, again and again; `b` must stay right."""

    a: Call
    b: Call
    type: Literal["cancel"] = "cancel"


@dataclass(frozen=True)
class Crossing:
    """Make the calls `before` and the `changes`, and send the subject over each transport.

    Each copy, and the original afterwards, must answer the `probes` as a subject does that was never sent.
    """

    transports: tuple[str, ...]
    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    changes: tuple[Call, ...] = ()
    twice: bool = False
    """The far side sends its copy round once more. For pickle and cloudpickle only, as is `beside`."""
    beside: Call | None = None
    """Other threads make this call while the subject is dumped."""
    held: bool = False
    """They stand still inside the tokenizer, and do not run on."""
    type: Literal["crossing"] = "crossing"

    def __post_init__(self) -> None:
        for name in self.transports:
            require_one_of("a transport", name, transports.ALL)
            if (self.twice or self.beside) and not transports.is_bytes(name):
                raise ValueError(f"twice and beside are for pickle and cloudpickle, not for {name}")

    @property
    def state(self) -> str:
        marks = {"busy": self.beside, "twice": self.twice, "changed": self.changes, "used": self.before}
        return next((name for name, mark in marks.items() if mark), "fresh")


@dataclass(frozen=True)
class Drift:
    """Pickle the subject before and after the calls. The bytes, and the settings in them, should agree."""

    transport: str
    calls: tuple[Call, ...]
    type: Literal["drift"] = "drift"


@dataclass(frozen=True)
class Copied:
    """Run the races on a copy of the subject. Whatever the original survives, the copy must."""

    transport: str
    races: tuple[Race, ...]
    shown: Interleaving | None = None
    """In a finding: how the copy failed."""
    type: Literal["copied"] = "copied"


@dataclass(frozen=True)
class Fork:
    """Make the calls `before`, and fork. Child and parent must answer the `probes` as if nobody had."""

    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    beside: Call | None = None
    """Another thread is making this call: paused at each of its lines in turn, or `running`."""
    running: bool = False
    crowded: bool = False
    """Several threads stand still in that call instead, as many as the subject lets in."""
    parallel: bool = False
    """`TOKENIZERS_PARALLELISM` is on."""
    type: Literal["fork"] = "fork"


@dataclass(frozen=True)
class Variation:
    """Decode a request that is unusual in one way, and compare it with a plain one, step by step.

    With another dtype, layout or padding, the plain one is the same rows in contiguous float32. With several
    rows and nothing else unusual, it is each sequence alone.
    """

    request: Call
    type: Literal["variation"] = "variation"


@dataclass(frozen=True)
class Collision:
    """Decode the requests in both orders, and then with every call of `hash` in the subject colliding."""

    requests: tuple[Call, ...]
    type: Literal["collision"] = "collision"


@dataclass(frozen=True)
class Churn:
    """Decode ever more requests like this one, each with other tokens, until memory stops growing."""

    request: Call
    type: Literal["churn"] = "churn"


@dataclass(frozen=True)
class Pace:
    """Compare the work of a step early in the `short` request with one late in the `long` one."""

    short: Call
    long: Call
    type: Literal["pace"] = "pace"


@dataclass(frozen=True)
class OnDevice:
    """Decode on the CPU, on a device, and there through `CpuOffload`. All must choose the same tokens.

    With a `larger` batch as well, it is the work on the device that is judged: it must not grow with that.
    """

    request: Call
    larger: Call | None = None
    type: Literal["on-device"] = "on-device"


Decoding = Variation | Collision | Churn | Pace | OnDevice
Boundary = Crossing | Drift | Copied | Fork
Audit = Mirror | Contest | Reuse | Arguments | Crowd | Stall | Cancel | Boundary | Decoding
Plan = Race | Serial | Stress | Audit
"""What a scenario asks for."""
Replayable = Interleaving | Serial | Stress | Audit
"""What a finding stores."""
