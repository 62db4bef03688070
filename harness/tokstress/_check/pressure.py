"""Judges a logits processor's caches: their bound, their keys, and what they save from step to step."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from tokstress._check import diagnose, findings
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.audits import Churn, Collision, Pace
from tokstress._data.calls import Call, Outcome
from tokstress._data.errors import Inconclusive
from tokstress._data.plans import Serial
from tokstress._data.requests import Effort, Growth, Hashed, request_of
from tokstress._data.wording import contrast, count, spell
from tokstress._engine import pressure, serial
from tokstress._engine.oracle import Violation

_MIB = 1 << 20
_HASHED_REQUESTS = 4
_SAMPLED_STEPS = 8
_LONGER = 8
_MORE_WORK = 4
_NEGLIGIBLE_LINES = 200
_BY_VALUE = "key the cache by the value itself, such as the tuple of ids or the grammar's state, and bound it"


def churn(references: References, tally: Tally, plan: Churn) -> None:
    if not references.offers(tally, plan.request):
        return
    seen: Growth = references.lab.run(
        pressure.churn, request_of(plan.request), tally.share_end, room=pressure.MOST_BYTES
    )
    tally.calls += seen.requests
    tally.returned += seen.requests
    tally.other_work["step"] += seen.steps
    tally.measurements.append(
        {"name": "memory growth", "value": seen.grown, "unit": "bytes", "steps": seen.steps}
    )
    if not seen.still_growing:
        return
    summary = (
        f"After {count(seen.requests, 'request')} ({count(seen.steps, 'step')}) it had kept {seen.objects:,} "
        f"more objects and {max(seen.grown, 0) / _MIB:,.0f} MiB, and was still growing"
    )
    if seen.steps < pressure.ENOUGH_STEPS and seen.grown < pressure.MOST_BYTES:
        raise Inconclusive(f"{summary}; it is too slow for us to see whether there is a bound")
    finding = findings.make(
        "unbounded-growth",
        [each.state for each in seen.changes] or ["memory kept for each request"],
        [],
        summary=summary,
        where=(str(seen.place),) if seen.place else (),
        changes=tuple(replace(each, place=seen.place) for each in seen.changes[:1]),
        cure="bound the cache in bytes, and drop the entry that was used longest ago",
        plan=plan,
    )
    tally.add(finding)


def pace(references: References, tally: Tally, plan: Pace) -> None:
    def sampled(call: Call, counting: bool, part: slice) -> tuple[int, float] | None:
        seen: Effort = references.lab.run(pressure.effort, request_of(call), counting)
        tally.calls += len(seen.lengths)
        tally.returned += len(seen.lengths)
        # The first step may read the whole prompt.
        lengths, costs = seen.lengths[1:][part], (seen.lines if counting else seen.seconds)[1:][part]
        return (lengths[-1], statistics.median(costs)) if lengths else None

    ends = ((plan.short, slice(_SAMPLED_STEPS)), (plan.long, slice(-_SAMPLED_STEPS, None)))
    short, long = (sampled(call, True, part) for call, part in ends)
    if not short or not long or long[0] < _LONGER * short[0]:
        tally.calls = tally.returned = 0
        tally.skipped["its sequences end before they are long"] = None
        return
    for (call, part), (length, lines) in zip(ends, (short, long), strict=True):
        seconds = (sampled(call, False, part) or (0, 0.0))[1]
        entry = {
            "name": "cost of a step",
            "value": round(seconds, 7),
            "unit": "s",
            "length": length,
            "lines": lines,
        }
        tally.measurements.append(entry)
    tally.other_work["length"] += 2
    if long[1] > _MORE_WORK * short[1] + _NEGLIGIBLE_LINES:
        summary = (
            f"A step runs {short[1]:,.0f} lines of Python at {short[0]} tokens, and {long[1]:,.0f} at "
            f"{long[0]:,}, so a request's cost grows with the square of its length"
        )
        fields = {"summary": summary, "where": references.where(plan.short, None), "plan": plan}
        cure = "keep each sequence's state, and move it on by the newest token alone"
        tally.advise(
            findings.make("slowdown", ["work that grows with the sequence"], [], cure=cure, **fields)
        )


def collide(references: References, tally: Tally, plan: Collision) -> None:
    if references.offers(tally, plan.requests[0]):
        _by_hash(references, tally, plan.requests[:_HASHED_REQUESTS])
        if not tally.findings:
            _by_order(references, tally, plan.requests)


def _in_order(references: References, calls: Sequence[Call]) -> list[Outcome]:
    outcomes: list[Outcome] = references.lab.run(serial.in_order, calls, float("inf"))
    return outcomes


def _by_hash(references: References, tally: Tally, calls: tuple[Call, ...]) -> None:
    """A hash that is a key has no effect until two collide. One that is a seed has an effect anyway."""
    colliding: Hashed = references.lab.run(pressure.with_other_hashes, calls, True)
    tally.count(colliding.outcomes)
    usual = _in_order(references, calls) if colliding.places else []
    wrong = next((n for n, outcome in enumerate(usual) if outcome != colliding.outcomes[n]), None)
    if wrong is None or list(references.lab.run(pressure.with_other_hashes, calls, False).outcomes) != usual:
        return
    references.require_repeatable(calls[wrong])
    expected, actual = usual[wrong], colliding.outcomes[wrong]
    finding = findings.make(
        "wrong-result",
        ["state keyed by a hash alone"],
        [place.function for place in colliding.places],
        summary=f"When its hashes collide, {spell(calls[wrong])} "
        + contrast(expected, actual, "otherwise it")[0],
        where=tuple(map(str, colliding.places)),
        expected=findings.stored(expected),
        actual=findings.stored(actual),
        cure=_BY_VALUE,
        plan=Collision(calls[: wrong + 1]),
    )
    tally.add(finding)


def _by_order(references: References, tally: Tally, calls: tuple[Call, ...]) -> None:
    """Two runs do for all references: of two requests that collide, the second gets the wrong mask."""
    forward, backward = _in_order(references, calls), _in_order(references, calls[::-1])[::-1]
    tally.count([*forward, *backward])
    index = next(
        (n for n, pair in enumerate(zip(forward, backward, strict=True)) if pair[0] != pair[1]), None
    )
    if index is None:
        return
    victim, expected = calls[index], references.outcome(calls[index])
    references.require_repeatable(victim)
    is_forward = forward[index] != expected
    earlier, actual = (calls[:index], forward[index]) if is_forward else (calls[:index:-1], backward[index])
    while len(earlier) > 1:
        halves = earlier[: len(earlier) // 2], earlier[len(earlier) // 2 :]
        guilty = next(
            (half for half in halves if _in_order(references, (*half, victim))[-1] != expected), None
        )
        if guilty is None:
            break
        earlier = guilty
    lead_up = (*earlier, victim)
    found = diagnose.history(references, lead_up)
    found = found or findings.of_chance(Serial(lead_up), Violation(len(earlier), victim, expected, actual))
    tally.add(replace(found, cure=f"one request's state or mask reaches the next;\n{_BY_VALUE}"))
