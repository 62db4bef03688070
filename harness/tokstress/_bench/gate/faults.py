"""Tells the candidate's new faults from those that the baseline has too, and notices lost coverage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from tokstress._core.errors import OutOfBudget
from tokstress._core.report import Finding, Result, Waived
from tokstress._run import migrations

_KNOWN = "the baseline has it too"
_UNTIL = "the baseline is cured"


def in_doubt(results: Iterable[Result]) -> list[str]:
    """The scenarios in which what the baseline does can change the verdict."""
    return [result.scenario for result in results if result.verdict in ("fail", "skipped")]


def reconciled(
    ours: Sequence[Result],
    theirs: Mapping[str, Result],
    shows: Callable[[Finding], bool] = lambda _: False,
) -> list[Result]:
    """Our results, with the faults that the baseline has too set aside.

    `theirs` has the baseline's results. `shows` replays one of our findings on the baseline.
    """
    results = [judged(result, theirs, shows) for result in ours]
    chosen = {result.scenario for result in ours}
    gone = [name for name, result in theirs.items() if name not in chosen and result.verdict == "pass"]
    reason = "it passed in the baseline and was not run now; run it, or store a baseline without it"
    return results + [Result(scenario=name, verdict="inconclusive", reason=reason) for name in gone]


def judged(result: Result, theirs: Mapping[str, Result], shows: Callable[[Finding], bool]) -> Result:
    """One of our results, with the faults that the baseline has too turned into waived ones."""
    before = theirs.get(result.scenario)
    if result.verdict == "skipped" and before and before.verdict == "pass":
        reason = f"it passed in the baseline and no longer runs: {result.reason}"
        return replace(result, verdict="inconclusive", reason=reason, code="")
    if not result.findings:
        return result
    known = [each for each in result.findings if _is_known(each, result, theirs, shows)]
    new = tuple(each for each in result.findings if each not in known)
    waived = (*result.waived, *(Waived(finding=each, reason=_KNOWN, expires=_UNTIL) for each in known))
    if new:
        return replace(result, reason=new[0].summary, findings=new, waived=waived)
    return replace(result, verdict="pass", reason="no new fault", findings=(), waived=waived)


def _faults(result: Result | None) -> list[Finding]:
    return [*result.findings, *(each.finding for each in result.waived)] if result else []


def _is_known(
    finding: Finding, ours: Result, theirs: Mapping[str, Result], shows: Callable[[Finding], bool]
) -> bool:
    # We compare within one scenario: a known cause that now spoils a call which was safe is a new fault.
    before = theirs.get(ours.scenario)
    if among(finding, _faults(before)):
        return True
    if ours.sampled or not finding.deterministic:
        # Stress meets one of several faults at random, and does not always find its cause.
        if among(finding, [each for result in theirs.values() for each in _faults(result)]):
            return True
        unexplained = [each for each in _faults(before) if not (each.deterministic and finding.deterministic)]
        if finding.expected is not None and any(each.expected is not None for each in unexplained):
            return True
    # The baseline may have it behind another fault, or have been lucky.
    return finding.expected is not None and shows(finding)


def among(finding: Finding, known: Sequence[Finding]) -> bool:
    """Whether the finding is one of the known ones, by its id or by its causes.

    The id is not enough: it changes when a function is renamed, or when a wrong result becomes an error.
    """
    ids = migrations.ids_of(finding)
    known = [e for e in known if e.id in ids or not (e.broad_id and finding.broad_id)]  # another error
    causes = {part for each in known for part in each.causes}
    return any(each.id in ids for each in known) or set(finding.causes) <= causes


def has_verdict(result: Result | None) -> bool:
    return result is not None and result.verdict not in ("inconclusive", "error")


def unconfirmed(result: Result, theirs: Mapping[str, Result]) -> Result:
    """Make a skipped scenario inconclusive, unless the live baseline has shown that it skips or fails too."""
    before = theirs.get(result.scenario)
    if result.verdict == "skipped" and (before is None or before.code == "out-of-budget"):
        reason = f"it was skipped, and before the baseline could try it, {OutOfBudget()}"
        return replace(result, verdict="inconclusive", reason=reason, code="out-of-budget")
    return result
