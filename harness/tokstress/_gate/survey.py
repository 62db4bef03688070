"""A first, unrecorded visit to a subject: which workloads it does, and about how fast."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokstress._check.session import references_for
from tokstress._data.history import Breakdown
from tokstress._data.workloads import FOR_TOKENIZERS, PICKLE, YARDSTICKS, Refusal, Work
from tokstress._gate.stopwatch import Stopwatch
from tokstress._runner.child import BrokeDown
from tokstress._runner.lab import Lab

_SLOW = 0.05
"""Seconds. A call that takes longer is not made again just to learn its pace."""


@dataclass
class Survey:
    works: Sequence[Work]
    """Those for its kind. If it cannot do the first, it cannot be timed."""
    pace: dict[Work, float] = field(default_factory=dict)
    """The seconds in which each worker makes one call."""
    refused: dict[Work, Refusal] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    broke: tuple[Work, Breakdown] | None = None


def survey(lab: Lab, text: str, *, pickling: bool) -> Survey:
    references_for(lab)
    works = [work for work in (*FOR_TOKENIZERS, *YARDSTICKS) if pickling or work != PICKLE]
    found, work = Survey(works), works[0]
    try:
        with Stopwatch(lab, text) as watch:
            found.modules = watch.modules()
            for work in works:
                _try(watch, work, found)
                if work.workers == 1:  # a call may import more
                    found.modules = watch.modules()
    except BrokeDown as error:
        found.broke = work, error.breakdown
    return found


def _try(watch: Stopwatch, work: Work, found: Survey) -> None:
    if refusal := found.refused.get(Work(work.name)):
        found.refused[work] = refusal
        return
    # What raises alone is not on offer; what raises only in company is a fault.
    first = watch.attempt(work, 1) if work.workers == 1 else watch.time(work, 1)
    if isinstance(first, Refusal):
        found.refused[work] = first
    elif work == PICKLE and first.seconds > _SLOW:
        found.pace[work] = first.seconds
    else:
        found.pace[work] = min(first.seconds, watch.time(work, 2).seconds / 2)
