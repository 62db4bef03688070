"""What is timed for a subject. Each kind of subject implements `Workloads`, and nothing here knows a kind.

A stored figure is found by its workload's name, driver and workers, so a name keeps its meaning.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

THREADS = 8
PROCESSES = 2
LONGEST_TEXT = 100_000
"""The most characters that a prompt may have."""
SLOW_SECONDS = 0.05
"""A call that takes longer than this is made as seldom as possible."""
_STRIDE = 1009
"""Characters from one prompt's start to the next one's: a prime, so that the starts do not soon repeat."""


@dataclass(frozen=True)
class Work:
    """One workload: a named call, and who makes it."""

    name: str
    driver: Literal["threads", "asyncio", "processes"] = "threads"
    workers: int = 1
    is_loop: bool = field(default=False, compare=False)
    """A call is a whole decoding loop, which returns its count of tokens and the subject's time per step."""
    calls_subject: bool = field(default=True, compare=False)
    """False for a workload that is only there for comparison, and so is never judged."""
    unless_slow: "Work | None" = field(default=None, compare=False)
    """A smaller workload. If even that one is slow, this one is left out."""
    warm_up_calls: int = field(default=1, compare=False)
    """The fewest calls that each worker makes in a fresh process before it is timed."""

    def __str__(self) -> str:
        crew = {"threads": "threads", "asyncio": "asyncio tasks", "processes": "processes"}[self.driver]
        return self.name if self.workers == 1 else f"{self.name}, {self.workers} {crew}"


PICKLE = Work("pickle round trip")
"""Any kind may list this workload. The worker makes the call itself."""


@dataclass(frozen=True)
class TimedCall:
    """The call behind a workload's name."""

    call: Callable[[Any], Any]
    prepare: Callable[[int], Any] = lambda number: number
    """Makes a call's input, off the clock, from a number that it has not had before."""
    awaited: bool = False


@dataclass(frozen=True)
class MemoryLoad:
    """The calls after which memory is read."""

    work: Work
    sizes: Sequence[int] = (16, 2)
    """Numbers of calls. The largest one that is quick enough is used."""


class Workloads(Protocol):
    """What is timed for one subject. It travels by pickle to the process that times the subject."""

    @property
    def works(self) -> Sequence[Work]:
        """The workloads to try. If the subject cannot do the first, it cannot be timed at all."""

    @property
    def memory_load(self) -> MemoryLoad: ...

    def timed_call(self, work: Work, subject: Any) -> TimedCall:
        """Runs in the worker. AttributeError or TypeError, now or from the call, means it is not on offer."""

    def before_building(self) -> None:
        """Runs in the worker, before the subject is built."""
        return

    def environment(self) -> Mapping[str, str]:
        """What a report states about the inputs. Stored figures decide nothing if this has changed."""
        return {}

    def left_out(self) -> Mapping[str, str]:
        """What the subject offers that is not among the workloads, each with the reason."""
        return {}

    def matched_with(self, other: "Workloads") -> "Workloads | None":
        """These workloads, changed to do the same work as the other's. None if the two are not comparable."""
        return self if type(other) is type(self) else None


@dataclass(frozen=True)
class Prompts:
    """Cuts prompts from one text. No prompt comes twice, so a cache of results earns nothing."""

    text: str

    @cached_property
    def _repeated(self) -> str:
        return self.text * (2 + LONGEST_TEXT // len(self.text))

    def cut(self, number: int, characters: int) -> str:
        """A text of about so many characters, and another one for each number."""
        start = number * _STRIDE % len(self.text)
        return f"{self._repeated[start : start + characters]} {number}"
