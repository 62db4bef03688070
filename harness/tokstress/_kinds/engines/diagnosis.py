"""Turns a failed history into a finding: which request was harmed, by which other, and through what state."""

from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import Any

from tokstress._core.calls import Outcome
from tokstress._core.causes import STATE, CauseType
from tokstress._core.cures import Cure
from tokstress._core.report import Finding
from tokstress._core.wording import aligned, brief, first_sentence
from tokstress._kinds.engines.history import MOVED, Client, Event, Played, Row, Seen
from tokstress._plans import findings
from tokstress._plans.plan import Plan

_EVENT_WORDS = {
    "arrive": "arrives",
    "finish": "finishes",
    "preempt": "is preempted",
    "wait": "is left out",
    "front": "moves to the front",
}
_ADAPTER = "Or write a processor for one request, and let tokstress.offload.for_engine keep the books."
_CURE_BY_OCCASION = {
    "beams": "keep state by request and beam, and go over every beam's row",
    "draft": "treat every row of a request, each by the committed ids and the drafts before it",
    MOVED: "apply an update's removals, then its additions, then its moves. A swap goes both ways,\n"
    "and a one-way move drops what its target held",
    "preempt": "work its state out from the prompt's length and the output so far, which may not be empty",
    "wait": "work its state out from the prompt's length and the output so far, which may not be empty",
    "prefill": "count tokens, and not calls: a row may be thrown away",
    "finish": "overwrite or drop all that a slot or a row held, even for a request with no parameters",
    "front": "look state up by the request, or move it with its row",
    "": "give each row its own request's parameters and state",
}
_AFTER_A_PREEMPTION = CauseType("engine-preemption", "{name} after a preemption")
_AFTER_A_MOVE = CauseType("engine-moved-rows", "{name} after rows change places")
_CAUSES = {
    "beams": CauseType("engine-beams", "{name} with beams"),
    "draft": CauseType("engine-drafts", "{name} with draft rows"),
    "preempt": _AFTER_A_PREEMPTION,
    "wait": _AFTER_A_PREEMPTION,
    "prefill": CauseType("engine-prefill", "{name} after a row that is thrown away"),
    MOVED: _AFTER_A_MOVE,
    "finish": CauseType("engine-finish", "{name} after a request has finished"),
    "front": _AFTER_A_MOVE,
    "": CauseType("engine-batch", "{name} between the requests of a batch"),
}
_UNSEEN_STATE = CauseType("engine-scores", "scores under an engine")
_A_BAD_REQUEST = CauseType("engine-bad-request", "one request's failure")
_RULES = {
    "mask": (
        CauseType("engine-mask", "a masked token that gets a score"),
        "gave a score to the masked token {}",
        "add to a score, or assign only where it is finite already",
    ),
    "argmax": (
        CauseType("is_argmax_invariant", "is_argmax_invariant"),
        "changed which token leads",
        "return False from is_argmax_invariant, or greedy requests skip it",
    ),
}
"""For each rule that an engine sets: the cause, the words for breaking the rule, and the cure."""


def _name(request: int) -> str:
    return ascii_uppercase[request] if request < len(ascii_uppercase) else f"R{request}"


def history(
    clients: Sequence[Client], events: Sequence[Event], layouts: Sequence[Sequence[tuple[int, str]]]
) -> Iterator[str]:
    """Yield a line for each request, and then a table of which request had which row at each step."""
    for number, client in enumerate(clients):
        masked = ", half of its tokens masked" if client.masked else ""
        yield f"{_name(number)}: {client.params or 'no parameters'}{masked}"
    before: list[list[str]] = [[]]
    for event in events:
        if event.kind == "step":
            before.append([])
        elif event.kind == "draft":
            before[-1].append(
                f"{_name(event.request)} has {min(event.accepted, event.drafts)} drafts accepted"
            )
        elif event.kind in _EVENT_WORDS:
            before[-1].append(f"{_name(event.request)} {_EVENT_WORDS[event.kind]}")
    width = max(map(len, layouts), default=0)
    table = [["", *(f"row {n}" for n in range(width)), ""]]
    for number, (layout, said) in enumerate(zip(layouts, before, strict=False), 1):
        cells = [f"{_name(request)} ({remark})" if remark else _name(request) for request, remark in layout]
        table.append([f"step {number}", *cells, *[""] * (width - len(cells)), ", ".join(said)])
    if layouts:
        yield ""
        yield from aligned(table, gap=3)


