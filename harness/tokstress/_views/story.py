"""A finding in lines of plain text: what was done, and what came of it. Every view tells it this way."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokstress._data.audits import (
    Arguments,
    Audit,
    Boundary,
    Cancel,
    Churn,
    Collision,
    Contest,
    Copied,
    Crossing,
    Crowd,
    Decoding,
    Drift,
    Fork,
    Mirror,
    OnDevice,
    Pace,
    Reuse,
    Stall,
)
from tokstress._data.calls import Call, Outcome
from tokstress._data.plans import Interleaving, Schedule, Serial, Stress
from tokstress._data.report import Finding
from tokstress._data.wording import Names, brief, contrast, count, first_difference

_COLUMN = 56
_LISTED_CALLS = 6
_STACK_FRAMES = 8


def story(finding: Finding, names: Names) -> Iterator[str]:
    plan = finding.plan
    if plan is None:
        return
    if isinstance(plan, Interleaving):
        for schedule in plan.schedules:
            yield from _timeline(schedule, finding.blocked, names)
        return
    if isinstance(plan, Contest):
        for schedule in plan.shown.schedules if plan.shown else ():
            yield from _timeline(schedule, finding.blocked, names)
        return
    if isinstance(plan, Boundary):
        yield from _boundary(plan, finding, names)
        return
    if isinstance(plan, Decoding):
        yield from _decoding(plan, names)
        return
    if isinstance(plan, Audit):
        yield from _audit(plan, names)
        return
    if isinstance(plan, Stress):
        yield f"{count(plan.workers, 'worker')} ({plan.driver}), all at once, each making calls such as:"
    calls = list(enumerate(plan.calls, 1))
    if len(calls) > _LISTED_CALLS and isinstance(plan, Serial):
        yield f"... {count(len(calls) - _LISTED_CALLS, 'earlier call')}"
    for number, call in calls[-_LISTED_CALLS:]:
        yield f"{f'call {number}:' if isinstance(plan, Serial) else ' '} {names.spell(call)}"


def _some(calls: Sequence[Call], names: Names) -> Iterator[str]:
    if len(calls) > _LISTED_CALLS:
        yield f"... {count(len(calls) - 2, 'earlier call')}"
    yield from map(names.spell, calls[-2:] if len(calls) > _LISTED_CALLS else calls)


def _decoding(plan: Decoding, names: Names) -> Iterator[str]:
    if isinstance(plan, Collision):
        yield from _some(plan.requests, names)
    elif isinstance(plan, Pace):
        yield from _some((plan.short, plan.long), names)
    elif isinstance(plan, OnDevice):
        yield from _some((plan.request, *filter(None, [plan.larger])), names)
    else:
        yield names.spell(plan.request) + "   # again and again, with other tokens" * isinstance(plan, Churn)


def _boundary(plan: Boundary, finding: Finding, names: Names) -> Iterator[str]:
    if isinstance(plan, Drift):
        yield from (
            f"before = dumps(tok)   # {plan.transport}",
            *_some(plan.calls, names),
            "after = dumps(tok)",
        )
    elif isinstance(plan, Copied):
        yield f"tok = a copy of it, by {plan.transport}"
        for schedule in plan.shown.schedules if plan.shown else ():
            yield from _timeline(schedule, finding.blocked, names)
    else:
        yield from _some((*plan.before, *plan.changes) if isinstance(plan, Crossing) else plan.before, names)
        if plan.beside:
            yield f"other threads are inside {names.spell(plan.beside)}"
        if isinstance(plan, Fork):
            yield "os.fork()" + "   # with TOKENIZERS_PARALLELISM=true" * plan.parallel
        else:
            yield f"sent by {', '.join(plan.transports)}" + ", and sent on again" * plan.twice
        if finding.kind != "unpicklable":
            yield from _some(plan.probes, names)


def _audit(plan: Mirror | Reuse | Arguments | Crowd | Stall | Cancel, names: Names) -> Iterator[str]:
    if isinstance(plan, Mirror):
        if len(plan.steps) > _LISTED_CALLS:
            yield f"... {count(len(plan.steps) - _LISTED_CALLS, 'earlier step')}"
        for each in plan.steps[-_LISTED_CALLS:]:
            crowd = "   (while other calls are under way)" * each.crowded
            yield f"thread {each.thread + 1}: {names.spell(each.call)}{crowd}"
    elif isinstance(plan, Reuse):
        for call in plan.calls[-_LISTED_CALLS:]:
            yield from (
                f"result = {names.spell(call)}",
                "  the caller edits result in place",
                names.spell(call),
            )
    elif isinstance(plan, Arguments):
        yield from _some(plan.calls, names)
    elif isinstance(plan, Crowd):
        yield f"new threads, {'all at once' if plan.together else 'one by one'}: {names.spell(plan.call)}"
    elif isinstance(plan, Stall):
        yield f"await {names.spell(plan.call)}"
        yield "  held inside the tokenizer"
    else:
        yield f"task A: await {names.spell(plan.a)}"
        yield "  cancelled while its work is under way"
        yield f"task B: await {names.spell(plan.b)}"


class Move(NamedTuple):
    """One row of a race's timeline: a call, or what became of it."""

    thread: str
    text: str
    is_call: bool = True


