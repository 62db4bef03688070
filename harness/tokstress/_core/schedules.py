"""Where calls are paused, and in which order they run."""

from dataclasses import dataclass

from tokstress._core.calls import Call, Place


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
    again: Pause | None = None
    """Where `a` stops a second time, while `b` finishes. Its visits are counted from the first pause."""
    expire: bool = False
    """`b` waits for `a` with a timeout, which runs out."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return (*self.before, self.a, self.b, *filter(None, [self.c]), *self.after)