def finding(
    clients: Sequence[Client],
    events: Sequence[Event],
    seen: Played,
    wrong: Seen | None,
    alone: Sequence[Sequence[Row]],
    plan: Plan,
) -> Finding:
    """Return the finding for a history that went wrong.

    `wrong` is the first wrong row, or None if the last step raised. `alone` has the rows that each request
    gets when it is served alone.
    """
    if wrong and wrong.row.broken_rule:
        code, token = wrong.row.broken_rule
        cause, done, cure = _RULES[code]
        rule = done.format(token)
        summary = f"At step {wrong.step} it {rule}, in {_name(wrong.request)}'s row, which the engine forbids"
        return findings.make("wrong-result", [cause()], summary=summary, remedy=Cure(cure), plan=plan)
    if seen.error and not wrong and (bad := [n for n, each in enumerate(clients) if each.is_bad]):
        return _of_a_bad_request(bad[0], seen.error, len(seen.layouts), plan)
    # A preemption counts as the occasion only for the harmed request. For the others it just moves rows.
    resumed = []
    if wrong is None:
        resumed = [e.request for e in events]
    elif wrong.position:
        resumed = [wrong.request]
    own = (each for each in events if each.kind not in ("preempt", "wait") or each.request in resumed)
    kinds = {each.kind for each in own} | {"beams" for each in clients if each.beams > 1} | {""}
    if any(len(alone[n]) <= sum(e.request == n for e in seen.seen) for n in range(len(clients) - 1)):
        kinds.add("finish")  # a request reached its own end
    kinds |= {MOVED for layout in seen.layouts for _, remark in layout if MOVED in remark}
    occasion = next(each for each in _CURE_BY_OCCASION if each in kinds)
    states = " and ".join(seen.states[:3])
    # The id leaves the occasion out, since that can differ by the seed.
    named = [*map(STATE, seen.states)] or [_UNSEEN_STATE()]
    fields: dict[str, Any] = {
        "causes": (_CAUSES[occasion](states or "scores"),),
        "remedy": Cure(f"{_CURE_BY_OCCASION[occasion]}.", afterword=_ADAPTER),
        "plan": plan,
    }
    kept = f".\nIt keeps state in {states}" if states else ""
    if wrong is None:
        assert seen.error
        summary = (
            f"Step {len(seen.layouts)} raised {first_sentence(seen.error.text)}, which ends every request"
        )
        where, actual = findings.lines(seen.error.place), findings.stored(seen.error)
        fields |= {"summary": summary + kept, "where": where, "actual": actual}
        return findings.with_error_in_id(findings.make("exception", named, **fields), seen.error)
    right, got = alone[wrong.request][wrong.position], wrong.row
    summary = f"At step {wrong.step}, {_name(wrong.request)} was harmed: {effect(got)}; "
    summary += f"served alone, {effect(right)}"
    others = [n for n in range(len(clients)) if n != wrong.request]
    strange = {*got.touched} - {*right.touched}
    like = [n for n in others if any(strange & {*row.touched} for row in alone[n])]
    if like:
        summary += f".\nIt got {_name(like[-1])}'s state"
    elif others:
        summary += f".\nThis takes {' and '.join(map(_name, others))} as well"
    return findings.make("wrong-result", named, summary=summary + kept, **fields)


def _of_a_bad_request(request: int, error: Outcome, step: int, plan: Plan) -> Finding:
    finding = findings.make(
        "exception",
        [_A_BAD_REQUEST()],
        summary=f"At step {step}, {_name(request)} made it raise {first_sentence(error.text)}.\n"
        "That ends every other request too, and in vLLM and SGLang the server",
        where=findings.lines(error.place),
        actual=findings.stored(error),
        remedy=Cure(
            "catch each row's error, log it, and end only that request.\n"
            "In vLLM, also refuse bad parameters with a ValueError from validate_params.",
            afterword=_ADAPTER,
        ),
        plan=plan,
    )
    return findings.with_error_in_id(finding, error)


def effect(row: Row) -> str:
    """Say in words what the processor did to a row's scores."""
    if not row.touched:
        return "its scores are left as they were"
    moved = f", moved by {row.size:.4g} in all" if row.size else ""
    return f"the scores of {brief(row.touched)} are changed ({row.allowed:,} tokens allowed{moved})"
