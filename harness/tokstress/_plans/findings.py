"""Turns evidence into a finding: its cause, its id, its words and its cure."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from tokstress._core.calls import DECODE, Call, Outcome, Place
from tokstress._core.history import Breakdown, Write
from tokstress._core.oracle import Violation
from tokstress._core.report import AND, Finding
from tokstress._core.subject import Profile
from tokstress._core.wording import contrast, some, spell
from tokstress._plans.plan import Plan
from tokstress._tracing.anatomy import WARNINGS_GIVEN
from tokstress._tracing.frames import Owner, in_wrapper, owner
from tokstress._tracing.state import BOOKKEEPING

BORROWED = "backend already borrowed"
UNSEEN = "unseen state left over"
_LARGEST_VALUE = 20_000
POOL = "tok = tokstress.wrappers.make_thread_safe(tok)"
IN_ITS_PLACE = f"or use ours in place of the wrapper:\n{POOL}"
"""For a fault of the wrapper's own design, which ours would leave as it is if it were put around that."""
AFTER_FORK = (
    "a fork has only the thread that forked; make locks, threads and executors anew in the child,\n"
    f"with os.register_at_fork(after_in_child=...); or start workers with spawn.\n"
    f"If it is the tokenizer that hangs:\n{POOL}"
)
_LETS_THEM_MEET = "the wrapper lets these two calls reach one tokenizer; give it a safe one:\n"
CURES = {
    "logits": "two requests use {state} at once; make it anew for each request or call, or key it\n"
    "by the sequence and hold a lock from each write to its last use",
    "lease": "no per-call lock can cure this; set and call inside a lease:\n"
    f"{POOL}\nwith tokstress.wrappers.lease(tok) as own: ...",
    "wrapped": _LETS_THEM_MEET + POOL,
    "unseen": "no write was seen, so they may share an array, a buffer or a native object;\n"
    f"keep it to the call, or hold one lock around its use. If it is the tokenizer:\n{POOL}",
    "awaited": "any await can let another task overwrite {state}; keep it in a local variable",
    "timed-out": "when a wait for the lock runs out, raise; never go on without the lock",
    "own-state": "keep {state} to the call that wrote it, or hold one lock from the write to its last use",
    "past-the-pool": "it is pooled already, and a pool does not guard what is on a class, in a\n"
    "module, in a file or in a thread; keep that to the call, or guard it where it is used",
    "file": "write to a new file beside it, with a name of its own, and then os.replace() that into place",
    "no-pause": "the calls need not even overlap; tie no state to a thread, and return no buffer;\n"
    + IN_ITS_PLACE,
    "history": "no lock can cure this: do not let {state} outlive a call, even one that raises,\n"
    "and key any cache by every argument, whole and as it was given",
    "getter": "it reads like a getter, and sets {state}; keep the flag to the call. If the method is not\n"
    "yours, call it on a copy, or in `with tokstress.wrappers.lease(tok) as own:` of a pooled tokenizer",
    "borrowed": "one call changed the backend's settings while another was inside it. A retry or a newer\n"
    f"tokenizers ends the error, but leaves the race for those settings:\n{POOL}",
    "processes": "give each process its own copy of what they share, such as a file, or lock it across them",
    "hollow": f"wrap only the methods that the tokenizer has, {IN_ITS_PLACE}",
    "hang": "take locks in one order, and free them in `finally`; the stacks show who waits where.\n"
    f"If one is inside a tokenizer component written in Python: {POOL}",
    "hang-alone": "this needs no threads: the call must return or raise, and the stack shows where it stays",
    "crash": "the call must raise instead of ending the process; if it takes threads to show:\n" + POOL,
    "unbounded-growth": "bound what the call keeps or allocates; if it needs this much, raise --max-memory",
    "exception": "let the factory be called in several processes at once, as a server's workers will",
}


def make(kind: str, states: Iterable[str], functions: Iterable[str] = (), **fields: Any) -> Finding:
    """The id comes from these three alone: never from a seed, an input, a line number or a path."""
    states, functions = sorted(set(states)), sorted(set(functions))
    digest = hashlib.sha256(repr((kind, states, functions)).encode(errors="replace")).hexdigest()
    causes = states or [f"{kind} in {function}" for function in functions] or [kind]
    blank: dict[str, Any] = {"summary": "", "where": (), "cure": "", "plan": None}
    return Finding(id=digest[:8], kind=kind, cause=AND.join(causes), **blank | fields)


def writers(writes: Iterable[Write]) -> list[str]:
    """The functions for an id. Ours are left out, since any release may rename them."""
    return [each.place.function for each in writes if each.place and not each.place.is_ours]


def by_error(finding: Finding, outcome: Outcome | None) -> Finding:
    """For a cause that names nothing of the subject: another exception there is another fault."""
    if outcome is None or not outcome.raised:
        return finding
    place, error = outcome.place, outcome.text.partition(":")[0]
    origin = f"{error} in {PurePath(place.file).stem}.{place.function}" if place else error
    narrow = make(finding.kind, finding.causes, [origin])
    return replace(finding, id=narrow.id, broad_id=finding.id)


def past_the_pool(finding: Finding) -> Finding:
    """The finding on a subject that is in our pool already, and so is not to be told to get one."""
    if POOL not in finding.cure:
        return finding
    return replace(
        finding,
        cure=CURES["lease" if "lease(tok)" in finding.cure else "past-the-pool"].replace(f"{POOL}\n", ""),
    )


