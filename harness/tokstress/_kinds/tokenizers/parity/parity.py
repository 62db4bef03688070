"""`Parity`: the same calls give the same results on the subject and on its reference."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from tokstress._core.calls import WRITE, Call, Outcome
from tokstress._core.causes import Cause, CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Inconclusive
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, first_difference, first_sentence, spell
from tokstress._kinds.tokenizers import compiled
from tokstress._kinds.tokenizers.parity import texts
from tokstress._kinds.tokenizers.parity.calls import History, is_change, smaller, texts_in
from tokstress._kinds.tokenizers.tokenizer import ids_in
from tokstress._plans import findings, shrink
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._subjects import invoke
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat

_EFFORT = 10
"""A multiplier for the tries of shrinking, since cutting down a text takes more than dropping calls."""
_TOKENS_BEFORE = 2
_TOKENS_SHOWN = 8
_CHARACTERS_ESCAPED = 24
_AFTER_A_CHANGE = CauseType("differs-after-change", "a difference after {name}")
_AFTER_A_WRITE = CauseType("differs-after-write", "a difference after a new {name}")
_AFTER_OTHER_OPTIONS = CauseType("differs-after-options", "a difference after a call with other options")
_AFTER_A_TEXT = CauseType("differs-after-text", "a difference after an earlier text")
_IN_A_METHOD = CauseType("differs-in-method", "a difference in {name}")
_WITH_OPTIONS = CauseType("differs-with-options", "a difference with {name}")
_ON_A_TEXT = CauseType("differs-on-text", "a difference on {name}")
_KINDS_OF_TEXT = {
    "added": "an added token",
    "normalised": "text that the reference normalises",
    "non-ascii": "characters outside ASCII",
    "control": "control characters",
    "plain": "plain text",
}
_KEEP = "keep the reference, at least for such {}; a model was trained on its ids"


@dataclass(frozen=True)
class Parity(Plan):
    """Makes the calls in order on a fresh subject and on a fresh reference, and compares the results."""

    calls: tuple[Call, ...]
    tokens: tuple[tuple[str, ...], ...] = ()
    """For a finding: the reference's tokens and the subject's, from just before they differ."""
    type: Literal["parity"] = "parity"

    def run(self, attempt: Attempt) -> None:
        if not attempt.lab.references():
            raise Inconclusive("its reference was a gate's baseline; run the gate again")
        try:
            ours = attempt.lab.run(results, self.calls, 4 * attempt.round_seconds)
        except BrokeDown as error:
            made = Parity(self.calls[: error.breakdown.step + 1])
            raise Fault(findings.of_breakdown(error.breakdown, made)) from None
        for reference in attempt.lab.references():
            calls = self.calls[: len(ours)]
            pairs = _pairs(calls, _of_the_reference(reference, calls), ours, attempt)
            attempt.count([actual for _, _, actual in pairs])
            if wrong := [step for step, expected, actual in pairs if expected != actual]:
                attempt.wrong += len(wrong)
                with attempt.lab.overtime():
                    attempt.add(finding := _finding(attempt.lab, reference, calls[: wrong[0] + 1]))
                # Go on without the options that differed, so that they do not hide other differences.
                first, *others = finding.plan.calls
                rest = tuple(each for each in calls if not first.options.keys() <= each.options.keys())
                if rest and not others:
                    Parity(rest).run(attempt)
                return

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield from names.some(self.calls)
        if odd := [each for each in dict.fromkeys(texts_in(self.calls[-1])) if not each.isascii()]:
            yield f"that is, {', '.join(ascii(each[:_CHARACTERS_ESCAPED]) for each in odd)}"
        widths = [max(map(len, column)) for column in zip(*self.tokens, strict=True)]
        if widths:
            yield ""
        for label, row in zip(("reference", "subject"), self.tokens, strict=False):
            yield "  ".join([f"{label:<9}", *map(str.ljust, row, widths)]).rstrip()


def results(build: Build, calls: Sequence[Call], seconds: float = float("inf")) -> list[Outcome]:
    """Make the calls in order. Stop early after `seconds`, unless one of the calls is a change."""
    subject, end, outcomes = build(), time.monotonic() + seconds, list[Outcome]()
    for step, call in enumerate(calls):
        heartbeat.mark(step)
        outcomes.append(
            outcome_of(_ids_alone(invoke.perform(subject, compiled.translated_for(subject, call))))
        )
        if time.monotonic() > end and not any(map(is_change, calls)):
            break
    return outcomes


def _ids_alone(result: Any) -> Any:
    """Reduce a result to its ids, since the other fields differ from one engine's objects to another's."""
    if isinstance(result, list | tuple):
        return result if result and type(result[0]) is int else list(map(_ids_alone, result))
    if isinstance(result, bytes):
        return result.decode(errors="replace")
    result = result if isinstance(result, Mapping) else getattr(result, "ids", result)
    return result.tolist() if hasattr(result, "tolist") else result


def _of_the_reference(reference: Lab, calls: History) -> list[Outcome]:
    try:
        return reference.run(results, calls)
    except BrokeDown as error:
        raise Inconclusive(f"the reference {error}") from None


def _pairs(
    calls: History, theirs: Sequence[Outcome], ours: Sequence[Outcome], attempt: Attempt | None = None
) -> list[tuple[int, Outcome, Outcome]]:
    """Return (step, expected, actual) for each comparable step, cut down to the fields that both have."""
    pairs: list[tuple[int, Outcome, Outcome]] = []
    for step, (call, expected, actual) in enumerate(zip(calls, theirs, ours, strict=True)):
        if expected.raised or (is_change(call) and actual.raised):
            who, error = ("the reference", expected) if expected.raised else ("it", actual)
            if attempt and (is_change(call) or not actual.raised):
                attempt.skip(f"{who} refuses {_shape(call)}: {first_sentence(error.text)}")
            if is_change(call):
                return pairs
        elif not is_change(call):
            pairs.append((step, *((expected, actual) if actual.raised else _in_common(expected, actual))))
    return pairs


def _shape(call: Call) -> str:
    return f"a new {call.args[0]}" if call.method == WRITE else f"{call.method}({', '.join(call.options)})"


def _in_common(expected: Outcome, actual: Outcome) -> tuple[Outcome, Outcome]:
    if expected.text == actual.text:
        return expected, actual
    values = [expected.value, actual.value]
    if all(type(each) is dict for each in values) and (keys := values[0].keys() & values[1].keys()):
        values = [{key: each[key] for key in sorted(keys)} for each in values]
    else:
        values = [each.get("input_ids", each) if type(each) is dict else each for each in values]
    return Outcome(json.dumps(values[0])), Outcome(json.dumps(values[1]))


def _difference(lab: Lab, reference: Lab, calls: History) -> tuple[Outcome, Outcome] | None:
    """Return the expected and actual outcome of the last call if they differ, and otherwise None."""
    with suppress(BrokeDown):
        pairs = _pairs(calls, reference.run(results, calls), lab.run(results, calls))
        return next(((a, b) for step, a, b in pairs if step == len(calls) - 1 and a != b), None)
    return None


def _finding(lab: Lab, reference: Lab, calls: History) -> Finding:
    if len({_of_the_reference(reference, calls)[-1] for _ in range(3)}) > 1:
        raise Inconclusive("the reference differs from run to run; turn off sampling, such as BPE dropout")
    if not (seen := _difference(lab, reference, calls)):
        raise Inconclusive(f"{spell(calls[-1])} differed from the reference once, and not when tried again")
    evidence = {calls: seen}

    def shows(candidate: History) -> bool:
        if (again := _difference(lab, reference, candidate)) and again[1].raised == seen[1].raised:
            evidence[candidate] = again
        return candidate in evidence

    calls = shrink.smallest(calls, smaller, shows, effort=_EFFORT)
    expected, actual = evidence[calls]
    ids = [ids_in(each.value) for each in (expected, actual)]
    tokens, kind = reference.run(_tokens_and_kind_of_text, ids, calls)
    cause, cure = _cause(calls, kind)
    who = "The last call" if calls[1:] else "It"
    norm = "the baseline" if reference is lab.baseline else "the reference"
    where, plan = findings.lines(actual.place), Parity(calls, tokens)
    return findings.of_difference(cause, who, expected, actual, norm, where=where, remedy=cure, plan=plan)


def _cause(calls: History, kind_of_text: str) -> tuple[Cause, Cure]:
    *earlier, last = calls
    if changes := [each for each in earlier if is_change(each)]:
        change = changes[-1]
        cause = _AFTER_A_WRITE(change.args[0]) if change.method == WRITE else _AFTER_A_CHANGE(_shape(change))
        return cause, Cure("drop every cache, and rebuild the engine, at a change")
    if other := {key for each in earlier for key in each.options.keys() ^ last.options.keys()}:
        advice = f"the calls differ in {', '.join(sorted(other))}; key the cache by every option"
        return _AFTER_OTHER_OPTIONS(), Cure(advice)
    if earlier:
        advice = "reuse ids only up to an added token; anywhere else, tokens merge across the cut"
        return _AFTER_A_TEXT(), Cure(advice)
    if not texts_in(last):
        return _IN_A_METHOD(_shape(last)), Cure(_KEEP.format("calls"))
    if last.options:
        return _WITH_OPTIONS(", ".join(sorted(last.options))), Cure(_KEEP.format("calls"))
    return _ON_A_TEXT(kind_of_text, shown_as=_KINDS_OF_TEXT[kind_of_text]), Cure(_KEEP.format("texts"))


def _tokens_and_kind_of_text(
    build: Build, ids: list[list[int]], calls: History
) -> tuple[tuple[tuple[str, ...], ...], str]:
    """Return the tokens around the first id that differs, and the kind of text that the last call had."""
    tok, given = build(), texts_in(calls[-1])
    for each in filter(is_change, calls):
        invoke.perform(tok, each)
    backend, text = texts.native_tokenizer(tok), "".join(given)
    added = [each.content for each in backend.get_added_tokens_decoder().values()] if backend else []
    kinds = {
        "added": any(each in text for each in added),
        "normalised": texts.is_normalised_away(backend, text),
        "non-ascii": not text.isascii(),
        "control": not "".join(text.split()).isprintable(),
    }

    def spelt(number: int) -> str:
        with suppress(Exception):
            return f"{number} {backend.id_to_token(number) if backend else tok.decode([number])!r}"
        return str(number)

    kind = next((name for name, holds in kinds.items() if holds), "plain")
    if ids[0] == ids[1]:
        return (), kind
    start = max(0, first_difference(*ids) - _TOKENS_BEFORE)
    lead = ["..."] if start else []
    rows = [[*lead, *map(spelt, each[start : start + _TOKENS_SHOWN])] for each in ids]
    width = max(map(len, rows))
    return tuple((*each, *[""] * (width - len(each))) for each in rows), kind
