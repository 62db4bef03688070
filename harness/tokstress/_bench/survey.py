"""A first, unrecorded visit to a subject: which workloads it does, and about how fast."""

from dataclasses import dataclass, field, replace

from tokstress._bench.readings import YARDSTICKS, Refusal
from tokstress._bench.stopwatch import Stopwatch
from tokstress._core.errors import UsageError
from tokstress._core.history import Breakdown
from tokstress._core.settings import Settings
from tokstress._kinds.choice import offer_of, workloads_for
from tokstress._kinds.workloads import PICKLE, SLOW_SECONDS, Work, Workloads
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._run.session import references_for
from tokstress._subjects import declared

_FIRST_CALL = Work("first call")


@dataclass
class Survey:
    workloads: Workloads | None = None
    """None if the subject broke down, or was refused, before they were known."""
    pace: dict[Work, float] = field(default_factory=dict)
    """The seconds in which each worker makes one call."""
    refused: dict[Work, Refusal] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    broke: tuple[Work, Breakdown] | None = None
    obstacle: str = ""
    """Why it cannot be timed at all; empty if it can."""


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
    return _try_each(lab, workloads, pickling="none" not in settings.transports)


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


def _try_each(lab: Lab, workloads: Workloads, *, pickling: bool) -> Survey:
    found, work = Survey(workloads), workloads.works[0]
    try:
        with Stopwatch(lab, workloads) as watch:
            found.modules = watch.modules()
            for work in (*workloads.works, *YARDSTICKS):
                is_slow = work.unless_slow and found.pace.get(work.unless_slow, 0) > SLOW_SECONDS / 2
                if (pickling or work != PICKLE) and not is_slow:
                    _try(watch, work, found)
                if work.workers == 1:  # a call may import more
                    found.modules = watch.modules()
    except BrokeDown as error:
        found.broke = work, error.breakdown
    if refusal := found.refused.get(workloads.works[0]):
        found.obstacle = f"'{workloads.works[0]}' raises {refusal.error}"
    return found


def _try(watch: Stopwatch, work: Work, found: Survey) -> None:
    if refusal := found.refused.get(Work(work.name)):
        found.refused[work] = refusal
        return
    # What raises alone is not on offer; what raises only in company is a fault.
    first = watch.attempt(work, 1) if work.workers == 1 else watch.time(work, 1)
    if isinstance(first, Refusal):
        found.refused[work] = first
    elif work == PICKLE and first.pace > SLOW_SECONDS:
        found.pace[work] = first.pace
    else:
        found.pace[work] = min(first.pace, watch.time(work, 2 if first.pace < SLOW_SECONDS else 1).pace)
