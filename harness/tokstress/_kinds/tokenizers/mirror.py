"""`Mirror`: a wrapper must give the same results as the tokenizer that it wraps, even after changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.calls import CALL, EDIT, READ, WRITE, Call, Outcome
from tokstress._core.causes import Cause, CauseType
from tokstress._core.errors import Absent
from tokstress._core.jobs import Build
from tokstress._core.oracle import Violation
from tokstress._core.report import Finding
from tokstress._core.wording import LISTED, Names, count, first_sentence, spell
from tokstress._kinds.tokenizers.catalog import TEXT
from tokstress._kinds.tokenizers.operations import RELOAD, VIA_PROCESSOR
from tokstress._plans import cures, findings, shrink
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._subjects import holding
from tokstress._subjects.building import is_a_strategys_wrapper, wrapped_by
from tokstress._subjects.invoke import perform, tokenizer_of
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat
from tokstress._tracing.anatomy import is_tokenizer_class
from tokstress._tracing.idleness import wait_until

_REFERENCE_NAME = "the wrapped tokenizer"
_NOT_OFFERED = ("AttributeError", "TypeError", "NotImplementedError")
_Steps = tuple["Step", ...]
_QUIET = 0.004
"""The idle seconds after which a call counts as blocked. A mistake only makes a step less crowded."""
_LONGEST = 0.5
_CROWD = 2
_SAVED_CLASS = CauseType("saved-class", "the saved class name")
_DISAGREEMENT = CauseType("disagreement", "disagreement in {name}")
_CHANGE_NOT_READ = CauseType("change-not-read", "changes unseen by {name}")
_CHANGE_LOST = CauseType("change-lost", "changes that do not reach calls")
_EDIT_LOST = CauseType("edit-lost", "edits in place that do not reach calls")
_PASS_CHANGES_ON = replace(
    cures.or_use_ours(
        "pass each change on to every copy and cache, or refuse it by raising\n"
        "(with --frozen, changes are not tried);"
    ),
    afterword="tok = tokstress.wrappers.with_cache(tok)   # if you need the cache",
)


@dataclass(frozen=True)
class Step:
    """One call of a `Mirror`, and the conditions under which it is made."""

    call: Call
    is_change: bool = False
    thread: int = 0
    """Which of several long-lived threads makes the call."""
    crowded: bool = False
    """Whether other calls are held inside the subject meanwhile, so that a pool must use another replica."""


@dataclass(frozen=True)
class Mirror(Plan):
    """Takes the same steps on the subject and on the tokenizer that it wraps, and compares the results.

    The subject may refuse a change by raising. If the steps include changes, only calls that agreed
    beforehand are judged. If they include none, the subject is judged only if it claims to be a drop-in
    replacement.
    """

    steps: tuple[Step, ...]
    type: Literal["mirror"] = "mirror"

    def run(self, attempt: Attempt) -> None:
        judged = _judge(attempt.references, self.steps)
        saved = [
            (s.call, o) for s, o in zip(self.steps, judged.subject.outcomes[-len(self.steps) :], strict=True)
        ]
        for call, outcome in saved:
            if call.method == RELOAD and not outcome.raised and not judged.wrong:
                _judge_saved_class(attempt, call, outcome)
        if judged.skipped or not (judged.wrong or any(not each.raised for each in judged.compared)):
            why = (
                f"it raises as {_REFERENCE_NAME} does: {first_sentence(each.text)}"
                for each in judged.compared
            )
            attempt.skip(Absent(judged.skipped or next(why, "it offers none of these calls")))
            return
        attempt.count(judged.compared)
        attempt.overlaps += judged.subject.overlaps
        attempt.wrong += len(judged.wrong)
        if judged.wrong:
            with attempt.lab.overtime():
                attempt.add(_finding(attempt.references, self.steps, judged.wrong[0]))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        if len(self.steps) > LISTED:
            yield f"... {count(len(self.steps) - LISTED, 'earlier step')}"
        for each in self.steps[-LISTED:]:
            crowd = "   (while other calls are under way)" if each.crowded else ""
            yield f"thread {each.thread + 1}: {names.spell(each.call)}{crowd}"


@dataclass(frozen=True)
class Mirrored:
    """The outcomes of a `Mirror`'s steps on a subject, or on the tokenizer that it wraps."""

    outcomes: tuple[Outcome, ...]
    overlaps: int = 0
    wraps: bool = False
    """Whether the subject wraps a tokenizer that it can be compared with."""
    passes_for_a_tokenizer: bool = False
    """Whether `isinstance` takes the subject for a tokenizer of transformers."""
    is_made_by_a_strategy: bool = False


@dataclass(frozen=True)
class _Judged:
    subject: Mirrored
    compared: list[Outcome]
    wrong: list[Violation]
    skipped: str = ""


def _judge(references: References, steps: _Steps) -> _Judged:
    """Take the steps on the subject and on the wrapped tokenizer, and compare their outcomes."""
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
    subject = references.lab.run(on_subject, taken, _filler(references))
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
    wrapped = references.lab.run(on_wrapped, [step.call for _, (step, _) in answers])
    compared, wrong = [], []
    differs_anyway: set[Call] = set()
    for (at, (step, actual)), expected in zip(answers, wrapped.outcomes, strict=True):
        wrapper_lacks_it = (
            not subject.passes_for_a_tokenizer and actual.raised and actual.text.startswith(_NOT_OFFERED)
        )
        only_wrapper_has_it = (
            expected.raised and expected.text.startswith(_NOT_OFFERED) and actual != expected
        )
        if at < 0 and actual != expected:
            differs_anyway.add(step.call)
        elif at >= 0 and not (
            step.is_change or step.call in differs_anyway or wrapper_lacks_it or only_wrapper_has_it
        ):
            compared.append(actual)
            if actual != expected and not (actual.raised and expected.raised):
                wrong.append(Violation(at, step.call, expected, actual))
    return _Judged(subject, compared, wrong)


