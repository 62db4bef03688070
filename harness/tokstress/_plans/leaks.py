"""The one check for leaks: use a subject in ever larger windows of work, until what it keeps stops growing.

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
"""CPU seconds after which a subject that is still growing is too slow to judge."""
_FEWEST_OBJECTS, _BYTES_PER_STEP = 8, 64
"""A window that adds fewer objects than this, and fewer bytes for each step, is taken to add nothing."""


@dataclass(frozen=True)
class Growth:
    """The work done over some time, and how much more the process kept afterwards."""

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
    """One way of using a subject again and again. It runs in the child that has the subject."""

    first_window: int
    largest_window: int
    room: int
    """The bytes by which the process may grow before the check stops."""

    @abstractmethod
    def run(self, window: int, is_out_of_room: Callable[[], bool]) -> tuple[int, int]:
        """Do about one window of work to its end. Return how many requests and steps that was."""

    @abstractmethod
    def is_past_any_bound(self, total: Growth) -> bool:
        """Whether no sound cache or pool would still be growing after this much."""

    def wants_more(self, total: Growth) -> bool:
        """Whether to go on past that point, which gives an unusually large bound the time to show."""
        return False

    def count_objects(self) -> int:
        return sys.getallocatedblocks()

    def has_grown(self, window: Growth, total: Growth) -> bool:
        if window == total:  # the first window also pays for whatever is set up on first use
            return True
        # Every entry of a cache is at least one object. Native memory shows only in the bytes.
        has_more_objects = window.objects >= max(window.requests / 4, _FEWEST_OBJECTS)
        return has_more_objects or window.bytes >= max(MIB, _BYTES_PER_STEP * window.steps)


@dataclass(frozen=True)
class Trend:
    """How a run of windows ended."""

    total: Growth
    is_growing: bool
    is_past_any_bound: bool


def follow(load: Load) -> Trend:
    """Run windows until one adds nothing, or until growth has gone on for long enough."""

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
    resized = (each for each in watch.changes() if each[2].endswith(" items"))
    return tuple(Write(*each, None, by) for each in resized if int(each[2].split()[0]) > larger_than)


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
    """Judge a trend. A finding blames the containers in `changes`, and only if there are none the `cause`."""
    if not trend.is_growing:
        return None
    if not trend.is_past_any_bound:
        raise Inconclusive(f"{summary}; it is too slow or too large for us to see whether there is a bound")
    causes = findings.states_of(changes) or [cause]
    return findings.make(
        "unbounded-growth", causes, summary=summary, where=where, changes=changes, remedy=cure, plan=plan
    )
