"""`Crowd`: a subject must not keep copies of its tokenizer after threads have come and gone.

Copies are counted, and not bytes, so the answer is the same for a small vocabulary and a large one.
"""

import gc
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import psutil

from tokstress._core import versions
from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects import holding
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing.state import Watch

_TRIAL = 6
"""Copies can be costly, so a few are tried first: a subject that lets those go needs no more."""
_QUIET = 0.3
_THREADS_PER_COPY = 2
_MIB = 1 << 20


@dataclass(frozen=True)
class Crowd(Plan):
    """Let ever more short-lived threads make the call, and count the copies of the tokenizer left behind."""

    call: Call
    together: bool = True
    """All are inside the subject at once; otherwise each ends before the next starts."""
    type: Literal["crowd"] = "crowd"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.call):
            return
        room = psutil.virtual_memory().available // 3
        seen = attempt.lab.run(count_copies, self, attempt.lab.longest, room, room=room)
        if not seen.held:
            attempt.skip(holding.UNREACHED)
            return
        attempt.count(seen.outcomes)
        attempt.overlaps += (len(seen.outcomes) - 1) * self.together
        attempt.measurements.append(
            {"name": "copies kept", "value": seen.kept, "threads": len(seen.outcomes)}
        )
        # Running out of room means the same as reaching the limit, if next to none of the copies was let go.
        if seen.kept >= seen.limit - 2 or (seen.out_of_room and seen.kept >= max(seen.made - 2, 3)):
            summary = (
                f"After its threads had ended, it kept {seen.kept} of the {seen.made} copies of the "
                f"tokenizer that it made for them ({max(seen.grown, 0) / _MIB:,.0f} MiB), and showed no bound"
            )
            cure = f"bound the copies, and let callers wait or drop the extra ones;\n{findings.IN_ITS_PLACE}"
            where, cause = attempt.references.where(self.call, seen.place), "copies of the tokenizer"
            attempt.add(
                findings.make("unbounded-growth", [cause], summary=summary, where=where, cure=cure, plan=self)
            )

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"new threads, {'all at once' if self.together else 'one by one'}: {names.spell(self.call)}"


@dataclass(frozen=True)
class CopyCount:
    """The copies of the tokenizer that a `Crowd` met."""

    held: int
    """How many calls were caught inside the tokenizer."""
    made: int
    kept: int
    grown: int
    """Resident bytes."""
    limit: int
    """No bound is looked for beyond this many copies."""
    out_of_room: bool
    outcomes: tuple[Outcome, ...]
    place: Place | None


def count_copies(build: Build, plan: Crowd, longest: float, room: int) -> CopyCount:
    """Stop at a bound, at more copies than any bound allows, or once memory has grown by `room`."""
    holding.catch_new_threads()
    subject = build()
    limit = max(64, 2 * (os.cpu_count() or 1)) + 8
    watch, process = Watch(subject), psutil.Process()
    originals = watch.backends + watch.tokenizers
    start = process.memory_info().rss
    copies: list[weakref.ref[Any]] = []
    outcomes: list[Outcome] = []
    place, caught = None, 0
    full = False

    def alive() -> int:
        return sum(ref() is not None for ref in copies)

    def note(replica: Any) -> None:
        if replica is not None and not any(replica is each for each in originals):
            witness = versions.witness(replica)
            if not any(witness is ref() for ref in copies):
                copies.append(weakref.ref(witness))

    for goal in (_TRIAL, limit):
        inside: list[holding.Held] = []
        made = len(copies)
        for _ in range(_THREADS_PER_COPY * (limit if plan.together else goal)):
            inside.append(held := holding.Held(subject, plan.call, _QUIET, longest))
            place, caught = held.hold.place or place, caught + held.inside
            note(held.hold.replica)
            held.hold.replica = None
            full = process.memory_info().rss - start > room
            if not plan.together:
                outcomes.append(outcome_of(inside.pop().finish()))
            if held.waiting or full or len(copies) - made >= goal or alive() >= limit:
                break
        for each in inside:
            each.hold.release()
        outcomes += [outcome_of(each.finish()) for each in inside]
        gc.collect()
        if full or alive() < _TRIAL - 1:
            break
    grown = process.memory_info().rss - start
    return CopyCount(caught, len(copies), alive(), grown, limit, full, tuple(outcomes), place)
