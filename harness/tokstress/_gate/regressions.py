"""Turns the figures' verdicts into results, which every view shows as it shows a scenario's."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from tokstress._check import findings
from tokstress._data.report import Finding, Result, Verdict
from tokstress._data.wording import count
from tokstress._gate.figures import MEMORY
from tokstress._gate.judge import Judged, Limits
from tokstress._gate.rounds import Halted

SPEED, SIZE, BENCH = "gate.speed", "gate.memory", "bench.workloads"
OURS = (SPEED, SIZE, BENCH)
_NAMED = 3
_UNDECIDED = "inconclusive: "
_CURE = "{how}\nif the cost is meant, raise {limit} for this change"
_CURES = {
    SPEED: _CURE.format(
        how="profile that workload; a slowdown only with many workers points to a lock or a smaller pool.",
        limit="--max-slowdown",
    ),
    SIZE: _CURE.format(
        how="look for a new copy of the tokenizer, or a cache with no bound.", limit="--max-memory-growth"
    ),
}


def result_of(scenario: str, judged: Sequence[Judged], limits: Limits, doubts: Sequence[str]) -> Result:
    """`doubts` are reasons, beyond the figures, why this is no pass."""
    own = [
        each for each in judged if each.figure.is_size == (scenario == SIZE) and each.verdict != "advisory"
    ]
    if failed := sorted((each for each in own if each.verdict == "fail"), key=lambda each: -each.cost):
        finding = _slowdown(failed, limits) if scenario == SPEED else _growth(failed, limits)
        return Result(scenario=scenario, verdict="fail", reason=finding.summary, findings=(finding,))
    percent = limits.slowdown if scenario == SPEED else limits.growth
    reasons = list(doubts)
    if open_ := [each for each in own if each.verdict == "inconclusive"]:
        share = f"{len(open_)} of {count(len(own), 'figure')}"
        reasons.append(f"{share} could not be told from the limit of {percent:g}%; {_worst(open_, limits)}")
    if reasons or not own:
        return undecided(scenario, "; ".join(reasons) or "the budget ran out first; raise --budget", limits)
    reason = f"{count(len(own), 'figure')} within the limit of {percent:g}%; {_worst(own, limits)}"
    return Result(scenario=scenario, verdict="pass", reason=reason)


def undecided(scenario: str, reason: str, limits: Limits) -> Result:
    """Without --strict it must neither pass nor turn the job red, and only a skip does neither."""
    verdict: Verdict = "inconclusive" if limits.strict else "skipped"
    return Result(scenario=scenario, verdict=verdict, reason=_UNDECIDED + reason)


def caveats(results: Sequence[Result]) -> list[str]:
    """So that a green run cannot be read as saying more than it does."""
    skipped = [each for each in results if each.verdict == "skipped" and each.reason.startswith(_UNDECIDED)]
    names = " and ".join(each.scenario.removeprefix("gate.") for each in skipped)
    return [f"inconclusive on {names}; that fails the gate only with --strict"] * (
        bool(skipped) and not any(each.findings for each in results)
    )


def _worst(judged: Sequence[Judged], limits: Limits) -> str:
    worst = max(judged, key=lambda each: each.cost)
    excuse = ", but too little in itself to count" * (
        worst.verdict == "pass" and limits.of(worst.figure) < worst.cost <= worst.limit
    )
    return f"the worst is {_label(worst)} at {worst.cost:.2f}x{excuse}"


def _label(judged: Judged) -> str:
    return judged.figure.name if judged.figure.is_size else f"'{judged.figure.work}'"


def _slowdown(failed: Sequence[Judged], limits: Limits) -> Finding:
    worst = failed[0]
    summary = (
        f"{_label(worst)} takes {worst.cost:.2f}x the baseline's time; "
        f"{worst.beyond} of {len(worst.ratios)} turns were past the limit of {limits.slowdown:g}%"
    )
    others: dict[str, float] = {}
    for each in failed:
        if each.figure.work != worst.figure.work:
            others.setdefault(_label(each), each.cost)
    if others:
        named = [f"{label} {cost:.2f}x" for label, cost in others.items()]
        more = [f"{len(named) - _NAMED} more"] * (len(named) > _NAMED)
        summary += f".\nAlso slower: {'; '.join([*named[:_NAMED], *more])}"
    return findings.make("slowdown", ["speed"], [], summary=summary, where=(), cure=_CURES[SPEED], plan=None)


def _growth(failed: Sequence[Judged], limits: Limits) -> Finding:
    told = [
        f"{each.figure.name} grew from {median(each.theirs):,.1f} to {median(each.ours):,.1f} "
        f"{'MiB' if each.figure.name == MEMORY else 'KiB'} ({each.cost:.2f}x)"
        for each in failed
    ]
    summary = f"After {failed[0].figure.work.name}, {' and '.join(told)}; the limit is {limits.growth:g}%"
    return findings.make(
        "memory-growth", ["memory"], [], summary=summary, where=(), cure=_CURES[SIZE], plan=None
    )


def broken(scenario: str, halted: Halted) -> Result:
    finding = findings.of_breakdown(halted.breakdown, None)
    finding = replace(finding, summary=f"While it was timed, the subject {halted}")
    if halted.breakdown.kind == "exception":
        finding = replace(
            finding,
            cure=f"a call that works alone must work every time; if it takes threads:\n{findings.POOL}",
        )
    return Result(scenario=scenario, verdict="fail", reason=finding.summary, findings=(finding,))
