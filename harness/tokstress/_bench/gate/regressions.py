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

_NAMED = 3
_NEAR = 0.95
_STOPPED = "timing stopped at the first failure"
_CURES = {
    SPEED: "profile that workload; a slowdown only with many workers points to a lock or a smaller pool.",
    SIZE: "look for a new copy of the tokenizer, or a cache with no bound.",
}
_BLANKS = {
    scenario: findings.make(kind, [Cause(code, words=code)], remedy=Cure(_CURES[scenario]))
    for scenario, kind, code in ((SPEED, "slowdown", "speed"), (SIZE, "memory-growth", "memory"))
}
"""All slowdowns share one id, and all growth another, so it is a waiver's ratios that say what it is for."""


def allowances(subject: Recipe, allowed: Sequence[Waiver]) -> Allowances:
    speed, size = (
        tuple(each for each in allowed if waivers.covering([each], scenario, _BLANKS[scenario]))
        for scenario in (SPEED, SIZE)
    )
    return Allowances(subject, speed, size)


def result_of(
    scenario: str, judged: Sequence[Judged], limits: Limits, doubts: Sequence[str], *, stopped: bool = False
) -> Result:
    """`doubts` are reasons, beyond the figures, why this is no pass."""
    own = [
        each for each in judged if each.figure.is_size == (scenario == SIZE) and each.verdict != "advisory"
    ]
    own.sort(key=lambda each: -each.cost)
    if any(each.verdict == "fail" for each in own):
        finding = _regression(scenario, own, limits)
        return Result(scenario=scenario, verdict="fail", reason=finding.summary, findings=(finding,))
    limit = f"the limit of {limits.slowdown if scenario == SPEED else limits.growth:g}%"
    limit += " or a waiver's" * any(each.waiver for each in own)
    reasons = list(doubts)
    if open_ := [each for each in own if each.verdict == "inconclusive"]:
        share = f"{len(open_)} of {count(len(own), 'figure')}"
        told = f"were left open, as {_STOPPED}" if stopped else f"could not be told from {limit}"
        reasons.append(f"{share} {told}; {_worst(open_, limits)}{_ruled_out(open_)}")
    if own and not reasons:
        reason = f"{count(len(own), 'figure')} within {limit}; {_worst(own, limits)}"
        if rough := [each for each in own if (each.ruled_out or 0) > each.limit]:
            reason += f"{_ruled_out(rough)} with several workers"
        result = Result(scenario=scenario, verdict="pass", reason=reason)
    elif stopped:
        result = Result(scenario=scenario, verdict="skipped", reason="; ".join(reasons) or _STOPPED)
    else:
        result = undecided(scenario, "; ".join(reasons) or "the budget ran out first; raise --budget", limits)
    return replace(result, waived=tuple(_let_pass(scenario, own)))


def stoppage(judged: Sequence[Judged]) -> list[str]:
    """The note for a run whose timing a failure ended."""
    is_open = any(each.verdict == "inconclusive" for each in judged)
    return [f"{_STOPPED}; the figures that it left open may be regressions too"] * is_open


def undecided(scenario: str, reason: str, limits: Limits) -> Result:
    """Without --strict it must neither pass nor turn the job red, and only a skip does neither."""
    verdict: Verdict = "inconclusive" if limits.strict else "skipped"
    return Result(scenario=scenario, verdict=verdict, reason=f"inconclusive: {reason}", code="undecided")


def caveats(results: Sequence[Result]) -> list[str]:
    """So that a green run cannot be read as saying more than it does."""
    skipped = [each for each in results if each.verdict == "skipped" and each.code == "undecided"]
    names = " and ".join("speed" if each.scenario == SPEED else "memory" for each in skipped)
    return [f"inconclusive on {names}; that fails the gate only with --strict"] * (
        bool(skipped) and not any(each.findings for each in results)
    )


def _worst(judged: Sequence[Judged], limits: Limits) -> str:
    worst = judged[0]
    excuse = ", but too little in itself to count" * (
        worst.verdict == "pass" and limits.of(worst.figure) < worst.cost <= worst.unwaived
    )
    return f"the worst is {_label(worst)} at {worst.cost:.2f}x{excuse}"


def _ruled_out(judged: Sequence[Judged]) -> str:
    if judged[0].figure.is_size:
        return ""
    if not all(each.ruled_out for each in judged):
        return "; there were too few turns to rule any slowdown out"
    return f"; more than {max(each.ruled_out or 0 for each in judged):.2f}x is ruled out"


def _label(judged: Judged) -> str:
    return judged.figure.label if judged.figure.is_size else f"'{judged.figure.label}'"


def _dearest(judged: Iterable[Judged]) -> list[Judged]:
    """One figure for each label. They come with the highest cost first."""
    first: dict[str, Judged] = {}
    for each in judged:
        first.setdefault(each.figure.label, each)
    return list(first.values())


def _regression(scenario: str, own: Sequence[Judged], limits: Limits) -> Finding:
    failed = _dearest(each for each in own if each.verdict == "fail")
    summary = (_slowdown if scenario == SPEED else _growth)(failed, limits)
    if limits.allowances.waivers(failed[0].figure):
        summary += f".\n{_unmet(failed)}"
    # Also those that are still open and near their limit, or the next run would stop at one of them.
    past = _dearest(e for e in own if e in failed or (e.verdict != "pass" and e.cost > _NEAR * e.limit))
    blank, option = _BLANKS[scenario], "--max-slowdown" if scenario == SPEED else "--max-memory-growth"
    cure = f"{blank.cure}\nif the cost is meant, raise {option} for this change, or add to pyproject.toml:\n"
    cure += limits.allowances.to_paste(blank.id, {each.figure.label: each.cost for each in past})
    return replace(blank, summary=summary, remedy=Cure(cure))


def _unmet(failed: Sequence[Judged]) -> str:
    told = [f"{_label(e)} " + (f"up to {e.limit:.2f}x" if e.waiver else "not at all") for e in failed]
    default = f".\nA waiver with no `up-to` holds up to {UNSTATED:g} times the limit"
    return f"The waiver covers {_few(told)}" + default * any(e.waiver and not e.waiver.up_to for e in failed)


def _let_pass(scenario: str, own: Sequence[Judged]) -> Iterator[Waived]:
    waived = _dearest(each for each in own if each.is_waived)
    for waiver in dict.fromkeys(each.waiver for each in waived if each.waiver):
        told = [f"{_label(e)} {e.cost:.2f}x of {e.limit:.2f}x" for e in waived if e.waiver == waiver]
        finding = replace(_BLANKS[scenario], summary=f"Past the limit, within the waiver: {_few(told)}")
        yield Waived(finding=finding, reason=waiver.reason, expires=waiver.expires, waiver=waiver.finding)


def _few(named: Sequence[str]) -> str:
    return "; ".join([*named[:_NAMED], *[f"{len(named) - _NAMED} more"] * (len(named) > _NAMED)])


def _slowdown(failed: Sequence[Judged], limits: Limits) -> str:
    worst, *others = failed
    limit = "its waiver" if worst.waiver else f"the limit of {limits.slowdown:g}%"
    also = f".\nAlso slower: {_few([f'{_label(each)} {each.cost:.2f}x' for each in others])}"
    return (
        f"{_label(worst)} takes {worst.cost:.2f}x the baseline's time; "
        f"{worst.past_limit} of {len(worst.ratios)} turns were past {limit}{also * bool(others)}"
    )


def _growth(failed: Sequence[Judged], limits: Limits) -> str:
    told = [
        f"{each.figure.name} grew from {median(each.theirs):,.1f} to {median(each.ours):,.1f} "
        f"{'MiB' if each.figure.name == MEMORY else 'KiB'} ({each.cost:.2f}x)"
        for each in failed
    ]
    return f"After {failed[0].figure.work.name}, {' and '.join(told)}; the limit is {limits.growth:g}%"


def broken(scenario: str, halted: Halted) -> Result:
    finding = findings.of_breakdown(halted.breakdown, None)
    finding = replace(finding, summary=f"While it was timed, the subject {halted}")
    if halted.breakdown.kind == "exception":
        finding = replace(
            finding,
            remedy=Cure("a call that works alone must work every time; if it takes threads:", Guard()),
        )
    return Result(scenario=scenario, verdict="fail", reason=finding.summary, findings=(finding,))


def past_breakdown(result: Result, allowed: Sequence[Waiver], limits: Limits) -> Result:
    """Sets a waived hang or crash aside. It ended the timing, so the speed has earned no pass."""
    covered = [
        Waived(finding=finding, reason=each.reason, expires=each.expires, waiver=each.finding)
        for finding in result.findings
        if finding.id not in (blank.id for blank in _BLANKS.values())
        for each in waivers.covering(allowed, result.scenario, finding)
    ]
    if not covered:
        return result
    if left := tuple(each for each in result.findings if each is not covered[0].finding):
        return replace(result, reason=left[0].summary, findings=left, waived=tuple(covered))
    limits = replace(limits, strict=limits.strict and result.scenario != BENCH)  # which judges nothing
    reason = "the waived fault ended the timing, so a regression could hide behind it"
    return replace(undecided(result.scenario, reason, limits), waived=tuple(covered))
