"""A report as text for a terminal or a log."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from tokstress._data.calls import Outcome
from tokstress._data.plans import Audit, Crowd, Interleaving, Mirror, Schedule, Serial, Stall, Stress
from tokstress._data.report import Finding, Report, Result
from tokstress._data.wording import Names, brief, contrast, count, first_difference

_LABELS = {"pass": "PASS", "fail": "FAIL", "skipped": "SKIP", "inconclusive": "UNSURE", "error": "ERROR"}
_WORK = ("call", "overlap", "schedule")
_COLUMN = 56
_LISTED_CALLS = 6
_STACK_FRAMES = 8


def render(report: Report) -> str:
    """The whole report as text: each scenario, each cause once, and the verdict."""
    return "\n".join([heading(report), *(step(report, result) for result in report.results), ending(report)])


def printable(text: str) -> str:
    """Text from a subject stays text: it cannot move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def heading(report: Report) -> str:
    versions = [f"{n} {v}" for n in ("transformers", "tokenizers") if (v := report.environment.get(n))]
    lines = [f"Checking {report.subject} ({', '.join([f'seed {report.seed}', *versions])})"]
    return printable("\n".join([*lines, *(f"Note: {note}" for note in report.notes), ""]))


def step(report: Report, result: Result) -> str:
    """One scenario: a line, or the findings whose causes it was the first to meet."""
    first = [each for each in result.findings if any(each is told for told in report.findings)]
    if first:
        return "\n".join(block(report, result.scenario, each) + "\n" for each in first)
    reason = result.reason
    if result.findings:
        told = {each.cause: each.id for each in report.findings}
        sure = all(each.deterministic for each in result.findings)
        reason = "same cause as " if sure else "probably the same cause as "
        reason += ", ".join(told[each.cause] for each in result.findings) + _rate(result)
    elif result.verdict == "pass" and result.skipped:
        reason += f"; {len(result.skipped)} skipped"
    line = printable(f"{_LABELS[result.verdict]} {result.scenario:<22} {reason}")
    return "\n".join(
        [line, *(block(report, result.scenario, e, "ADVISORY") + "\n" for e in result.advisories)]
    )


def _rate(result: Result) -> str:
    measured = result.wrong and result.scenario.startswith("stress.")
    return f" ({result.wrong:,} of {count(result.calls, 'call')})" if measured else ""


def ending(report: Report) -> str:
    lines = [""]
    ran = [result for result in report.results if result.verdict != "skipped"]
    if skipped := _grouped(dict.fromkeys(reason for result in ran for reason in result.skipped)):
        lines += ["Calls skipped:", *(f"  {each}" for each in skipped), ""]
    for finding in report.findings:
        met = [r for r in report.results if any(each.cause == finding.cause for each in r.findings)]
        lines.append(f"{finding.id}  {finding.kind}: {finding.cause}, in {met[0].scenario}{_rate(met[0])}")
        if others := ", ".join(result.scenario + _rate(result) for result in met[1:]):
            lines += textwrap.wrap(
                f"Also shows in: {others}", 110, initial_indent=" " * 10, subsequent_indent=" " * 12,
                break_on_hyphens=False,
            )  # fmt: skip
    verdicts = [result.verdict for result in report.results]
    tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in _LABELS if verdict in verdicts)
    totals = {noun: sum(getattr(r, f"{noun}s") for r in report.results) for noun in _WORK}
    work = ", ".join(count(total, noun) for noun, total in totals.items())
    word = {"pass": "PASSED", "fail": f"FAILED, {count(len(report.findings), 'cause')}"}.get(report.verdict)
    word = (word or "NO PASS EARNED") + ("" if report.complete else " (stopped early)")
    lines += [""] * bool(report.findings)
    lines.append(f"{word}: {tally or 'nothing ran'}; {work}; {report.seconds:.1f} s")
    return printable("\n".join(lines))


def _grouped(reasons: dict[str, None]) -> list[str]:
    """Calls that are skipped for one reason share a line."""
    groups: dict[str, list[str]] = {}
    for reason in reasons:
        error = reason.rpartition(" even alone: ")[2]
        groups.setdefault(re.sub(r"'\w+'$", "", error), []).append(reason)
    return [same[0] + (f" (and {len(same) - 1} more)" if same[1:] else "") for same in groups.values()]


