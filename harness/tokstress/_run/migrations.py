"""Keeps what earlier releases stored working: their reports, and waivers of the ids that they printed.

Releases 6d0ed37 and 7130d7b stored a cause as an English phrase, and made a finding's id from that phrase.
The phrases below are theirs, and never change. Nothing outside this module knows of them.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import combinations
from typing import Any

from tokstress._core.causes import AND, STATE, Cause, Signature, digest
from tokstress._core.report import TIMED, Finding
from tokstress._plans import findings
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.serial import Serial
from tokstress._tracing.state import FILE

_PHRASES = {
    "already-borrowed": "backend already borrowed",
    "blocked-loop": "the event loop",
    "cache-race": "what a call keeps for the next",
    "cancelled-work": "work of a cancelled task",
    "change-beside-call": "a change beside a call",
    "change-lost": "changes that do not reach calls",
    "differs-after-options": "a difference after a call with other options",
    "differs-after-text": "a difference after an earlier text",
    "drifting-bytes": "pickled bytes that drift",
    "edit-lost": "edits in place that do not reach calls",
    "engine-mask": "a masked token that gets a score",
    "engine-scores": "scores under an engine",
    "fork": "a fork",
    "growing-work": "work that grows with the sequence",
    "held-by-cancelled-task": "what a cancelled task held",
    "held-by-interrupted-call": "what an interrupted call held",
    "is_argmax_invariant": "is_argmax_invariant",
    "kept-copies": "copies of the tokenizer",
    "kept-per-request": "memory kept for each request",
    "keyed-by-hash": "state keyed by a hash alone",
    "logits-dtype": "logits that are not float32",
    "logits-layout": "logits that are not contiguous",
    "logits-padding": "ids past the vocabulary",
    "lost-in-pickling": "state that pickling leaves behind",
    "memory": "memory",
    "pickling-harms-original": "pickling harms the original",
    "reloading": "reloading",
    "saved-class": "the saved class name",
    "settings": "settings",
    "settings-in-pickle": "settings left behind on the backend",
    "shared-by-processes": "what processes share",
    "shared-by-streams": "what two streams share",
    "shared-result": "a result that callers share",
    "speed": "speed",
    "spoilt-by-fork": "state that a fork shares or cuts short",
    "state-between-requests": "state shared between requests",
    "state-between-rows": "state shared between rows",
    "state-follows-row": "state that follows the row",
    "tokens-on-device": "other tokens on the device",
    "tokens-when-offloaded": "other tokens when offloaded",
    "two-changes": "two changes at once",
    "unsafe-copy": "a copy that is not thread-safe",
    "unseen-left-over": "unseen state left over",
    "way-to-worker": "the way to the worker",
    "work-per-row": "work on the device for each row",
    # A phrase is matched from the top, so those that hold a name come last, and the most general very last.
    "change-not-read": "changes unseen by {}",
    "differs-after-write": "a difference after a new {}",
    "differs-after-change": "a difference after {}",
    "differs-in-method": "a difference in {}",
    "differs-on-text": "a difference on {}",
    "differs-with-options": "a difference with {}",
    "disagreement": "disagreement in {}",
    "edited-arguments": "the arguments of {}",
    "engine-batch": "{} between the requests of a batch",
    "engine-beams": "{} with beams",
    "engine-drafts": "{} with draft rows",
    "engine-finish": "{} after a request has finished",
    "engine-moved-rows": "{} after rows change places",
    "engine-preemption": "{} after a preemption",
    "engine-prefill": "{} after a row that is thrown away",
    "left-by-interrupt": "{} left by an interrupt",
    "left-over": "{} left over",
    "shared-with-copy": "{} that a shallow copy shares",
    "stall-in": "the loop in {}",
    STATE.code: "{}",
}
"""The released phrase for each code. A code that is not here is newer than those releases."""
_NAME_PHRASES = {
    "": "state",
    "added": "an added token",
    "normalised": "text that the reference normalises",
    "non-ascii": "characters outside ASCII",
    "control": "control characters",
    "plain": "plain text",
}
"""The released phrase for no name at all, and for each kind of text in a `differs-on-text`."""
_KINDS = "wrong-result|exception|hang|crash|unbounded-growth"


# Reports


def upgrade_result(result: Any) -> Any:
    """Add to a result, as it was read from JSON, the fields that an earlier release did not store.

    Whatever is malformed is left as it is, for validation to describe.
    """
    if not isinstance(result, dict):
        return result
    if "code" not in result:
        result |= _code_of(str(result.get("scenario")), str(result.get("reason", "")), result)
    waived = [each.get("finding") for each in _dicts(result.get("waived"))]
    for finding in _dicts([*_dicts(result.get("findings")), *_dicts(result.get("advisories")), *waived]):
        if "causes" not in finding and isinstance(cause := finding.get("cause"), str):
            finding["causes"] = [asdict(_cause_of(each)) for each in cause.split(AND)]
        if "remedy" not in finding:
            finding["remedy"] = {"advice": finding.get("cure")}
    return result


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _code_of(scenario: str, reason: str, result: dict[str, Any]) -> dict[str, Any]:
    """Work out `code` and `sampled`, which 6d0ed37 did not store, from the words that it did."""
    code = ""
    if reason.endswith(("this scenario is for tokenizers", "this scenario is for logits processors")):
        code = "other-kind" if result.get("verdict") == "skipped" else ""
    elif scenario in TIMED and reason.startswith(("inconclusive:", "advisory:")):
        code = "undecided"
    elif reason.endswith("the budget ran out first; raise --budget"):
        code = "out-of-budget"
    stress = ("stress.", "logits.threads", "logits.asyncio", "logits.processes", "logits.mixed")
    return {"code": code, "sampled": scenario.startswith(stress) and bool(result.get("calls"))}


def _cause_of(phrase: str) -> Cause:
    if unexplained := re.fullmatch(rf"({_KINDS})(?: in (.+))?", phrase):
        return Cause(unexplained[1], unexplained[2] or "", phrase)
    for code, template in _PHRASES.items():
        if match := re.fullmatch(re.escape(template).replace(r"\{\}", "(.*)"), phrase, re.DOTALL):
            name = "".join(match.groups())
            if code == "differs-on-text" or (code != STATE.code and name == "state"):
                name = next((key for key, each in _NAME_PHRASES.items() if each == name), name)
            return Cause(code, name, phrase)
    raise AssertionError("the last phrase matches anything")


# Ids


def ids_for(kind: str, signature: Signature) -> list[str]:
    """Return the id of a finding with this signature, and then the id that the releases gave it."""
    ids = [signature.id(kind)]
    if all(each.code in _PHRASES for each in signature.causes):
        functions = [signature.error.replace("@", " in ", 1)] if signature.error else signature.functions
        ids.append(digest(kind, [*map(_phrase_of, signature.causes)], list(functions)))
    return list(dict.fromkeys(ids))


def ids_of(finding: Finding) -> list[str]:
    """Return every id by which a waiver or a baseline may know this very finding, today's first."""
    released = ids_for(finding.kind, finding.signature)
    if finding.id != released[0]:  # it was stored without its signature
        released = []
    return list(dict.fromkeys([finding.id, *released, *sorted(_ids_in_6d0ed37(finding))]))