def _filler(references: References) -> Call:
    return Call("encode" if "encode" in references.profile.methods else CALL, (TEXT,))


def _makes_no_claim(references: References, subject: Mirrored, steps: _Steps) -> str:
    methods = {step.call.method for step in steps}
    if VIA_PROCESSOR in methods and not subject.passes_for_a_tokenizer:
        return "processors take only what isinstance finds to be a tokenizer"
    if RELOAD in methods:
        return ""
    if not subject.wraps:
        return "it wraps no other tokenizer"
    if not subject.passes_for_a_tokenizer and not subject.is_made_by_a_strategy:
        if references.lab.recipe.strategy != "none":
            return "the strategy returned the very object that it was given"
        return (
            "it does not claim to be the tokenizer that it wraps; to compare the two, name it as --strategy"
        )
    return ""


def _judge_saved_class(attempt: Attempt, call: Call, outcome: Outcome) -> None:
    """Add a finding or an advisory if `AutoTokenizer` cannot load the class that the subject saved."""
    name, found = outcome.value["class"], outcome.value["found"]
    if found == "by AutoTokenizer":
        return
    finding = findings.make(
        "wrong-result",
        [_SAVED_CLASS()],
        summary=f"save_pretrained wrote the class name {name!r}, which AutoTokenizer cannot load",
        where=(),
        actual=findings.stored(outcome),
        remedy=cures.or_use_ours(
            "save through the original class, or call register_for_auto_class on this one;"
        ),
        plan=Mirror((Step(call),)),
    )
    if found == "by import":  # the class can still load what it saved, and custom classes are common
        attempt.advisories.append(finding)
    else:
        attempt.add(finding)


def _smaller(steps: _Steps) -> Iterator[_Steps]:
    *earlier, last = steps
    yield (last,)
    yield from ((step, last) for step in reversed(earlier) if step.is_change)
    yield (*(step for step in earlier if step.is_change), last)
    if len(steps) >= 5:
        return
    for index, step in enumerate(steps):
        if step is not last:
            yield steps[:index] + steps[index + 1 :]
        yield (*steps[:index], replace(step, crowded=False), *steps[index + 1 :])


def _finding(references: References, steps: _Steps, seen: Violation) -> Finding:
    if seen.call.method in references.profile.methods:
        references.require_repeatable(seen.call)
    has_changes = any(step.is_change for step in steps)
    start = steps[: seen.step + 1]
    evidence = {start: seen}

    def shows(candidate: _Steps) -> bool:
        try:
            wrong = _judge(references, candidate).wrong
        except BrokeDown:
            return False
        evidence.update((candidate, each) for each in wrong if each.step == len(candidate) - 1)
        return candidate in evidence and has_changes == any(step.is_change for step in candidate)

    best = shrink.smallest(start, _smaller, shows)
    seen = evidence[best]
    who = spell(seen.call)
    changed = [step.call for step in best if step.is_change]
    if changed:
        who = f"After {first_sentence(spell(changed[-1]))}, {who}"
        cause, cure = _cause_after(changed[-1], seen.call), _PASS_CHANGES_ON
    else:
        cause = _SAVED_CLASS() if seen.call.method == RELOAD else _DISAGREEMENT(_name(seen.call))
        cure = cures.or_use_ours("pass each argument and result through as it is,")
    where = references.where(seen.call, seen.actual.place)
    return findings.of_difference(
        cause, who, seen.expected, seen.actual, _REFERENCE_NAME, where=where, remedy=cure, plan=Mirror(best)
    )


def _cause_after(change: Call, wrong: Call) -> Cause:
    if change.method == EDIT:
        return _EDIT_LOST()
    if wrong.method in (READ, "__len__", "get_vocab"):
        return _CHANGE_NOT_READ(_name(wrong))
    return _CHANGE_LOST()


def _name(call: Call) -> str:
    return str(call.args[0]) if call.method in (READ, WRITE) else call.method


def on_subject(build: Build, steps: Sequence[Step], filler: Call) -> Mirrored:
    holding.catch_new_threads()
    subject = tokenizer_of(build())
    wraps = wrapped_by(subject) is not None
    threads: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
    outcomes, overlaps = [], 0
    for number, step in enumerate(steps):
        heartbeat.mark(number)
        crowd_size = _CROWD if step.crowded else 0
        with holding.crowd(subject, filler, crowd_size, _QUIET, _LONGEST) as inside:
            running = threads[step.thread].submit(perform, subject, step.call)
            if step.crowded:
                wait_until(running.done, _QUIET, _LONGEST)
        overlaps += bool(inside)
        outcomes.append(outcome_of(running.result()))
    passes_for_a_tokenizer = is_tokenizer_class(subject.__class__)
    return Mirrored(tuple(outcomes), overlaps, wraps, passes_for_a_tokenizer, is_a_strategys_wrapper(subject))


def on_wrapped(build: Build, calls: Sequence[Call]) -> Mirrored:
    """Make the calls on the wrapped tokenizer, from one thread. If there is none, use the subject itself."""
    subject = tokenizer_of(build())
    inner = wrapped_by(subject)
    tokenizer = subject if inner is None else inner
    return Mirrored(tuple(outcome_of(perform(tokenizer, call)) for call in calls))