def moves(schedule: Schedule, blocked: bool, names: Names) -> Iterator[Move]:
    yield from (Move("A", names.spell(call)) for call in (*schedule.before, schedule.a))
    if schedule.pause:
        where = "at" if schedule.pause.offset is None else "inside"
        yield Move("A", f"paused {where} {schedule.pause.place}", is_call=False)
    yield Move("B", names.spell(schedule.b))
    if schedule.b_pause:
        yield Move("B", f"paused at {schedule.b_pause.place}", is_call=False)
    if schedule.c:
        yield Move("B", f"thread C: {names.spell(schedule.c)}")
    if blocked:
        yield Move("B", "waits for A", is_call=False)
    if schedule.pause:
        yield Move("A", "resumed", is_call=False)
    if schedule.b_pause:
        yield Move("B", "resumed", is_call=False)
    yield from (Move("A", names.spell(call)) for call in schedule.after)


def _timeline(schedule: Schedule, blocked: bool, names: Names) -> Iterator[str]:
    rows = list(moves(schedule, blocked, names))
    column = min(max(24, *(len(row.text) + 4 for row in rows if row.is_call and row.thread == "A")), _COLUMN)
    yield "thread A".ljust(column) + "thread B"
    yield from (" " * column * (row.thread == "B") + "  " * (not row.is_call) + row.text for row in rows)


def evidence(finding: Finding) -> Iterator[str]:
    yield from (finding.summary.rstrip(".") + ".").split("\n")
    expected, actual = _outcome(finding.expected), _outcome(finding.actual)
    if expected and actual:
        _, want, got = contrast(expected, actual)
        # Long values are shown from just before the place where they part.
        alike = type(want) is type(got) and isinstance(want, list)
        start = max(0, first_difference(want, got) - 4) if alike and min(len(want), len(got)) > 8 else 0
        for label, value in (("expected:", want), ("actual:", got)):
            shown = brief(value[start:]).replace("[", "[..., ", 1) if start else brief(value)
            yield f"  {label:<10}{shown}"
    for change in finding.changes:
        who = change.by[:1].upper() + change.by[1:] + "," * ("," in change.by)
        yield f"{who} changed {change.state}: {change.before} -> {change.after}"
        if change.place:
            yield f"  at {change.place} in {change.place.function}"
    if finding.where and not finding.changes and not finding.stacks:
        yield f"At {', '.join(finding.where)}"
    for number, stack in enumerate(finding.stacks, 1):
        yield f"Stack {number}, innermost first:"
        yield from (f"  {frame}" for frame in stack[:_STACK_FRAMES])
    if finding.output:
        yield "Its last output:"
        yield from (f"  | {line}" for line in finding.output.splitlines()[-5:])
    if not finding.deterministic:
        yield "This depends on timing, so a replay tries it several times."


def _outcome(stored: Any) -> Outcome | None:
    if not isinstance(stored, dict) or "abridged" in stored:
        return None
    if "raised" in stored:
        return Outcome(str(stored["raised"]), raised=True)
    return Outcome(json.dumps(stored.get("returned")))
