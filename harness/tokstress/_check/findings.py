"""Turns evidence into a finding: its cause, its id, its words and its cure."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from tokstress._data.calls import Call, Outcome, Place
from tokstress._data.history import Breakdown, Trial, Write
from tokstress._data.plans import Interleaving, Replayable, Schedule, Serial, Stress
from tokstress._data.report import Finding
from tokstress._data.wording import contrast, spell
from tokstress._engine.frames import Owner, in_wrapper, owner
from tokstress._engine.oracle import Violation

_AND = " + "
_LARGEST_VALUE = 20_000
_POOL = "tok = tokstress.wrappers.make_thread_safe(tok)"
_CURES = {
    "lease": "no per-call lock can cure this; set and call inside a lease:\n"
    f"{_POOL}\nwith tokstress.wrappers.lease(tok) as own: ...",
    "wrapped": f"{_POOL}\non the tokenizer inside the wrapper, which lets these two calls reach one backend",
    "own-state": "keep {state} in a local variable, or hold one lock from its write to its last use",
    "history": "no lock can cure this: do not let {state} outlive a call, even one that raises,\n"
    "and key any cache by every argument",
    "processes": "give each process its own copy of what they share, such as a file, or lock it across them",
    "hollow": f"wrap only the methods that the tokenizer has, or let the pool cover them all:\n{_POOL}",
    "hang": "the stacks show what each thread waits for; take locks in one order and free them in `finally`.\n"
    f"If a component written in Python waits for the GIL: {_POOL}",
    "hang-alone": "this needs no threads: the call must return or raise, and the stack shows where it stays",
    "crash": "the call must raise instead of ending the process; if it takes threads to show:\n" + _POOL,
    "unbounded-growth": "bound what the call keeps or allocates; if it needs this much, raise --max-memory",
    "exception": "let the factory be called in several processes at once, as a server's workers will",
}


def _finding(kind: str, states: Iterable[str], functions: Iterable[str], **fields: Any) -> Finding:
    states, functions = sorted(set(states)), sorted(set(functions))
    digest = hashlib.sha256(repr((kind, states, functions)).encode(errors="replace")).hexdigest()
    causes = states or [f"{kind} in {function}" for function in functions] or [kind]
    return Finding(id=digest[:8], kind=kind, cause=_AND.join(causes), **fields)


def merged(finding: Finding, known: Iterable[Finding]) -> Finding:
    """The finding under the name of an earlier one that involves the same state or the same stuck function."""
    parts = set(finding.cause.split(_AND))
    related = [each for each in known if parts & set(each.cause.split(_AND))]
    if not related:
        return finding
    alike = (each.id for each in related if each.kind == finding.kind)
    return replace(finding, cause=related[0].cause, id=next(alike, finding.id))


def _stored(outcome: Outcome) -> dict[str, Any]:
    if len(outcome.text) > _LARGEST_VALUE:
        return {"abridged": outcome.text[:_LARGEST_VALUE]}
    return {"raised" if outcome.raised else "returned": outcome.value}


def _evidence(who: str, violation: Violation, places: Iterable[Place | None]) -> dict[str, Any]:
    where = [*places, violation.actual.place]
    return {
        "summary": f"{who} {contrast(violation.expected, violation.actual)[0]}",
        "where": tuple(dict.fromkeys(str(place) for place in where if place)),
        "expected": _stored(violation.expected),
        "actual": _stored(violation.actual),
    }


def net_changes(writes: Iterable[Write]) -> list[Write]:
    """For each state, its first value and its last write."""
    net: dict[str, Write] = {}
    for write in writes:
        net[write.state] = replace(write, before=net[write.state].before) if write.state in net else write
    return list(net.values())


def _lasting(writes: Iterable[Write]) -> list[Write]:
    return [write for write in net_changes(writes) if write.before != write.after]


def _telling(changes: list[Write]) -> list[Write]:
    """A backend's settings decide its answers; a wrapper's other writes are then only bookkeeping."""
    return [each for each in changes if each.state.startswith("backend.")] or changes


def suspects(schedule: Schedule, trial: Trial, violation: Violation) -> list[Write]:
    """What the other call changed under the one that went wrong."""
    by_a, by_b = ([write for write in trial.writes if write.by == by] for by in "AB")
    first, second = (by_a, by_b) if violation.step == len(schedule.before) + 1 else (by_b, by_a)
    return _lasting(first) or _lasting(second) or net_changes(trial.writes)


def of_race(plan: Interleaving, trial: Trial, violation: Violation) -> Finding:
    schedule = plan.schedules[-1]
    changes = _telling(suspects(schedule, trial, violation))
    states = {each.state for each in changes}
    pause = schedule.pause.place if schedule.pause else violation.actual.place
    functions = {write.place.function for write in trial.writes if write.place and write.state in states}
    role = {0: "A", 1: "B"}.get(violation.step - len(schedule.before))
    who = role or f"{'Then' if violation.step > len(schedule.before) else 'First'} {spell(violation.call)}"
    wrapped = (pause and in_wrapper(pause)) or any(w.place and in_wrapper(w.place) for w in trial.writes)
    if schedule.a.settings or schedule.b.settings:
        cure = _CURES["lease"]
    elif (
        changes and all(each.place and in_wrapper(each.place) for each in changes) and not _on_backend(states)
    ):
        cure = _CURES["own-state"].format(state=" and ".join(sorted(states)))
    else:
        cure = _CURES["wrapped"] if wrapped and _on_backend(states) else _POOL
    return _finding(
        violation.kind,
        states,
        functions or ([pause.function] if pause else []),
        **_evidence(who, violation, [pause, *(each.place for each in changes)]),
        changes=tuple(changes),
        cure=cure,
        blocked=trial.blocked,
        plan=plan,
    )


def _on_backend(states: Iterable[str]) -> bool:
    return any(state.startswith("backend.") for state in states)


def of_history(plan: Serial, writes: Sequence[Write], violation: Violation) -> Finding:
    earlier = [write for write in writes if write.by != f"call {len(plan.calls)}"]
    changes = _telling(_lasting(earlier) or net_changes(earlier))
    names = sorted(each.state for each in changes)
    return _finding(
        violation.kind,
        [f"{name} left over" for name in names] or ["unseen state left over"],
        [each.place.function for each in changes if each.place],
        **_evidence(f"With no threads, call {len(plan.calls)}", violation, (each.place for each in changes)),
        changes=tuple(changes),
        cure=_CURES["history"].format(state=" and ".join(names) or "state"),
        plan=plan,
    )


def of_chance(plan: Replayable, violation: Violation) -> Finding:
    """A wrong outcome that was seen, but that no schedule brings back at will."""
    place = violation.actual.place
    in_processes = isinstance(plan, Stress) and plan.driver == "processes"
    return _finding(
        violation.kind,
        [],
        [place.function] if place else [],
        **_evidence(spell(violation.call), violation, []),
        cure=_CURES["processes"] if in_processes else _POOL,
        deterministic=False,
        plan=plan,
    )


def of_hollow_method(call: Call, outcome: Outcome) -> Finding:
    return _finding(
        "exception",
        [],
        [call.method],
        summary=f"It offers {call.method}(), but the tokenizer behind it does not: {outcome.text}",
        where=(str(outcome.place),) if outcome.place else (),
        actual=_stored(outcome),
        cure=_CURES["hollow"],
        plan=Serial((call,)),
    )


def of_breakdown(breakdown: Breakdown, plan: Replayable) -> Finding:
    stacks = [stack for stack in map(_in_subject, breakdown.stacks) if stack]
    if breakdown.kind == "crash":
        stacks = stacks[:1]
    innermost = [next(place for place in stack if owner(place.file) is not Owner.OTHER) for stack in stacks]
    # Under stress, other threads stop wherever the GIL left them; the wrapper's lines are the telling ones.
    telling = [place for place in innermost if in_wrapper(place)] or innermost
    alone = isinstance(plan, Serial) and len(plan.calls) == 1
    who = spell(plan.calls[0]) if alone else "The subject"
    return _finding(
        breakdown.kind,
        [],
        [place.function for place in telling],
        summary=f"{who} {breakdown.what}",
        where=tuple(dict.fromkeys(str(place) for place in (*telling, *innermost))),
        stacks=tuple(dict.fromkeys(tuple(f"{p} in {p.function}" for p in stack) for stack in stacks)),
        output=breakdown.output,
        cure=_CURES["hang-alone" if alone and breakdown.kind == "hang" else breakdown.kind],
        deterministic=not isinstance(plan, Stress),
        plan=plan,
    )


def _in_subject(stack: tuple[Place, ...]) -> list[Place]:
    """The frames from the innermost out to the subject's outermost; none if the thread is not in it."""

    def outside(place: Place) -> bool:
        return owner(place.file) is Owner.OTHER

    ours = len(list(takewhile(outside, reversed(stack))))
    return [place for place in stack[: len(stack) - ours] if not place.file.startswith("tokstress/_")]
