"""The check for leaks uses a subject in ever larger windows of work, until its memory stops growing.

A bounded cache or pool grows at first too. So growth is a leak only if it goes on past any likely bound.
"""

import gc
import sys
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tokstress._core.causes import Cause
from tokstress._core.cures import Cure
from tokstress._core.errors import Inconclusive
from tokstress._core.history import Write
from tokstress._core.report import Finding
from tokstress._plans import findings
from tokstress._plans.told import Told
from tokstress._tracing import memory_use
from tokstress._tracing.state import Watch

MIB = 1 << 20
_MOST_SECONDS = 45.0
"""A subject that is still growing after this many seconds of CPU is too slow to judge."""
_FEWEST_OBJECTS = 8
"""The number of objects counts as growing only if a window adds at least this many."""
_BYTES_PER_STEP = 64
"""The number of bytes counts as growing only if a window adds at least this many for each step."""


@dataclass(frozen=True)
class Growth:
    """This records an amount of work, and how many more objects and bytes the process held afterwards."""

    requests: int = 0
    steps: int = 0
    objects: int = 0
    bytes: int = 0

    def __sub__(self, earlier: "Growth") -> "Growth":
        return Growth(
            self.requests - earlier.requests,
            self.steps - earlier.steps,
            self.objects - earlier.objects,
            self.bytes - earlier.bytes,
        )


class Load(Protocol):
    """A load is one way of using a subject again and again. It runs in the child that has the subject."""

    first_window: int
    largest_window: int
    room: int
    """The check stops once the process has grown by this many bytes."""

    @abstractmethod
    def run(self, window: int, is_out_of_room: Callable[[], bool]) -> tuple[int, int]:
        """Do about `window` units of work, and finish them. Return the numbers of requests and steps done."""

    @abstractmethod
    def is_past_any_bound(self, total: Growth) -> bool:
        """Return whether any sound cache or pool would have stopped growing after this much work."""

    def wants_more(self, total: Growth) -> bool:
        """Return whether to go on past any likely bound, in case the subject's bound is unusually large."""
        return False

    def count_objects(self) -> int:
        return sys.getallocatedblocks()

    def has_grown(self, window: Growth, total: Growth) -> bool:
        """Return whether the latest window of work added enough memory to count as growth."""
        if window == total:  # the first window also pays for whatever is set up on first use
            return True
        # Every entry of a cache is at least one object. Native memory shows only in the bytes.
        has_more_objects = window.objects >= max(window.requests / 4, _FEWEST_OBJECTS)
        return has_more_objects or window.bytes >= max(MIB, _BYTES_PER_STEP * window.steps)


@dataclass(frozen=True)
class Trend:
    """A trend says how much the process grew in all, and whether it was still growing when we stopped."""

    total: Growth
    is_growing: bool
    is_past_any_bound: bool


def measure_growth(load: Load) -> Trend:
    """Run windows of work until a window adds no memory, or until growth has gone on for long enough."""

    def reading(requests: int, steps: int) -> Growth:
        gc.collect()
        return Growth(requests, steps, load.count_objects(), memory_use.live_resident_bytes())

    def is_out_of_room() -> bool:
        return memory_use.live_resident_bytes() - first.bytes > load.room

    first = last = reading(0, 0)
    window, end = load.first_window, time.process_time() + _MOST_SECONDS
    while True:
        requests, steps = load.run(window, is_out_of_room)
        now = reading(last.requests + requests, last.steps + steps)
        total = now - first
        is_growing, is_past = load.has_grown(now - last, total), load.is_past_any_bound(total)
        must_stop = total.bytes > load.room or time.process_time() > end
        if not is_growing or must_stop or (is_past and not load.wants_more(total)):
            return Trend(total, is_growing, is_past)
        last, window = now, min(2 * window, load.largest_window)


def grown_containers(watch: Watch, by: str, larger_than: int = 0) -> tuple[Write, ...]:
    """Return the subject's lists, sets and dictionaries whose size has changed since the watch began."""
    return tuple(
        Write(state, before, after, None, by)
        for state, before, after in watch.changes()
        if after.endswith(" items") and int(after.split()[0]) > larger_than
    )


def finding_for(
    trend: Trend,
    plan: Told,
    *,
    summary: str,
    cause: Cause,
    cure: Cure,
    changes: tuple[Write, ...] = (),
    where: tuple[str, ...] = (),
) -> Finding | None:
    """Return the finding for a trend that shows a leak, or None if the growth stopped.

    The finding blames the containers in `changes`, or `cause` if there are none. Raise `Inconclusive` if the
    check ended too early to tell.
    """
    if not trend.is_growing:
        return None
    if not trend.is_past_any_bound:
        raise Inconclusive(f"{summary}; it is too slow or too large for us to see whether there is a bound")
    causes = findings.states_of(changes) or [cause]
    return findings.make(
        "unbounded-growth", causes, summary=summary, where=where, changes=changes, remedy=cure, plan=plan
    )
