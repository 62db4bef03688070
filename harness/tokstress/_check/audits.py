"""Hands each audit to its judge. Those of a wrapper's memory and its manners on an event loop are here."""

from collections.abc import Callable
from typing import Any

import psutil

from tokstress._check import (
    arguments,
    contests,
    copies,
    crossings,
    findings,
    forks,
    mirrors,
    placements,
    pressure,
    reuse,
    variations,
)
from tokstress._check.references import Fault, References
from tokstress._check.tally import Tally
from tokstress._data.audits import (
    Arguments,
    Audit,
    Cancel,
    Churn,
    Collision,
    Contest,
    Copied,
    Crossing,
    Crowd,
    Drift,
    Fork,
    Mirror,
    OnDevice,
    Pace,
    Reuse,
    Stall,
    Variation,
)
from tokstress._data.history import Awaited, Census
from tokstress._data.wording import contrast, count, spell
from tokstress._engine import census, loops
from tokstress._runner.child import BrokeDown

_ASYNC = "tok = tokstress.wrappers.AsyncTokenizer(tok)"
_UNREACHED = "its calls do not reach a tokenizer of transformers or tokenizers in this process"
_MIB = 1 << 20


def run(references: References, tally: Tally, plan: Audit) -> None:
    try:
        _JUDGES[type(plan)](references, tally, plan)
    except BrokeDown as error:
        raise Fault(findings.of_breakdown(error.breakdown, plan)) from None


def _crowd(references: References, tally: Tally, plan: Crowd) -> None:
    if not references.offers(tally, plan.call):
        return
    room = psutil.virtual_memory().available // 3
    seen: Census = references.lab.run(census.take_census, plan, references.lab.longest, room, room=room)
    if not seen.held:
        tally.skipped[_UNREACHED] = None
        return
    tally.count(seen.outcomes)
    tally.overlaps += (len(seen.outcomes) - 1) * plan.together
    tally.measurements.append({"name": "copies kept", "value": seen.kept, "threads": len(seen.outcomes)})
    # Running out of room means the same as reaching the limit, if next to none of the copies was let go.
    if seen.kept >= seen.limit - 2 or (seen.out_of_room and seen.kept >= max(seen.made - 2, 3)):
        summary = (
            f"After its threads had ended, it kept {seen.kept} of the {seen.made} copies of the tokenizer "
            f"that it made for them ({max(seen.grown, 0) / _MIB:,.0f} MiB), and showed no bound"
        )
        cure = f"bound the copies and let callers wait, or drop those beyond the bound:\n{findings.POOL}"
        fields = {
            "summary": summary,
            "where": references.where(plan.call, seen.place),
            "cure": cure,
            "plan": plan,
        }
        tally.add(findings.make("unbounded-growth", ["copies of the tokenizer"], [], **fields))


def _stall(references: References, tally: Tally, plan: Stall) -> None:
    if not references.offers(tally, plan.call):
        return
    seen: Awaited
    if not references.profile.methods[plan.call.method].is_coroutine:
        seen = references.lab.run(loops.time_stall, plan.call)
        name = f"loop stall beside {spell(plan.call)}"
        tally.measurements.append({"name": name, "value": round(seen.longest_stall, 4), "unit": "s"})
        stalled = f"from a thread, {spell(plan.call)} stalled a loop for {seen.longest_stall * 1e3:.0f} ms"
        tally.skipped[f"it is synchronous, so its caller chooses the thread; {stalled}"] = None
        return
    seen = references.lab.run(loops.stall, plan.call, references.lab.longest)
    if not seen.held:
        tally.skipped[_UNREACHED] = None
        return
    tally.count(seen.outcomes)
    tally.overlaps += len(seen.outcomes) - 1
    if seen.stalled:
        how = "runs the tokenizer on" if len(seen.outcomes) == 1 else "waits for another call by blocking"
        summary = f"{spell(plan.call)} {how} the event loop, so every other task stands still meanwhile"
        fields = {
            "summary": summary,
            "where": (str(seen.place),) * bool(seen.place),
            "cure": _ASYNC,
            "plan": plan,
        }
        tally.add(
            findings.make("stall", ["the event loop"], [seen.place.function] if seen.place else [], **fields)
        )


def _cancel(references: References, tally: Tally, plan: Cancel) -> None:
    if not references.offers(tally, plan.a, plan.b):
        return
    if not all(references.profile.methods[call.method].is_coroutine for call in (plan.a, plan.b)):
        tally.skipped["it is synchronous, so there is no task of its own to cancel"] = None
        return
    seen: Awaited = references.lab.run(loops.cancel, plan, references.lab.longest)
    if not seen.held:
        tally.skipped["its work never leaves the event loop, so it cannot be cancelled half way"] = None
        return
    tally.count(seen.outcomes)
    tally.overlaps += seen.held
    expected = references.outcome(plan.b)
    cure = f"take and give back the lock or the copy on the worker thread, not in the task:\n{_ASYNC}"
    fields = {"where": references.where(plan.a, seen.place), "cure": cure, "plan": plan}
    if wrong := next((each for each in seen.outcomes if each != expected), None):
        references.require_repeatable(plan.b)
        summary = f"A's thread went on after its task was cancelled, and B {contrast(expected, wrong)[0]}"
        values = {"expected": findings.stored(expected), "actual": findings.stored(wrong)}
        kind = "exception" if wrong.raised else "wrong-result"
        finding = findings.make(kind, ["work of a cancelled task"], [], summary=summary, **values, **fields)
        tally.add(findings.by_error(finding, wrong))
    elif seen.stuck:
        summary = f"After {count(seen.held, 'cancellation')}, B was never answered"
        tally.add(findings.make("hang", ["what a cancelled task held"], [], summary=summary, **fields))


_JUDGES: dict[type, Callable[[References, Tally, Any], None]] = {
    Mirror: mirrors.run,
    Contest: contests.run,
    Reuse: reuse.run,
    Arguments: arguments.run,
    Crowd: _crowd,
    Stall: _stall,
    Cancel: _cancel,
    Crossing: lambda references, tally, plan: crossings.run(references, tally, [plan]),
    Drift: copies.drift,
    Copied: copies.race,
    Fork: forks.run,
    Variation: variations.run,
    Collision: pressure.collide,
    Churn: pressure.churn,
    Pace: pressure.pace,
    OnDevice: placements.run,
}