def block(report: Report, scenario: str, finding: Finding, label: str = "FAIL") -> str:
    names = Names()
    lines = [*_story(finding, names), "", *_evidence(finding)]
    if legend := names.legend():
        lines += ["", *legend]
    cure = textwrap.indent(finding.cure, " " * 8).lstrip()
    lines += ["", *f"Cure:   {cure}".splitlines()]
    if report.path:
        trust = ["--trust-remote-code"] * report.subject.trust_remote_code
        lines.append("Replay: " + shlex.join(["tokstress", "replay", report.path, finding.id, *trust]))
    body = textwrap.indent("\n".join(lines), "  ")
    return printable(f"{label} {scenario}   {finding.kind}   {report.subject}\n\n{body}")


def _story(finding: Finding, names: Names) -> Iterator[str]:
    plan = finding.plan
    if isinstance(plan, Interleaving):
        for schedule in plan.schedules:
            yield from _timeline(schedule, finding.blocked, names)
        return
    if isinstance(plan, Audit):
        yield from _audit(plan, names)
        return
    if isinstance(plan, Stress):
        yield f"{count(plan.workers, 'worker')} ({plan.driver}), all at once, each making calls such as:"
    calls = list(enumerate(plan.calls, 1))
    if len(calls) > _LISTED_CALLS and isinstance(plan, Serial):
        yield f"... {count(len(calls) - _LISTED_CALLS, 'earlier call')}"
    for number, call in calls[-_LISTED_CALLS:]:
        yield f"{f'call {number}:' if isinstance(plan, Serial) else ' '} {names.spell(call)}"


def _audit(plan: Audit, names: Names) -> Iterator[str]:
    if isinstance(plan, Mirror):
        if len(plan.steps) > _LISTED_CALLS:
            yield f"... {count(len(plan.steps) - _LISTED_CALLS, 'earlier step')}"
        for each in plan.steps[-_LISTED_CALLS:]:
            crowd = "   (while other calls are under way)" * each.crowded
            yield f"thread {each.thread + 1}: {names.spell(each.call)}{crowd}"
    elif isinstance(plan, Crowd):
        yield f"new threads, {'all at once' if plan.together else 'one by one'}: {names.spell(plan.call)}"
    elif isinstance(plan, Stall):
        yield f"await {names.spell(plan.call)}"
        yield "  held inside the tokenizer"
    else:
        yield f"task A: await {names.spell(plan.a)}"
        yield "  cancelled while its work is under way"
        yield f"task B: await {names.spell(plan.b)}"


def _timeline(schedule: Schedule, blocked: bool, names: Names) -> Iterator[str]:
    left = [names.spell(call) for call in (*schedule.before, schedule.a)]
    column = min(max(24, *(len(each) + 4 for each in left)), _COLUMN)
    yield "thread A".ljust(column) + "thread B"
    yield from left
    if schedule.pause:
        yield f"  paused at {schedule.pause.place}"
    yield " " * column + names.spell(schedule.b)
    if blocked:
        yield " " * column + "  waits for A"
    if schedule.pause:
        yield "  resumed"
    yield from (names.spell(call) for call in schedule.after)


def _evidence(finding: Finding) -> Iterator[str]:
    yield finding.summary.rstrip(".") + "."
    expected, actual = _outcome(finding.expected), _outcome(finding.actual)
    if expected and actual:
        _, want, got = contrast(expected, actual)
        # Long values are shown from just before the place where they part.
        alike = type(want) is type(got) and isinstance(want, list)
        start = max(0, first_difference(want, got) - 4) if alike and min(len(want), len(got)) > 8 else 0
        for label, value in (("expected:", want), ("actual:", got)):
            shown = brief(value[start:]).replace("[", "[..., ", 1) if start else brief(value)
            yield f"  {label:<10}{shown}"
    for change in finding.changes:
        who = change.by[:1].upper() + change.by[1:]
        yield f"{who} changed {change.state}: {change.before} -> {change.after}"
        if change.place:
            yield f"  at {change.place} in {change.place.function}"
    if finding.where and not finding.changes and not finding.stacks:
        yield f"At {', '.join(finding.where)}"
    for number, stack in enumerate(finding.stacks, 1):
        yield f"Stack {number}, innermost first:"
        yield from (f"  {frame}" for frame in stack[:_STACK_FRAMES])
    if finding.output:
        yield "Its last output:"
        yield from (f"  | {line}" for line in finding.output.splitlines()[-5:])
    if not finding.deterministic:
        yield "This depends on timing, so a replay tries it several times."


def _outcome(stored: Any) -> Outcome | None:
    if not isinstance(stored, dict) or "abridged" in stored:
        return None
    if "raised" in stored:
        return Outcome(str(stored["raised"]), raised=True)
    return Outcome(json.dumps(stored.get("returned")))
