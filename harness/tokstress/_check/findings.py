"""Turns evidence into a finding: its cause, its id, its words and its cure."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from tokstress._data.audits import Replayable
from tokstress._data.calls import DECODE, Call, Outcome, Place
from tokstress._data.history import Breakdown, Trial, Write
from tokstress._data.plans import Interleaving, Schedule, Serial, Stress
from tokstress._data.report import AND, Finding
from tokstress._data.wording import contrast, spell
from tokstress._engine.frames import Owner, in_wrapper, owner
from tokstress._engine.oracle import Violation
from tokstress._engine.state import FILE

_BORROWED = "backend already borrowed"
UNSEEN = "unseen state left over"
_LARGEST_VALUE = 20_000
POOL = "tok = tokstress.wrappers.make_thread_safe(tok)"
AFTER_FORK = (
    "a fork has only the thread that forked; make locks, threads and executors anew in the child,\n"
    f"with os.register_at_fork(after_in_child=...); or start workers with spawn; or:\n{POOL}"
)
_CURES = {
    "logits": "two requests use {state} at once; make it anew for each request or call, or key it\n"
    "by the sequence and hold a lock from each write to its last use",
    "lease": "no per-call lock can cure this; set and call inside a lease:\n"
    f"{POOL}\nwith tokstress.wrappers.lease(tok) as own: ...",
    "wrapped": f"the wrapper lets these two calls reach one tokenizer; give it a safe one:\n{POOL}",
    "own-state": "keep {state} to the call that wrote it, or hold one lock from the write to its last use",
    "past-the-pool": "it is pooled already, and a pool does not separate what is on a class, in a module,\n"
    "in a file or in a thread; keep that on the instance, or guard it where it is used",
    "file": "write to a new file beside it, with a name of its own, and then os.replace() that into place",
    "no-pause": f"the calls need not even overlap; tie no state to a thread, and return no buffer:\n{POOL}",
    "history": "no lock can cure this: do not let {state} outlive a call, even one that raises,\n"
    "and key any cache by every argument",
    "borrowed": "one call changed the backend's settings while another was inside it. A retry or a newer\n"
    f"tokenizers ends the error, but leaves the race for those settings:\n{POOL}",
    "processes": "give each process its own copy of what they share, such as a file, or lock it across them",
    "hollow": f"wrap only the methods that the tokenizer has, or let the pool cover them all:\n{POOL}",
    "hang": "take locks in one order, and free them in `finally`; the stacks show who waits where.\n"
    f"If one is inside a tokenizer component written in Python: {POOL}",
    "hang-alone": "this needs no threads: the call must return or raise, and the stack shows where it stays",
    "crash": "the call must raise instead of ending the process; if it takes threads to show:\n" + POOL,
    "unbounded-growth": "bound what the call keeps or allocates; if it needs this much, raise --max-memory",
    "exception": "let the factory be called in several processes at once, as a server's workers will",
}


def make(kind: str, states: Iterable[str], functions: Iterable[str], **fields: Any) -> Finding:
    """The id comes from these three alone: never from a seed, an input, a line number or a path."""
    states, functions = sorted(set(states)), sorted(set(functions))
    digest = hashlib.sha256(repr((kind, states, functions)).encode(errors="replace")).hexdigest()
    causes = states or [f"{kind} in {function}" for function in functions] or [kind]
    return Finding(id=digest[:8], kind=kind, cause=AND.join(causes), **fields)


def by_error(finding: Finding, outcome: Outcome | None) -> Finding:
    """For a cause that names nothing of the subject: another exception there is another fault."""
    if outcome is None or not outcome.raised:
        return finding
    place, error = outcome.place, outcome.text.partition(":")[0]
    origin = f"{error} in {PurePath(place.file).stem}.{place.function}" if place else error
    narrow = make(finding.kind, finding.causes, [origin], summary="", where=(), cure="", plan=None)
    return replace(finding, id=narrow.id, broad_id=finding.id)


def past_the_pool(finding: Finding) -> Finding:
    """The finding on a subject that is in our pool already, and so is not to be told to get one."""
    if POOL not in finding.cure:
        return finding
    return replace(
        finding,
        cure=_CURES["lease" if "lease(tok)" in finding.cure else "past-the-pool"].replace(f"{POOL}\n", ""),
    )


def merged(finding: Finding, known: Sequence[Finding]) -> Finding:
    """The finding named after an earlier one with the same state, or the same stuck function."""
    related = [each for each in known if finding.causes & each.causes]
    is_unexplained = finding.expected is not None and not finding.deterministic and finding.cause != _BORROWED
    if not related and is_unexplained:
        related = [each for each in known if _could_explain(each, finding)]
    if not related:
        return finding
    alike = (each.id for each in related if each.kind == finding.kind and not finding.broad_id)
    return replace(finding, cause=related[0].cause, id=next(alike, finding.id))


def _could_explain(known: Finding, unexplained: Finding) -> bool:
    """Stress does not always give up its cause. A fault already shown to spoil results is the likely one."""
    alone_in_process = isinstance(unexplained.plan, Stress) and unexplained.plan.driver == "processes"
    return (
        isinstance(known.plan, Interleaving | Serial)
        and known.expected is not None
        and not (alone_in_process and isinstance(known.plan, Interleaving))
    )


def stored(outcome: Outcome) -> dict[str, Any]:
    if len(outcome.text) > _LARGEST_VALUE:
        return {"abridged": outcome.text[:_LARGEST_VALUE]}
    return {"raised" if outcome.raised else "returned": outcome.value}


def _evidence(who: str, violation: Violation, places: Iterable[Place | None]) -> dict[str, Any]:
    where = [*places, violation.actual.place]
    return {
        "summary": f"{who} {contrast(violation.expected, violation.actual)[0]}",
        "where": tuple(dict.fromkeys(str(place) for place in where if place)),
        "expected": stored(violation.expected),
        "actual": stored(violation.actual),
    }


def net_changes(writes: Iterable[Write]) -> list[Write]:
    """For each state, its first value and its last write."""
    net: dict[str, Write] = {}
    for write in writes:
        net[write.state] = replace(write, before=net[write.state].before) if write.state in net else write
    return list(net.values())


def lasting(writes: Iterable[Write]) -> list[Write]:
    return [write for write in net_changes(writes) if write.before != write.after]


def _telling(changes: list[Write]) -> list[Write]:
    """A backend's settings decide its answers; a wrapper's other writes are then only bookkeeping."""
    return [each for each in changes if each.state.startswith("backend.")] or changes


def _notable(writes: Iterable[Write]) -> list[Write]:
    """Without the bookkeeping of our own pools, which every call does, unless there is nothing else."""
    writes = list(writes)
    ours = [each for each in writes if each.place and each.place.is_ours]
    return [each for each in writes if each not in ours] or writes


def suspects(schedule: Schedule, trial: Trial, violation: Violation) -> list[Write]:
    """What the other call changed under the one that went wrong."""
    ours, theirs = schedule.a.settings, schedule.b.settings
    if names := [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]:
        return [
            Write(name, repr(ours.get(name, "as built")), repr(theirs[name]), None, "B")
            if name in theirs
            else Write(name, "as built", repr(ours[name]), None, "A")
            for name in names
        ]
    writes = _notable(trial.writes)
    a = "A, resumed" if schedule.b_pause else "A"  # whatever it did while B stood still
    by_a, by_b = ([write for write in writes if write.by in by] for by in ((a,), ("B", "C")))
    first, second = (by_a, by_b) if violation.step == len(schedule.before) + 1 else (by_b, by_a)
    return lasting(first) or lasting(second) or net_changes(writes)


def of_race(plan: Interleaving, trial: Trial, violation: Violation, *, wrapped: bool) -> Finding:
    schedule = plan.schedules[-1]
    changes = _telling(suspects(schedule, trial, violation))
    states = {each.state for each in changes}
    pause = schedule.pause.place if schedule.pause else violation.actual.place
    functions = {write.place.function for write in trial.writes if write.place and write.state in states}
    role = dict(enumerate("ABC" if schedule.c else "AB")).get(violation.step - len(schedule.before))
    who = role or f"{'Then' if violation.step > len(schedule.before) else 'First'} {spell(violation.call)}"
    return make(
        violation.kind,
        states,
        functions or ([pause.function] if pause else []),
        **_evidence(who, violation, [pause, *(each.place for each in changes)]),
        changes=tuple(changes),
        cure=_race_cure(schedule, changes, wrapped),
        blocked=trial.blocked,
        plan=plan,
    )


def _race_cure(schedule: Schedule, changes: list[Write], wrapped: bool) -> str:
    if schedule.a.settings or schedule.b.settings:
        return _CURES["lease"]
    if any(each.state == FILE for each in changes):
        return _CURES["file"]
    if schedule.a.method == DECODE and not any(each.state.startswith("backend.") for each in changes):
        return _CURES["logits"].format(state=" and ".join(each.state for each in changes) or "its state")
    if changes and all(each.place and in_wrapper(each.place) for each in changes):
        return _CURES["own-state"].format(state=" and ".join(each.state for each in changes))
    if schedule.pause is None:
        return _CURES["no-pause"]
    return _CURES["wrapped"] if wrapped else POOL


def left_over(state: str) -> str:
    return f"{state} left over"


def of_history(plan: Serial, writes: Sequence[Write], violation: Violation) -> Finding:
    earlier = [write for write in _notable(writes) if write.by != f"call {len(plan.calls)}"]
    changes = _telling(lasting(earlier) or net_changes(earlier))
    names = sorted(each.state for each in changes)
    return make(
        violation.kind,
        [*map(left_over, names)] or [UNSEEN],
        [each.place.function for each in changes if each.place],
        **_evidence(f"With no threads, call {len(plan.calls)}", violation, (each.place for each in changes)),
        changes=tuple(changes),
        cure=_CURES["history"].format(state=" and ".join(names) or "state"),
        plan=plan,
    )


def of_chance(plan: Replayable, violation: Violation) -> Finding:
    """A wrong outcome that was seen, but that no schedule brings back at will."""
    if violation.is_borrow:  # it is raised at whichever line meets the other call, so no line is in its id
        evidence = _evidence(spell(violation.call), violation, [])
        cure = _CURES["borrowed"]
        return make("exception", [_BORROWED], [], **evidence, cure=cure, deterministic=False, plan=plan)
    place = violation.actual.place
    usual = _CURES["logits"].format(state="its state") if violation.call.method == DECODE else POOL
    in_processes = isinstance(plan, Stress) and plan.driver == "processes"
    return make(
        violation.kind,
        [],
        [place.function] if place else [],
        **_evidence(spell(violation.call), violation, []),
        cure=_CURES["processes"] if in_processes else usual,
        deterministic=False,
        plan=plan,
    )


def of_hollow_method(call: Call, outcome: Outcome) -> Finding:
    return make(
        "exception",
        [],
        [call.method],
        summary=f"It offers {call.method}(), but the tokenizer behind it does not: {outcome.text}",
        where=(str(outcome.place),) if outcome.place else (),
        actual=stored(outcome),
        cure=_CURES["hollow"],
        plan=Serial((call,)),
    )


def of_breakdown(breakdown: Breakdown, plan: Replayable | None) -> Finding:
    stacks = [stack for stack in map(_in_subject, breakdown.stacks) if stack]
    if breakdown.kind == "crash":
        stacks = stacks[:1]
    innermost = [next(place for place in stack if owner(place.file) is not Owner.OTHER) for stack in stacks]
    # Under stress, other threads stop wherever the GIL left them; the wrapper's lines are the telling ones.
    telling = [place for place in innermost if in_wrapper(place)] or innermost
    alone = isinstance(plan, Serial) and len(plan.calls) == 1
    who = spell(plan.calls[0]) if isinstance(plan, Serial) and alone else "The subject"
    return make(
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
    frames = list(takewhile(lambda place: not place.file.startswith("tokstress/_runner/"), stack))
    while frames and owner(frames[-1].file) is Owner.OTHER:
        frames.pop()
    return [place for place in frames if not place.file.startswith("tokstress/_")]
