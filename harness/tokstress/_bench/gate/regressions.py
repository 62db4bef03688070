"""Turns the figures' verdicts into results, which every view shows as it shows a scenario's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median

from tokstress._bench.figures import MEMORY
from tokstress._bench.gate.allowances import UNSTATED, Allowances
from tokstress._bench.gate.judge import Judged, Limits
from tokstress._bench.rounds import Halted
from tokstress._core.causes import Cause
from tokstress._core.cures import Cure, Guard
from tokstress._core.report import BENCH, SIZE, SPEED, Finding, Result, Verdict, Waived
from tokstress._core.settings import Waiver
from tokstress._core.subject import Recipe
from tokstress._core.wording import count
from tokstress._plans import findings
from tokstress._run import waivers

_MOST_NAMED = 3
_NEAR = 0.95
"""The waiver that we print also covers undecided figures that are past this share of their limit."""
_STOPPED = "timing stopped at the first failure"
_CURES = {
    SPEED: "profile that workload; a slowdown only with many workers points to a lock or a smaller pool.",
    SIZE: "look for a new copy of the tokenizer, or a cache with no bound.",
}
_TEMPLATES = {
    scenario: findings.make(kind, [Cause(code, words=code)], remedy=Cure(_CURES[scenario]))
    for scenario, kind, code in ((SPEED, "slowdown", "speed"), (SIZE, "memory-growth", "memory"))
}
"""All slowdowns share one id, and all growth another. A waiver's `up-to` says which figures it is for."""


def allowances(subject: Recipe, allowed: Sequence[Waiver]) -> Allowances:
    """The waivers that are for a slowdown, and those that are for growth."""
    speed, size = (
        tuple(each for each in allowed if waivers.covering([each], scenario, _TEMPLATES[scenario]))
        for scenario in (SPEED, SIZE)
    )
    return Allowances(subject, speed, size)


def result_of(
    scenario: str, judged: Sequence[Judged], limits: Limits, doubts: Sequence[str], *, stopped: bool = False
) -> Result:
    """The result for speed or for memory. `doubts` are reasons, besides the figures, why it is no pass."""
    own = [
        each for each in judged if each.figure.is_size == (scenario == SIZE) and each.verdict != "advisory"
    ]
    own.sort(key=lambda each: -each.cost)
    if any(each.verdict == "fail" for each in own):
        finding = _regression(scenario, own, limits)
        return Result(scenario=scenario, verdict="fail", reason=finding.summary, findings=(finding,))
    limit = f"the limit of {limits.slowdown if scenario == SPEED else limits.growth:g}%"
    if any(each.waiver for each in own):
        limit += " or a waiver's"
    reasons = list(doubts)
    if left_open := [each for each in own if each.verdict == "inconclusive"]:
        share = f"{len(left_open)} of {count(len(own), 'figure')}"
        told = f"were left open, as {_STOPPED}" if stopped else f"could not be told from {limit}"
        reasons.append(f"{share} {told}; {_worst(left_open, limits)}{_ruled_out(left_open)}")
    if own and not reasons:
        reason = f"{count(len(own), 'figure')} within {limit}; {_worst(own, limits)}"
        if rough := [each for each in own if (each.ruled_out or 0) > each.limit]:
            reason += f"{_ruled_out(rough)} with several workers"
        result = Result(scenario=scenario, verdict="pass", reason=reason)
    elif stopped:
        result = Result(scenario=scenario, verdict="skipped", reason="; ".join(reasons) or _STOPPED)
    else:
        result = undecided(scenario, "; ".join(reasons) or "the budget ran out first; raise --budget", limits)
    return replace(result, waived=tuple(_waived(scenario, own)))


def stoppage(judged: Sequence[Judged]) -> list[str]:
    """The note for a run in which a failure ended the timing."""
    if any(each.verdict == "inconclusive" for each in judged):
        return [f"{_STOPPED}; the figures that it left open may be regressions too"]
    return []


def undecided(scenario: str, reason: str, limits: Limits) -> Result:
    """An undecided result. Without --strict it is a skip, which neither passes nor fails the job."""
    verdict: Verdict = "inconclusive" if limits.strict else "skipped"
    return Result(scenario=scenario, verdict=verdict, reason=f"inconclusive: {reason}", code="undecided")


def caveats(results: Sequence[Result]) -> list[str]:
    """The note that a run which exits 0 has left speed or memory undecided."""
    skipped = [each for each in results if each.verdict == "skipped" and each.code == "undecided"]
    names = " and ".join("speed" if each.scenario == SPEED else "memory" for each in skipped)
    if not skipped or any(each.findings for each in results):
        return []
    return [f"inconclusive on {names}; that fails the gate only with --strict"]


def _worst(judged: Sequence[Judged], limits: Limits) -> str:
    worst = judged[0]
    words = f"the worst is {_label(worst)} at {worst.cost:.2f}x"
    if worst.verdict == "pass" and limits.of(worst.figure) < worst.cost <= worst.unwaived:
        return f"{words}, but too little in itself to count"
    return words


def _ruled_out(judged: Sequence[Judged]) -> str:
    if judged[0].figure.is_size:
        return ""
    if not all(each.ruled_out for each in judged):
        return "; there were too few turns to rule any slowdown out"
    return f"; more than {max(each.ruled_out or 0 for each in judged):.2f}x is ruled out"


def _label(judged: Judged) -> str:
    return judged.figure.label if judged.figure.is_size else f"'{judged.figure.label}'"


def _worst_by_label(judged: Iterable[Judged]) -> list[Judged]:
    """The first figure with each label. They must come with the highest cost first."""
    first: dict[str, Judged] = {}
    for each in judged:
        first.setdefault(each.figure.label, each)
    return list(first.values())


def _regression(scenario: str, own: Sequence[Judged], limits: Limits) -> Finding:
    failed = _worst_by_label(each for each in own if each.verdict == "fail")
    summary = (_slowdown if scenario == SPEED else _growth)(failed, limits)
    if limits.allowances.waivers(failed[0].figure):
        summary += f".\n{_what_the_waiver_covers(failed)}"
    # The waiver also covers undecided figures near their limit, or the next run would fail on one of them.
    past = _worst_by_label(
        e for e in own if e in failed or (e.verdict != "pass" and e.cost > _NEAR * e.limit)
    )
    template, option = _TEMPLATES[scenario], "--max-slowdown" if scenario == SPEED else "--max-memory-growth"
    cure = (
        f"{template.cure}\nif the cost is meant, raise {option} for this change, or add to pyproject.toml:\n"
    )
    cure += limits.allowances.to_paste(template.id, {each.figure.label: each.cost for each in past})
    return replace(template, summary=summary, remedy=Cure(cure))


def _what_the_waiver_covers(failed: Sequence[Judged]) -> str:
    told = [f"{_label(e)} " + (f"up to {e.limit:.2f}x" if e.waiver else "not at all") for e in failed]
    words = f"The waiver covers {_few(told)}"
    if any(each.waiver and not each.waiver.up_to for each in failed):
        return f"{words}.\nA waiver with no `up-to` holds up to {UNSTATED:g} times the limit"
    return words


def _waived(scenario: str, own: Sequence[Judged]) -> Iterator[Waived]:
    waived = _worst_by_label(each for each in own if each.is_waived)
    for waiver in dict.fromkeys(each.waiver for each in waived if each.waiver):
        told = [f"{_label(e)} {e.cost:.2f}x of {e.limit:.2f}x" for e in waived if e.waiver == waiver]
        finding = replace(_TEMPLATES[scenario], summary=f"Past the limit, within the waiver: {_few(told)}")
        yield Waived(finding=finding, reason=waiver.reason, expires=waiver.expires, waiver=waiver.finding)


def _few(named: Sequence[str]) -> str:
    if len(named) > _MOST_NAMED:
        named = [*named[:_MOST_NAMED], f"{len(named) - _MOST_NAMED} more"]
    return "; ".join(named)


def _slowdown(failed: Sequence[Judged], limits: Limits) -> str:
    worst, *others = failed
    limit = "its waiver" if worst.waiver else f"the limit of {limits.slowdown:g}%"
    also = f".\nAlso slower: {_few([f'{_label(each)} {each.cost:.2f}x' for each in others])}"
    return (
        f"{_label(worst)} takes {worst.cost:.2f}x the baseline's time; "
        f"{worst.past_limit} of {len(worst.ratios)} turns were past {limit}{also if others else ''}"
    )


def _growth(failed: Sequence[Judged], limits: Limits) -> str:
    told = [
        f"{each.figure.name} grew from {median(each.theirs):,.1f} to {median(each.ours):,.1f} "
        f"{'MiB' if each.figure.name == MEMORY else 'KiB'} ({each.cost:.2f}x)"
        for each in failed
    ]
    return f"After {failed[0].figure.work.name}, {' and '.join(told)}; the limit is {limits.growth:g}%"


def broken(scenario: str, halted: Halted) -> Result:
    """The result for a subject that broke down while it was timed."""
    finding = findings.of_breakdown(halted.breakdown, None)
    finding = replace(finding, summary=f"While it was timed, the subject {halted}")
    if halted.breakdown.kind == "exception":
        finding = replace(
            finding,
            remedy=Cure("a call that works alone must work every time; if it takes threads:", Guard()),
        )
    return Result(scenario=scenario, verdict="fail", reason=finding.summary, findings=(finding,))


def with_waived_breakdown(result: Result, allowed: Sequence[Waiver], limits: Limits) -> Result:
    """Set a waived hang or crash aside. It ended the timing, so the speed is still undecided."""
    covered = [
        Waived(finding=finding, reason=each.reason, expires=each.expires, waiver=each.finding)
        for finding in result.findings
        if finding.id not in (template.id for template in _TEMPLATES.values())
        for each in waivers.covering(allowed, result.scenario, finding)
    ]
    if not covered:
        return result
    if left := tuple(each for each in result.findings if each is not covered[0].finding):
        return replace(result, reason=left[0].summary, findings=left, waived=tuple(covered))
    limits = replace(limits, strict=limits.strict and result.scenario != BENCH)  # bench judges nothing
    reason = "the waived fault ended the timing, so a regression could hide behind it"
    return replace(undecided(result.scenario, reason, limits), waived=tuple(covered))
