"""Runs a `Fork`, and judges child and parent by a subject that was never forked."""

from dataclasses import replace

from tokstress._check import findings
from tokstress._check.arrivals import OPT_OUT
from tokstress._check.crossings import Homebody
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.arrivals import Forked
from tokstress._data.audits import Fork
from tokstress._data.calls import Call
from tokstress._data.history import Breakdown
from tokstress._data.plans import Pause
from tokstress._data.report import Finding
from tokstress._data.wording import contrast, spell
from tokstress._engine import forking
from tokstress._engine.frames import in_wrapper

_MOST_FORKS = 24
_NO_PARALLELISM = (
    "the child has none of the backend's threads; leave TOKENIZERS_PARALLELISM unset or false,\n"
    f"or fork before the first call, or start workers with spawn; or:\n{findings.POOL}"
)


def run(references: References, tally: Tally, plan: Fork) -> None:
    if plan.beside and not references.offers(tally, plan.beside):
        return
    home = Homebody(references)
    stayed = home.after(plan.before, plan.probes)
    pauses = _pauses(references, plan.beside) if plan.beside and not (plan.running or plan.crowded) else []
    patience = references.lab.patience_abroad(inherited=True, asleep=stayed.asleep)
    seen: list[Forked] = list(references.lab.stream(forking.fork, plan, pauses, patience))
    if plan.beside and not any(each.beside for each in seen):
        tally.skipped["no call could be caught under way"] = None
        return
    # Most users fork at start-up, when no thread is busy, and leave the backend's parallelism alone.
    report = tally.advise if plan.beside or plan.parallel else tally.add
    for forked in seen:
        is_parent = forked is seen[-1] and not forked.breakdown
        tally.count(forked.outcomes or stayed.outcomes[: bool(forked.breakdown)])
        tally.other_work["fork"] += not is_parent and (forked.beside or not plan.beside)
        tally.overlaps += forked.beside
        when = f", while another thread was at {forked.place}," if forked.place else ""
        who = (
            "After the fork, the parent's"
            if is_parent
            else f"Forked{when} the child's".replace("Forked the", "The")
        )
        if forked.breakdown:
            report(_broken(forked.breakdown, plan, who))
        elif (wrong := home.first_wrong(plan.before, (), plan.probes, forked.outcomes)) is not None:
            expected, actual = stayed.outcomes[wrong], forked.outcomes[wrong]
            finding = findings.make(
                "exception" if actual.raised else "wrong-result",
                ["state that a fork shares or cuts short"],
                [],
                summary=f"{who} {spell(plan.probes[wrong])} {contrast(expected, actual, 'unforked it')[0]}",
                where=tuple(str(place) for place in (forked.place, actual.place) if place),
                expected=findings.stored(expected),
                actual=findings.stored(actual),
                cure=f"{findings.AFTER_FORK}\n{OPT_OUT}",
                plan=plan,
            )
            report(findings.by_error(finding, actual))


def _broken(breakdown: Breakdown, plan: Fork, who: str) -> Finding:
    return replace(
        findings.of_breakdown(breakdown, plan),
        summary=f"{who} calls {breakdown.what}",
        cure=f"{_NO_PARALLELISM if plan.parallel else findings.AFTER_FORK}\n{OPT_OUT}",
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
