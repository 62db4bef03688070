"""`Fork` checks that both child and parent answer like a subject whose process never forked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.calls import Call
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure, Guard
from tokstress._core.history import Breakdown
from tokstress._core.report import Finding
from tokstress._core.schedules import Pause
from tokstress._core.wording import Names, spell
from tokstress._plans import cures, findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.boundaries import forking
from tokstress._plans.boundaries.forking import Forked, ForkSetup
from tokstress._plans.boundaries.sending import Unsent
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._tracing.frames import in_wrapper

_MOST_FORKS = 24
_NO_PARALLELISM = Cure(
    "the child has none of the backend's threads; leave TOKENIZERS_PARALLELISM unset or false,\n"
    "or fork before the first call, or start workers with spawn; or:",
    Guard(),
    can_opt_out=True,
)
_SPOILT_BY_A_FORK = CauseType("spoilt-by-fork", "state that a fork shares or cuts short")


@dataclass(frozen=True)
class Fork(ForkSetup, Plan):
    """Make the calls `before`, and fork. Child and parent must answer the `probes` as with no fork."""

    type: Literal["fork"] = "fork"

    def run(self, attempt: Attempt) -> None:
        if self.beside and not attempt.offers(self.beside):
            return
        unsent = Unsent(attempt.references)
        stayed = unsent.after(self.before, self.probes)
        pauses = []
        if self.beside and not (self.running or self.crowded):
            pauses = _pauses(attempt.references, self.beside)
        timeouts = attempt.lab.remote_timeouts(inherited=True, asleep=stayed.asleep)
        seen: list[Forked] = list(attempt.lab.stream(forking.fork, self, pauses, timeouts, attempt.strict))
        if self.beside and not any(each.beside for each in seen):
            attempt.skip("no call could be caught under way")
            return
        # Most users fork at start-up, when no thread is busy, and leave the backend's parallelism alone.
        report = attempt.advise if self.beside or self.parallel else attempt.add
        for forked in seen:
            is_parent = forked is seen[-1] and not forked.breakdown
            if forked.outcomes:
                attempt.count(forked.outcomes)
            elif forked.breakdown:  # The child began its first call, so that much counts as work done.
                attempt.count(stayed.outcomes[:1])
            attempt.other_work["fork"] += not is_parent and (forked.beside or not self.beside)
            attempt.overlaps += forked.beside
            child = f"Forked, while another thread was at {forked.place}, the" if forked.place else "The"
            who = "After the fork, the parent's" if is_parent else f"{child} child's"
            if forked.breakdown:
                report(_finding_for_a_breakdown(forked.breakdown, self, who))
            elif (wrong := unsent.first_wrong(self.before, (), self.probes, forked.outcomes)) is not None:
                expected, actual = stayed.outcomes[wrong], forked.outcomes[wrong]
                finding = findings.of_difference(
                    _SPOILT_BY_A_FORK(),
                    f"{who} {spell(self.probes[wrong])}",
                    expected,
                    actual,
                    "unforked it",
                    where=findings.lines(forked.place, actual.place),
                    remedy=cures.AFTER_A_FORK,
                    plan=self,
                )
                report(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield from names.some(self.before)
        if self.beside:
            yield f"other threads are inside {names.spell(self.beside)}"
        yield "os.fork()   # with TOKENIZERS_PARALLELISM=true" if self.parallel else "os.fork()"
        yield from names.some(self.probes)


def _finding_for_a_breakdown(breakdown: Breakdown, plan: Fork, who: str) -> Finding:
    return replace(
        findings.of_breakdown(breakdown, plan),
        summary=f"{who} calls {breakdown.what}",
        remedy=_NO_PARALLELISM if plan.parallel else cures.AFTER_A_FORK,
        deterministic=not plan.running,
    )


def _pauses(references: References, call: Call) -> list[Pause]:
    """Return the lines at which to pause the call while another thread forks.

    First comes the middle of the library's work, where any lock around the call is surely held. Then come the
    lines next to a write, and a sample of the wrapper's lines.
    """
    trace = references.trace(call)
    inner = [pause for pause in trace.pauses if not in_wrapper(pause.place)]
    own = [p for p in trace.pauses if p.visit == 1 and (in_wrapper(p.place) or p in trace.near_writes)]
    # A lock that guards a write is held at the lines next to the write, so those lines are kept first.
    near = [pause for pause in own if pause in trace.near_writes]
    stride = max(1, math.ceil(len(own) / _MOST_FORKS))
    chosen = dict.fromkeys([*inner[len(inner) // 2 :][:1], *near[:_MOST_FORKS], *own[::stride]])
    return list(chosen) or list(trace.pauses[:1])