def broad_ids_of(finding: Finding) -> list[str]:
    """Return the ids that cover this finding whichever exception it raises."""
    if not finding.signature.error:
        return [finding.broad_id] if finding.broad_id else []
    return ids_for(finding.kind, replace(finding.signature, error=""))


def _phrase_of(cause: Cause) -> str:
    is_worded = cause.code == "differs-on-text" or not cause.name
    return _PHRASES[cause.code].format(_NAME_PHRASES[cause.name] if is_worded else cause.name)


# Where 6d0ed37 saw no state, it blamed the line at which a call was paused, or the records of its own pool.
# Such an id stands only for a fault whose state it could not see, so it hides no more than it did then.

_POOL_RECORDS = {
    "Pool.was_called": "side_by_side",
    "Bounded._made": "_made_now",
    **dict.fromkeys(("Bounded._idle", "Queue.queue", "Queue.unfinished_tasks"), "give"),
}
"""The records of that release's pool, each with the function that wrote it last. So may `take` have."""
_POOL_FUNCTIONS = ("_slot", "take", "give", "attempt", "_publish", "side_by_side")
_WARNED = "tokenizer.deprecation_warnings", "_eventual_warn_about_too_long_sequence"
_PRIVATE_SLOT = re.compile(r"\w+\._[^\W_]\w*__\w+")


def _ids_in_6d0ed37(finding: Finding) -> set[str]:
    plan = finding.plan
    if not (isinstance(plan, Interleaving | Serial) and finding.deterministic and finding.expected):
        return set()

    def phrases(states: Iterable[str]) -> list[str]:
        return [f"{each} left over" if isinstance(plan, Serial) else each for each in states]

    return {digest(finding.kind, phrases(states), functions) for states, functions in _blamed(finding, plan)}


def _blamed(finding: Finding, plan: Interleaving | Serial) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each set of states and functions that 6d0ed37 may have blamed for this fault."""
    states = [each.state for each in finding.changes]
    if states:
        yield [*states, _WARNED[0]], [*findings.writers(finding.changes), _WARNED[1]]
    if any(call.settings for call in plan.calls):
        yield from ((states, [function]) for function in _POOL_FUNCTIONS)
        return
    seen = [each for each in states if each != FILE and not _PRIVATE_SLOT.fullmatch(each)]
    if all(each.startswith("tokenizer.") for each in seen):  # it saw no tokenizer inside a pool
        for size in (1, 2, 3):
            for records in combinations(_POOL_RECORDS, size):
                writers = [_POOL_RECORDS[each] for each in records]
                yield from (([*records], writers), ([*records], [*writers, "take"]))
    if seen:
        return
    if isinstance(plan, Serial):
        yield ["unseen state"], []
    else:
        paused = [plan.calls[-1].method, *(e.pause.place.function for e in plan.schedules if e.pause)]
        yield from (([], [function]) for function in (*paused, *_POOL_FUNCTIONS))
