"""Runs a `Mirror`, and judges the subject by the tokenizer that it wraps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokstress._check import findings, shrink
from tokstress._check.catalogue import TEXT
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.audits import Mirror, Step
from tokstress._data.calls import CALL, READ, RELOAD, VIA_PROCESSOR, WRITE, Call, Outcome
from tokstress._data.history import Mirrored
from tokstress._data.report import Finding
from tokstress._data.wording import contrast, first_sentence, spell
from tokstress._engine import mirror
from tokstress._engine.oracle import Violation
from tokstress._runner.child import BrokeDown

_NORM = "the wrapped tokenizer"
_NOT_OFFERED = ("AttributeError", "TypeError", "NotImplementedError")
_Steps = tuple[Step, ...]


@dataclass(frozen=True)
class _Judged:
    subject: Mirrored
    compared: list[Outcome]
    wrong: list[Violation]
    skipped: str = ""


def run(references: References, tally: Tally, plan: Mirror) -> None:
    judged = _judge(references, plan.steps)
    saved = [
        (s.call, o) for s, o in zip(plan.steps, judged.subject.outcomes[-len(plan.steps) :], strict=True)
    ]
    for call, outcome in saved:
        if call.method == RELOAD and not outcome.raised and not judged.wrong:
            _judge_saved_class(tally, call, outcome)
    if judged.skipped or not (judged.wrong or any(not each.raised for each in judged.compared)):
        why = (f"it raises as {_NORM} does: {first_sentence(each.text)}" for each in judged.compared)
        tally.skipped[judged.skipped or next(why, "it offers none of these calls")] = None
        return
    tally.count(judged.compared)
    tally.overlaps += judged.subject.overlaps
    tally.wrong += len(judged.wrong)
    if judged.wrong:
        with references.lab.overtime():
            tally.add(_finding(references, plan.steps, judged.wrong[0]))


def _judge(references: References, steps: _Steps) -> _Judged:
    has_changes = any(step.is_change for step in steps)
    lead: list[Step] = []
    if has_changes:
        # These show which calls agree to begin with. They also fill caches and make replicas, which a
        # change must then reach.
        probes = dict.fromkeys(step.call for step in steps if not step.is_change)
        lead = [Step(call) for call in probes]
        lead += [
            Step(_filler(references), False, *how)
            for how in dict.fromkeys((s.thread, s.crowded) for s in steps)
        ]
    taken = (*lead, *steps)
    subject: Mirrored = references.lab.run(mirror.on_subject, taken, _filler(references))
    answers = list(enumerate(zip(taken, subject.outcomes, strict=True), -len(lead)))
    changes = [outcome for _, (step, outcome) in answers if step.is_change]
    if changes and all(outcome.raised and " has no attribute" in outcome.text for outcome in changes):
        return _Judged(subject, [], [], "it offers no way to change the tokenizer")
    if not has_changes and (reason := _makes_no_claim(references, subject, steps)):
        return _Judged(subject, [], [], reason)
    # A change that was refused must have changed nothing.
    answers = [
        (at, (step, outcome)) for at, (step, outcome) in answers if not (step.is_change and outcome.raised)
    ]
    wrapped: Mirrored = references.lab.run(mirror.on_wrapped, [step.call for _, (step, _) in answers])
    compared, wrong = [], []
    differs_anyway: set[Call] = set()
    for (at, (step, actual)), expected in zip(answers, wrapped.outcomes, strict=True):
        narrower = not subject.passes_for_it and actual.raised and actual.text.startswith(_NOT_OFFERED)
        its_own = expected.raised and expected.text.startswith(_NOT_OFFERED) and actual != expected
        if at < 0 and actual != expected:
            differs_anyway.add(step.call)
        elif at >= 0 and not (step.is_change or step.call in differs_anyway or narrower or its_own):
            compared.append(actual)
            if actual != expected and not (actual.raised and expected.raised):
                wrong.append(Violation(at, step.call, expected, actual))
    return _Judged(subject, compared, wrong)


def _filler(references: References) -> Call:
    return Call("encode" if "encode" in references.profile.methods else CALL, (TEXT,))


def _makes_no_claim(references: References, subject: Mirrored, steps: _Steps) -> str:
    methods = {step.call.method for step in steps}
    if VIA_PROCESSOR in methods and not subject.passes_for_it:
        return "processors take only what isinstance finds to be a tokenizer"
    if RELOAD in methods:
        return ""
    if not subject.wraps:
        return "it wraps no other tokenizer"
    if not subject.passes_for_it and references.lab.recipe.strategy == "none":
        return (
            "it does not claim to be the tokenizer that it wraps; to compare the two, name it as --strategy"
        )
    return ""


def _judge_saved_class(tally: Tally, call: Call, outcome: Outcome) -> None:
    name, found = outcome.value["class"], outcome.value["found"]
    if found == "by AutoTokenizer":
        return
    finding = findings.make(
        "wrong-result",
        ["the saved class name"],
        [],
        summary=f"save_pretrained wrote the class name {name!r}, which AutoTokenizer cannot load",
        where=(),
        actual=findings.stored(outcome),
        cure="save through the original class, or call register_for_auto_class on this one; or:\n"
        + findings.POOL,
        plan=Mirror((Step(call),)),
    )
    # A class that can be imported can still load what it saved, and a tokenizer may well have its own.
    tally.advisories.append(finding) if found == "by import" else tally.add(finding)


def _smaller(steps: _Steps) -> Iterator[_Steps]:
    *earlier, last = steps
    yield (last,)
    yield from ((step, last) for step in reversed(earlier) if step.is_change)
    yield (*(step for step in earlier if step.is_change), last)
    for index, step in enumerate(steps if len(steps) < 5 else ()):
        if step is not last:
            yield steps[:index] + steps[index + 1 :]
        yield (*steps[:index], replace(step, crowded=False), *steps[index + 1 :])


def _finding(references: References, steps: _Steps, seen: Violation) -> Finding:
    if seen.call.method in references.profile.methods:
        references.require_repeatable(seen.call)
    has_changes = any(step.is_change for step in steps)
    evidence = {(start := steps[: seen.step + 1]): seen}

    def shows(candidate: _Steps) -> bool:
        try:
            wrong = _judge(references, candidate).wrong
        except BrokeDown:
            return False
        evidence.update((candidate, each) for each in wrong if each.step == len(candidate) - 1)
        return candidate in evidence and has_changes == any(step.is_change for step in candidate)

    best = shrink.smallest(start, _smaller, shows)
    seen = evidence[best]
    summary = f"{spell(seen.call)} {contrast(seen.expected, seen.actual, _NORM)[0]}"
    changed = [step.call for step in best if step.is_change]
    if changed:
        state = (
            f"changes unseen by {_name(seen.call)}"
            if seen.call.method in (READ, "__len__", "get_vocab")
            else ""
        )
        state = state or "changes that do not reach calls"
        summary = f"After {first_sentence(spell(changed[-1]))}, {summary}"
        cure = (
            "pass each change on to every copy and cache, or refuse it by raising;\n"
            "with --frozen, changes are "
            f"not tried.\n{findings.POOL}\ntok = tokstress.wrappers.with_cache(tok)   # if you need the cache"
        )
    else:
        state = (
            "the saved class name" if seen.call.method == RELOAD else f"disagreement in {_name(seen.call)}"
        )
        cure = findings.POOL
    finding = findings.make(
        seen.kind,
        [state],
        [],
        summary=summary,
        where=references.where(seen.call, seen.actual.place),
        expected=findings.stored(seen.expected),
        actual=findings.stored(seen.actual),
        cure=cure,
        plan=Mirror(best),
    )
    return findings.by_error(finding, seen.actual)


def _name(call: Call) -> str:
    return str(call.args[0]) if call.method in (READ, WRITE) else call.method