def inside(finding: Finding, holder: Profile) -> Finding:
    """The finding on an object that is no tokenizer: it says where the tokenizer is, and cures that."""
    name, paths = holder.name, [holder.name + each for each in holder.holds if each]
    summary, cure = finding.summary, finding.cure.replace(_LETS_THEM_MEET, "")
    is_about_a_copy = finding.kind in ("unpicklable", "drift")
    is_about_a_copy |= any(each.by == "the round trip" for each in finding.changes)
    is_tokenizers = any(each.state.startswith(("backend.", "tokenizer.")) for each in finding.changes)
    if paths:
        # The object's own state is guarded only if the lock is named, and only a tokenizer in it is leased.
        is_own = bool(finding.changes) and not is_tokenizers and not is_about_a_copy
        cure = cure.replace("lease(tok)", f"lease({paths[0]})").replace("tok =", f"{name} =")
        cure = cure.replace("(tok)", f'({name}, "lock")' if is_own else f"({name})")
    if not holder.holds:
        cure = cure.replace(POOL, "hold one lock around each call")
    elif not paths:
        cure = cure.replace(POOL, f"{POOL}   # where it is made: the {name} does not hold it")
    if is_about_a_copy:
        path = re.compile(rf"(^|copy |dumps |carry ){holder.root}\b")
        summary, cure, cause = (path.sub(rf"\1{name}", each) for each in (summary, cure, finding.cause))
        changes = tuple(replace(each, state=path.sub(name, each.state)) for each in finding.changes)
        finding = replace(finding, cause=cause, changes=changes)
    elif paths and is_tokenizers:
        summary += f".\nThe tokenizer is {some(paths)}" if len(paths) == 1 else f".\nIt holds {some(paths)}"
    elif any(each.by in ("A", "B") for each in finding.changes):
        summary += f".\nThis state is the {name}'s own, and no tokenizer's"
    return replace(finding, summary=summary, cure=cure)


def stored(outcome: Outcome) -> dict[str, Any]:
    if len(outcome.text) > _LARGEST_VALUE:
        return {"abridged": outcome.text[:_LARGEST_VALUE]}
    return {"raised" if outcome.raised else "returned": outcome.value}


def evidence(who: str, violation: Violation, places: Iterable[Place | None]) -> dict[str, Any]:
    where = [*places, violation.actual.place]
    return {
        "summary": f"{who} {contrast(violation.expected, violation.actual)[0]}",
        "where": lines(*where),
        "expected": stored(violation.expected),
        "actual": stored(violation.actual),
    }


def lines(*places: Place | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(place) for place in places if place))


def of_difference(
    cause: str, who: str, expected: Outcome, actual: Outcome, norm: str = "alone it", **fields: Any
) -> Finding:
    """For a plan whose cause is in its own words, and names no state of the subject."""
    finding = make(
        "exception" if actual.raised else "wrong-result",
        [cause],
        summary=f"{who} {contrast(expected, actual, norm)[0]}",
        expected=stored(expected),
        actual=stored(actual),
        **fields,
    )
    return by_error(finding, actual)


def net_changes(writes: Iterable[Write]) -> list[Write]:
    """For each state, its first value and its last write."""
    net: dict[str, Write] = {}
    for write in writes:
        net[write.state] = replace(write, before=net[write.state].before) if write.state in net else write
    return list(net.values())


def lasting(writes: Iterable[Write]) -> list[Write]:
    return [write for write in net_changes(writes) if write.before != write.after]


def most_relevant_writes(changes: list[Write]) -> list[Write]:
    """A backend's settings decide its answers; a wrapper's other writes are then only bookkeeping."""
    return [each for each in changes if each.state.startswith("backend.")] or changes


def notable(writes: Iterable[Write]) -> list[Write]:
    """Without records that decide no answer; and what our pools pass on, only if there is nothing else."""
    writes = [
        each for each in writes if not each.state.startswith((BOOKKEEPING, f"tokenizer.{WARNINGS_GIVEN}"))
    ]
    return [each for each in writes if not (each.place and each.place.is_ours)] or writes


def left_over(state: str) -> str:
    return f"{state} left over"


def of_chance(plan: Plan, violation: Violation) -> Finding:
    """A wrong outcome that was seen, but that no schedule brings back at will."""
    if violation.is_borrow:  # it is raised at whichever line meets the other call, so no line is in its id
        seen = evidence(spell(violation.call), violation, [])
        return make("exception", [BORROWED], **seen, cure=CURES["borrowed"], deterministic=False, plan=plan)
    place = violation.actual.place
    usual = CURES["logits"].format(state="its state") if violation.call.method == DECODE else POOL
    return make(
        violation.kind,
        [],
        [place.function] if place else [],
        **evidence(spell(violation.call), violation, []),
        cure=usual,
        deterministic=False,
        plan=plan,
    )


def of_breakdown(breakdown: Breakdown, plan: Plan | None, *, deterministic: bool = True) -> Finding:
    stacks = [stack for stack in map(_in_subject, breakdown.stacks) if stack]
    if breakdown.kind == "crash":
        stacks = stacks[:1]
    innermost = [next(place for place in stack if owner(place.file) is not Owner.OTHER) for stack in stacks]
    # Under stress, other threads stop wherever the GIL left them; the wrapper's lines are the telling ones.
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
        cure=CURES["hang-alone" if alone and breakdown.kind == "hang" else breakdown.kind],
        deterministic=deterministic,
        plan=plan,
    )


def _in_subject(stack: tuple[Place, ...]) -> list[Place]:
    """The frames from the innermost out to the subject's outermost; none if the thread is not in it."""
    frames = list(takewhile(lambda place: not place.file.startswith("tokstress/_processes/"), stack))
    while frames and owner(frames[-1].file) is Owner.OTHER:
        frames.pop()
    return [place for place in frames if not place.file.startswith("tokstress/_")]


class Fault(Exception):
    """A finding that ends its scenario."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding
