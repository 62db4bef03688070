"""This module turns the evidence of a fault into a finding, with its causes, id, summary and cure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from tokstress._core import operations
from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.causes import STATE, Cause, CauseType, Signature
from tokstress._core.history import Breakdown, Write
from tokstress._core.oracle import Violation
from tokstress._core.report import Finding
from tokstress._core.wording import contrast, spell
from tokstress._plans import cures
from tokstress._plans.told import Told
from tokstress._tracing.anatomy import WARNINGS_GIVEN
from tokstress._tracing.frames import Owner, in_wrapper, owner
from tokstress._tracing.state import BOOKKEEPING

ALREADY_BORROWED = CauseType("already-borrowed", "backend already borrowed")
LEFT_OVER = CauseType("left-over", "{name} left over")
UNSEEN_LEFT_OVER = CauseType("unseen-left-over", "unseen state left over")
_LARGEST_VALUE = 20_000
"""A finding stores at most this many characters of an outcome."""


def make(kind: str, causes: Iterable[Cause], functions: Iterable[str] = (), /, **fields: Any) -> Finding:
    """Make a finding whose id depends only on its kind, its causes and the functions to blame.

    If no cause is known, the finding names the functions as its causes.
    """
    signature = Signature(tuple(sorted(set(causes), key=lambda e: e.words)), tuple(sorted(set(functions))))
    in_functions = tuple(Cause(kind, each, f"{kind} in {each}") for each in signature.functions)
    defaults: dict[str, Any] = {"summary": "", "where": (), "plan": None}
    defaults["causes"] = signature.causes or in_functions or (Cause(kind, "", kind),)
    return Finding(id=signature.id(kind), kind=kind, signature=signature, **defaults | fields)


def with_cause(finding: Finding, cause: Cause) -> Finding:
    """Return the finding with another cause, and so with another id."""
    signature = Signature((cause,))
    return replace(finding, id=signature.id(finding.kind), signature=signature, causes=(cause,))


def states_of(writes: Iterable[Write]) -> list[Cause]:
    """Return a cause for the state that each write changed."""
    return [STATE(each.state) for each in writes]


def writers(writes: Iterable[Write]) -> list[str]:
    """Return the functions that made these writes.

    The functions of tokstress are left out, because a release may rename them and ids must not change.
    """
    return [each.place.function for each in writes if each.place and not each.place.is_ours]


def with_error_in_id(finding: Finding, outcome: Outcome | None) -> Finding:
    """If the outcome is an exception, make its type and origin part of the finding's id.

    This is for causes that name no state, where only the exception tells one fault from another.
    """
    if outcome is None or not outcome.raised:
        return finding
    place, error = outcome.place, outcome.text.partition(":")[0]
    origin = f"{error}@{PurePath(place.file).stem}.{place.function}" if place else error
    signature = replace(finding.signature, error=origin)
    return replace(finding, id=signature.id(finding.kind), signature=signature, broad_id=finding.id)


def stored(outcome: Outcome) -> dict[str, Any]:
    """Return the outcome as a report stores it. A very long outcome is cut short."""
    if len(outcome.text) > _LARGEST_VALUE:
        return {"abridged": outcome.text[:_LARGEST_VALUE]}
    return {"raised" if outcome.raised else "returned": outcome.value}


def evidence(who: str, violation: Violation, places: Iterable[Place | None]) -> dict[str, Any]:
    """Return the fields of a finding that describe a wrong outcome. `who` starts the summary."""
    where = [*places, violation.actual.place]
    return {
        "summary": f"{who} {contrast(violation.expected, violation.actual)[0]}",
        "where": lines(*where),
        "expected": stored(violation.expected),
        "actual": stored(violation.actual),
    }


def lines(*places: Place | None) -> tuple[str, ...]:
    """Return each distinct place as `file:line`, leaving out any that is None."""
    return tuple(dict.fromkeys(str(place) for place in places if place))


def of_difference(
    cause: Cause, who: str, expected: Outcome, actual: Outcome, norm: str = "alone it", **fields: Any
) -> Finding:
    """Make the finding for a wrong outcome whose cause names no state of the subject."""
    finding = make(
        "exception" if actual.raised else "wrong-result",
        [cause],
        summary=f"{who} {contrast(expected, actual, norm)[0]}",
        expected=stored(expected),
        actual=stored(actual),
        **fields,
    )
    return with_error_in_id(finding, actual)


def net_changes(writes: Iterable[Write]) -> list[Write]:
    """Merge the writes to each state into a single write, from the first value to the last."""
    net: dict[str, Write] = {}
    for write in writes:
        net[write.state] = replace(write, before=net[write.state].before) if write.state in net else write
    return list(net.values())


def lasting_changes(writes: Iterable[Write]) -> list[Write]:
    """Return the net changes of the states that did not end with the value that they started with."""
    return [write for write in net_changes(writes) if write.before != write.after]


def most_relevant_writes(changes: list[Write]) -> list[Write]:
    """Return the writes to a backend's settings if there are any, and otherwise all the writes.

    Those settings decide a tokenizer's answers, so any other write beside them is probably bookkeeping.
    """
    return [each for each in changes if each.state.startswith("backend.")] or changes


def notable(writes: Iterable[Write]) -> list[Write]:
    """Drop the writes that cannot change an answer, such as the record of warnings already given.

    Writes made by tokstress's own wrappers are dropped too, unless there are no others.
    """
    writes = [
        each for each in writes if not each.state.startswith((BOOKKEEPING, f"tokenizer.{WARNINGS_GIVEN}"))
    ]
    return [each for each in writes if not (each.place and each.place.is_ours)] or writes


def of_unreproduced(plan: Told, violation: Violation) -> Finding:
    """Make the finding for a wrong outcome that was seen, but that no schedule reproduces reliably."""
    seen: dict[str, Any] = evidence(spell(violation.call), violation, []) | {
        "deterministic": False,
        "plan": plan,
    }
    if violation.is_borrow:
        # This error is raised at whichever line meets the other call, so no function goes into the id.
        return make("exception", [ALREADY_BORROWED()], **seen, remedy=cures.ALREADY_BORROWED)
    place = violation.actual.place
    remedy = (
        operations.of(violation.call).cure_for_a_race(violation.call, "its state") or cures.MAKE_THREAD_SAFE
    )
    return make(violation.kind, [], [place.function] if place else [], **seen, remedy=remedy)


def of_breakdown(breakdown: Breakdown, plan: Told | None, *, deterministic: bool = True) -> Finding:
    """Make the finding for a child process that hung, crashed or otherwise gave no answer."""
    stacks = [stack for stack in map(_frames_in_subject, breakdown.stacks) if stack]
    if breakdown.kind == "crash":
        stacks = stacks[:1]
    innermost = [next(place for place in stack if owner(place.file) is not Owner.OTHER) for stack in stacks]
    # Under stress, threads stop wherever the GIL left them. The wrapper's own lines are the most informative.
    own = [place for place in innermost if in_wrapper(place)] or innermost
    calls: Sequence[Call] = getattr(plan, "calls", ())
    alone = deterministic and len(calls) == 1
    who = spell(calls[0]) if alone else "The subject"
    return make(
        breakdown.kind,
        [],
        [place.function for place in own],
        summary=f"{who} {breakdown.what}",
        where=tuple(dict.fromkeys(str(place) for place in (*own, *innermost))),
        stacks=tuple(dict.fromkeys(tuple(f"{p} in {p.function}" for p in stack) for stack in stacks)),
        output=breakdown.output,
        remedy=cures.HANG_ALONE if alone and breakdown.kind == "hang" else cures.BREAKDOWNS[breakdown.kind],
        deterministic=deterministic,
        plan=plan,
    )


def _frames_in_subject(stack: tuple[Place, ...]) -> list[Place]:
    """Return the part of a stack that is inside the subject, innermost frame first. It may be empty."""
    frames = list(takewhile(lambda place: not place.file.startswith("tokstress/_processes/"), stack))
    while frames and owner(frames[-1].file) is Owner.OTHER:
        frames.pop()
    return [place for place in frames if not place.file.startswith("tokstress/_")]


class Fault(Exception):
    """A plan raises this exception to end its scenario with a finding."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding
