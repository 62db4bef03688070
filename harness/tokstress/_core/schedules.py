"""Where calls are paused, and in which order they run."""

from dataclasses import dataclass

from tokstress._core.calls import Call, Place


@dataclass(frozen=True)
class Pause:
    """A point at which to pause a call: just before it runs this line for the `visit`-th time."""

    place: Place
    visit: int = 1
    offset: int | None = None
    """For a pause inside the line, the bytecode offset of the instruction to pause at."""


@dataclass(frozen=True)
class Schedule:
    """One interleaving of two calls: `a` runs up to `pause`, then `b` runs, and then `a` resumes.

    If there is no pause, or `a` never reaches it, `b` simply runs after `a`.
    """

    a: Call
    b: Call
    pause: Pause | None
    before: tuple[Call, ...] = ()
    after: tuple[Call, ...] = ()
    patience: float = 0.0
    """The seconds for which an idle `b` is assumed to be asleep, and not blocked by `a`."""
    b_pause: Pause | None = None
    """The point at which `b` is paused while `a` finishes."""
    c: Call | None = None
    """A call that a third thread makes while `a` and `b` are both paused."""
    again: Pause | None = None
    """Where `a` stops a second time, while `b` finishes. Its visits are counted from the first pause."""
    expire: bool = False
    """Whether the timeout with which `b` waits for `a` is made to run out."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return (*self.before, self.a, self.b, *filter(None, [self.c]), *self.after)
