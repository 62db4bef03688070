"""A first, unrecorded visit to a subject: which workloads it does, and about how fast."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tokstress._bench.readings import YARDSTICKS, Refusal
from tokstress._bench.stopwatch import Side, Stopwatch
from tokstress._core.errors import UsageError
from tokstress._core.history import Breakdown
from tokstress._core.settings import Settings
from tokstress._kinds.choice import offer_of, workloads_for
from tokstress._kinds.workloads import PICKLE, SLOW_SECONDS, Work
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._run.session import references_for
from tokstress._subjects import declared

_FIRST_CALL = Work("first call")


@dataclass
class Survey:
    side: Side | None = None
    """None if the subject broke down, or was refused, before its workloads were known."""
    pace: dict[Work, float] = field(default_factory=dict)
    """For each workload that it does, the seconds that each worker needs for one call."""
    refused: dict[Work, Refusal] = field(default_factory=dict)
    too_slow: list[Work] = field(default_factory=list)
    """The large workloads that were left out because a smaller one was slow."""
    modules: dict[str, str] = field(default_factory=dict)
    """The file of each module that it imported."""
    broke: tuple[Work, Breakdown] | None = None
    obstacle: str = ""
    """Why it cannot be timed at all; empty if it can."""

    def left_out(self) -> dict[str, str]:
        """What will not be timed, each with the reason."""
        reasons = dict(self.side.workloads.left_out()) if self.side else {}
        reasons |= {str(work): each.error for work, each in self.refused.items() if work.workers == 1}
        return reasons | {str(work): "a call would take too long" for work in self.too_slow}


def survey(lab: Lab, text: str, settings: Settings, *, is_baseline: bool = False) -> Survey:
    """`text` is what prompts are cut from."""
    references = references_for(lab, [m for each in settings.calls for m in declared.methods_of(each)])
    if is_baseline:  # it may be older than some of the declared calls
        settings = replace(settings, calls=tuple(e for e in settings.calls if _takes(references, e)))
    try:
        workloads = workloads_for(offer_of(references, settings), lab, text)
    except Fault as fault:
        what = f"broke down at its first call ({fault.finding.summary})"
        return Survey(
            broke=(_FIRST_CALL, Breakdown("hang" if fault.finding.kind == "hang" else "crash", what))
        )
    except BrokeDown as error:
        return Survey(broke=(_FIRST_CALL, error.breakdown))
    except UsageError as error:
        if not is_baseline:
            raise
        return Survey(obstacle=str(error))  # the candidate may be the very change that mends it
    works = [work for work in workloads.works if work != PICKLE or "none" not in settings.transports]
    return try_each(Side(lab, workloads), [*works, *YARDSTICKS])


def _takes(references: References, call: str) -> bool:
    claimed = references.profile
    try:
        offer_of(references, Settings(calls=(call,)))
    except UsageError:
        return False
    except Fault:  # the survey will meet it too
        return True
    finally:
        references.profile = claimed
    return True


def try_each(side: Side, works: Sequence[Work]) -> Survey:
    """Make a few calls of each workload. A workload for one worker must come before its namesakes."""
    found, work = Survey(side), works[0]
    try:
        with Stopwatch(side) as watch:
            found.modules = watch.modules()
            for work in works:
                smaller = work.unless_slow
                if smaller and (smaller in found.too_slow or found.pace.get(smaller, 0) > SLOW_SECONDS / 2):
                    found.too_slow.append(work)
                    continue
                _try(watch, work, found)
                if work.workers == 1:  # a call may import more
                    found.modules = watch.modules()
    except BrokeDown as error:
        found.broke = work, error.breakdown
    if refusal := found.refused.get(works[0]):
        found.obstacle = f"'{works[0]}' raises {refusal.error}"
    return found


def _try(watch: Stopwatch, work: Work, found: Survey) -> None:
    if refusal := found.refused.get(Work(work.name)):
        found.refused[work] = refusal
        return
    # A call that raises alone is not on offer. One that raises only beside other calls is a fault.
    first = watch.attempt(work, 1) if work.workers == 1 else watch.time(work, 1)
    if isinstance(first, Refusal):
        found.refused[work] = first
    elif work == PICKLE and first.pace > SLOW_SECONDS:
        found.pace[work] = first.pace
    else:
        found.pace[work] = min(first.pace, watch.time(work, 2 if first.pace < SLOW_SECONDS else 1).pace)
