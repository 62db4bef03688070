"""`Fork`: child and parent must answer as a subject that was never forked."""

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
    """Make the calls `before`, and fork. Child and parent must answer the `probes` as if nobody had."""

    type: Literal["fork"] = "fork"

    def run(self, attempt: Attempt) -> None:
        if self.beside and not attempt.offers(self.beside):
            return
        home = Unsent(attempt.references)
        stayed = home.after(self.before, self.probes)
        pauses = (
            _pauses(attempt.references, self.beside)
            if self.beside and not (self.running or self.crowded)
            else []
        )
        patience = attempt.lab.remote_timeouts(inherited=True, asleep=stayed.asleep)
        seen: list[Forked] = list(attempt.lab.stream(forking.fork, self, pauses, patience, attempt.strict))
        if self.beside and not any(each.beside for each in seen):
            attempt.skip("no call could be caught under way")
            return
        # Most users fork at start-up, when no thread is busy, and leave the backend's parallelism alone.
        report = attempt.advise if self.beside or self.parallel else attempt.add
        for forked in seen:
            is_parent = forked is seen[-1] and not forked.breakdown
            attempt.count(forked.outcomes or stayed.outcomes[: bool(forked.breakdown)])
            attempt.other_work["fork"] += not is_parent and (forked.beside or not self.beside)
            attempt.overlaps += forked.beside
            child = f"Forked, while another thread was at {forked.place}, the" if forked.place else "The"
            who = "After the fork, the parent's" if is_parent else f"{child} child's"
            if forked.breakdown:
                report(_broken(forked.breakdown, self, who))
            elif (wrong := home.first_wrong(self.before, (), self.probes, forked.outcomes)) is not None:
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
        yield "os.fork()" + "   # with TOKENIZERS_PARALLELISM=true" * self.parallel
        yield from names.some(self.probes)


def _broken(breakdown: Breakdown, plan: Fork, who: str) -> Finding:
    return replace(
        findings.of_breakdown(breakdown, plan),
        summary=f"{who} calls {breakdown.what}",
        remedy=_NO_PARALLELISM if plan.parallel else cures.AFTER_A_FORK,
        deterministic=not plan.running,
    )


def _pauses(references: References, call: Call) -> list[Pause]:
    """The middle of the call, where a lock around it is surely held; then the wrapper's lines, and writes."""
    trace = references.trace(call)
    inner = [pause for pause in trace.pauses if not in_wrapper(pause.place)]
    own = [p for p in trace.pauses if p.visit == 1 and (in_wrapper(p.place) or p in trace.near_writes)]
    # What guards a write is held next to it, so those lines are the last to be thinned out.
    near = [pause for pause in own if pause in trace.near_writes]
    stride = -(-len(own) // _MOST_FORKS) or 1
    chosen = dict.fromkeys([*inner[len(inner) // 2 :][:1], *near[:_MOST_FORKS], *own[::stride]])
    return list(chosen) or list(trace.pauses[:1])
