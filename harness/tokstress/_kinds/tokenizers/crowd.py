"""`Crowd`: a subject must not keep copies of its tokenizer after threads have come and gone.

Copies are counted, and not bytes, so the answer is the same for a small vocabulary and a large one.
"""

import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import psutil

from tokstress._core import versions
from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.causes import CauseType
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans import cures, leaks
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects import holding
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing.state import Watch

_FIRST_WINDOW = 6
"""The number of copies to provoke first. It is small because copies are costly, and is often enough."""
_QUIET = 0.3
_THREADS_PER_COPY = 2
_KEPT_COPIES = CauseType("kept-copies", "copies of the tokenizer")
_CURE = cures.or_use_ours("bound the copies, and let callers wait or drop the extra ones;")


@dataclass(frozen=True)
class Crowd(Plan):
    """Makes the call from more and more short-lived threads, and counts the tokenizer copies left behind."""

    call: Call
    together: bool = True
    """Whether all threads are inside the subject at once. Otherwise each ends before the next starts."""
    type: Literal["crowd"] = "crowd"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.call):
            return
        room = psutil.virtual_memory().available // 3
        seen = attempt.lab.run(count_copies, self, attempt.lab.cpu_timeout, room, room=room)
        if not seen.held:
            attempt.skip(holding.UNREACHED)
            return
        attempt.count(seen.outcomes)
        if self.together:
            attempt.overlaps += len(seen.outcomes) - 1
        total = seen.trend.total
        attempt.measurements.append(
            {"name": "copies kept", "value": total.objects, "threads": total.requests}
        )
        summary = (
            f"After its threads had ended, it kept {total.objects} of the {seen.made} copies of the "
            f"tokenizer that it made for them ({max(total.bytes, 0) / leaks.MIB:,.0f} MiB), with no bound"
        )
        if finding := leaks.finding_for(seen.trend, self, summary=summary, cause=_KEPT_COPIES(), cure=_CURE):
            attempt.add(replace(finding, where=attempt.references.where(self.call, seen.place)))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"new threads, {'all at once' if self.together else 'one by one'}: {names.spell(self.call)}"


@dataclass(frozen=True)
class CopyCount:
    """The result of a `Crowd`. The objects that its trend counts are copies of the tokenizer."""

    trend: leaks.Trend
    held: int
    """How many calls were caught inside the tokenizer."""
    made: int
    outcomes: tuple[Outcome, ...]
    place: Place | None


class _Threads(leaks.Load):
    """Starts threads that each make one call. A window is a number of new copies to provoke."""

    first_window = _FIRST_WINDOW

    def __init__(self, subject: Any, plan: Crowd, longest: float, room: int) -> None:
        self.room = room
        self.largest_window = max(64, 2 * (os.cpu_count() or 1)) + 8
        """A subject that keeps this many copies is taken to have no bound."""
        self.copies: list[weakref.ref[Any]] = []
        self.outcomes: list[Outcome] = []
        self.held = 0
        self.place: Place | None = None
        self._subject, self._plan, self._longest = subject, plan, longest
        watch = Watch(subject)
        self._originals = watch.backends + watch.tokenizers

    def run(self, window: int, is_out_of_room: Callable[[], bool]) -> tuple[int, int]:
        inside: list[holding.Held] = []
        copies_before, calls_before = len(self.copies), len(self.outcomes)
        for _ in range(_THREADS_PER_COPY * (self.largest_window if self._plan.together else window)):
            inside.append(caller := holding.Held(self._subject, self._plan.call, _QUIET, self._longest))
            self._note(caller)
            is_enough = len(self.copies) - copies_before >= window or is_out_of_room()
            if not self._plan.together:
                self.outcomes.append(outcome_of(inside.pop().finish()))
            if caller.waiting or is_enough or self.count_objects() >= self.largest_window:
                break
        for each in inside:
            each.hold.release()
        self.outcomes += [outcome_of(each.finish()) for each in inside]
        calls = len(self.outcomes) - calls_before
        return calls, calls

    def _note(self, caller: holding.Held) -> None:
        self.held += caller.inside
        self.place = caller.hold.place or self.place
        replica = caller.hold.replica
        caller.hold.replica = None  # our own reference would keep the copy alive
        if replica is not None and not any(replica is each for each in self._originals):
            witness = versions.witness(replica)
            if not any(witness is ref() for ref in self.copies):
                self.copies.append(weakref.ref(witness))

    def count_objects(self) -> int:
        return sum(ref() is not None for ref in self.copies)

    def has_grown(self, window: leaks.Growth, total: leaks.Growth) -> bool:
        """Return whether most new copies were kept. A wrapper that drops its extra copies may keep a few."""
        return window.objects >= _FIRST_WINDOW - 1 or self.is_past_any_bound(total)

    def is_past_any_bound(self, total: leaks.Growth) -> bool:
        # Running out of memory counts as reaching the limit, if hardly any copy was freed.
        keeps_nearly_all = total.objects >= max(len(self.copies) - 2, 3)
        return total.objects >= self.largest_window - 2 or (total.bytes > self.room and keeps_nearly_all)


def count_copies(build: Build, plan: Crowd, longest: float, room: int) -> CopyCount:
    holding.catch_new_threads()
    load = _Threads(build(), plan, longest, room)
    trend = leaks.measure_growth(load)
    return CopyCount(trend, load.held, len(load.copies), tuple(load.outcomes), load.place)
