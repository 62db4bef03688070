"""Describes a finding in lines of plain text: what was done, and what happened.

Every view uses these lines.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tokstress._core.calls import Outcome
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.traits import in_force
from tokstress._core.wording import Names, brief, contrast, first_difference

_COLUMN = 56
_STACK_FRAMES = 8


def told(finding: Finding, names: Names) -> Iterable[str | Schedule]:
    """Return the plan's own account of a finding: lines of text, and schedules to draw as timelines."""
    return finding.plan.tell(finding, names) if finding.plan else ()


def story(finding: Finding, names: Names) -> Iterator[str]:
    """Yield the lines that say what was done to provoke the fault."""
    for each in told(finding, names):
        if isinstance(each, Schedule):
            yield from _timeline(each, finding.blocked, names)
        else:
            yield each


class Move(NamedTuple):
    """One row of a race's timeline: a call, or an event such as a pause."""

    thread: str
    text: str
    is_call: bool = True
    is_held: bool = False
    """Whether the thread is paused or blocked from this row on."""


def moves(schedule: Schedule, blocked: bool, names: Names) -> Iterator[Move]:
    """Yield the rows of a race's timeline."""
    yield from (Move("A", names.spell(call)) for call in (*schedule.before, schedule.a))
    if schedule.pause:
        where = "at" if schedule.pause.offset is None else "inside"
        yield Move("A", f"paused {where} {schedule.pause.place}", is_call=False, is_held=True)
    yield Move("B", names.spell(schedule.b))
    if schedule.b_pause:
        yield Move("B", f"paused at {schedule.b_pause.place}", is_call=False, is_held=True)
    if schedule.c:
        yield Move("B", f"thread C: {names.spell(schedule.c)}")
    if schedule.expire:
        yield Move("B", "waits for A, and the wait times out", is_call=False)
    if blocked:
        yield Move("B", "waits for A", is_call=False, is_held=True)
    if schedule.pause:
        yield Move("A", "resumed", is_call=False)
    if schedule.again:
        yield Move("A", f"paused at {schedule.again.place}", is_call=False, is_held=True)
    if schedule.b_pause:
        yield Move("B", "resumed", is_call=False)
    if schedule.again:
        yield Move("A", "resumed", is_call=False)
    yield from (Move("A", names.spell(call)) for call in schedule.after)


def _timeline(schedule: Schedule, blocked: bool, names: Names) -> Iterator[str]:
    rows = list(moves(schedule, blocked, names))
    column = min(max(24, *(len(row.text) + 4 for row in rows if row.is_call and row.thread == "A")), _COLUMN)
    yield "thread A".ljust(column) + "thread B"
    for row in rows:
        margin = " " * column if row.thread == "B" else ""
        indent = "" if row.is_call else "  "
        yield margin + indent + row.text


def evidence(finding: Finding) -> Iterator[str]:
    """Yield the lines that say what went wrong: the summary, the values, the writes and the stacks."""
    yield from (finding.summary.rstrip(".") + ".").split("\n")
    expected, actual = _outcome(finding.expected), _outcome(finding.actual)
    if expected and actual:
        with in_force(finding.traits):
            _, want, got = contrast(expected, actual)
        # Long values are shown from just before their first difference.
        alike = type(want) is type(got) and isinstance(want, list)
        start = max(0, first_difference(want, got) - 4) if alike and min(len(want), len(got)) > 8 else 0
        for label, value in (("expected:", want), ("actual:", got)):
            shown = brief(value[start:]).replace("[", "[..., ", 1) if start else brief(value)
            yield f"  {label:<10}{shown}"
    for change in finding.changes:
        who = change.by[:1].upper() + change.by[1:]
        if "," in who:  # close the aside that the first comma opened
            who += ","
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
