"""A report as text for a terminal or a log."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from tokstress._data.report import FOR_LOGITS, FOR_TOKENIZERS, Finding, Report, Result, combined
from tokstress._data.wording import Names, count
from tokstress._views import crossings
from tokstress._views.standing import rate, replay_command, uncovered
from tokstress._views.story import evidence, story

_LABELS = {"pass": "PASS", "fail": "FAIL", "skipped": "SKIP", "inconclusive": "UNSURE", "error": "ERROR"}
_LISTED = 6
_WORK = ("call", "overlap", "schedule")


def render(report: Report) -> str:
    """The whole report as text: each scenario, each cause once, and the verdict."""
    return around(report, "")


def around(report: Report, figures: str) -> str:
    """The same, with a table of figures before the verdict."""
    steps = [step(report, result) for result in report.results if applies(result)] + ["", figures] * bool(
        figures
    )
    return "\n".join([heading(replace(report, notes=())), *steps, ending(report, report.notes)])


def applies(result: Result) -> bool:
    """Scenarios for the other kind of subject are many, and share one line at the end."""
    return result.verdict != "skipped" or result.reason not in (FOR_LOGITS, FOR_TOKENIZERS)


def printable(text: str) -> str:
    """Text from a subject stays text: it cannot move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def heading(report: Report) -> str:
    versions = [f"{n} {v}" for n in ("transformers", "tokenizers") if (v := report.environment.get(n))]
    shard = [f"shard {report.shard.index}/{report.shard.count}"] if report.shard else []
    lines = [f"Checking {report.subject} ({', '.join([*shard, f'seed {report.seed}', *versions])})"]
    lines += [f"Baseline: {baseline}"] if (baseline := report.environment.get("baseline")) else []
    return printable("\n".join([*lines, *(f"Note: {note}" for note in report.notes), ""]))


def step(report: Report, result: Result) -> str:
    """One scenario: a line, or the findings whose causes it was the first to meet."""
    first = [each for each in result.findings if any(each is told for told in report.findings)]
    waived = [
        printable(f"     waived until {e.expires}: {e.finding.id} {e.finding.cause} ({e.reason})")
        for e in result.waived
    ]
    if first:
        return "\n".join([*(block(report, result.scenario, each) + "\n" for each in first), *waived])
    reason = result.reason
    if result.findings:
        told = {each.cause: each.id for each in report.findings}
        sure = all(each.deterministic for each in result.findings)
        reason = "same cause as " if sure else "probably the same cause as "
        reason += ", ".join(told[each.cause] for each in result.findings) + rate(result)
    elif result.verdict == "pass" and result.skipped:
        reason += f"; {len(result.skipped)} skipped"
    line = printable(f"{_LABELS[result.verdict]} {result.scenario:<22} {reason}")
    return "\n".join(
        [line, *waived, *(block(report, result.scenario, e, "ADVISORY") + "\n" for e in result.advisories)]
    )


def ending(report: Report, notes: Sequence[str] = ()) -> str:
    lines = [""]
    if unmet := [result for result in report.results if not applies(result)]:
        why = unmet[0].reason.replace("this scenario is", "they are")
        lines.insert(0, f"SKIP {count(len(unmet), 'scenario'):<22} {why}")
    if rows := crossings.rows(report):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]
    if not report.shard and (names := report.unexercised):
        more = f" and {len(names) - _LISTED} more, which the report lists" * (len(names) > _LISTED)
        lines += [*textwrap.wrap(f"Public methods never called: {', '.join(names[:_LISTED])}{more}", 110), ""]
    ran = [result for result in report.results if result.verdict != "skipped"]
    if skipped := _grouped(dict.fromkeys(reason for result in ran for reason in result.skipped)):
        lines += ["Calls skipped:", *(f"  {each}" for each in skipped), ""]
    for finding in report.findings:
        met = [r for r in report.results if any(each.cause == finding.cause for each in r.findings)]
        lines.append(f"{finding.id}  {finding.kind}: {finding.cause}, in {met[0].scenario}{rate(met[0])}")
        if others := ", ".join(result.scenario + rate(result) for result in met[1:]):
            lines += textwrap.wrap(
                f"Also shows in: {others}", 110, initial_indent=" " * 10, subsequent_indent=" " * 12,
                break_on_hyphens=False,
            )  # fmt: skip
    verdicts = [result.verdict for result in report.results]
    tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in _LABELS if verdict in verdicts)
    totals = {noun: sum(getattr(r, f"{noun}s") for r in report.results) for noun in _WORK}
    work = ", ".join(count(total, noun) for noun, total in totals.items())
    word = {"pass": "PASSED", "fail": f"FAILED, {count(len(report.findings), 'cause')}"}.get(report.verdict)
    word = (
        (word or "NO PASS EARNED")
        + " in this shard" * bool(report.shard)
        + ("" if report.complete else " (incomplete)")
    )
    lines += [""] * bool(report.findings)
    lines += [*(f"Note: {note}" for note in notes), ""] * bool(notes)
    if waived := {each.waiver or each.finding.id for result in report.results for each in result.waived}:
        tally += f"; {count(len(waived), 'fault')} waived"
    tally += uncovered(report)
    lines.append(f"{word}: {tally or 'nothing ran'}; {work}; {report.seconds:.1f} s")
    return printable("\n".join(lines))


def overview(reports: Sequence[Report]) -> str:
    """Several subjects or runs, a line for each, and the verdict on them all."""
    width = max(len(str(report.subject)) for report in reports)
    lines = []
    for report in reports:
        when = (str(report.environment.get(name) or "") for name in ("started", "commit"))
        details = [next(when), next(when)[:8], " ".join(finding.id for finding in report.findings)]
        details += ["incomplete"] * (not report.complete)
        idle = report.shard and report.complete and all(r.verdict == "skipped" for r in report.results)
        label = _LABELS["skipped" if idle else report.verdict]
        details += ["nothing to check in this shard"] * bool(idle)
        line = f"{label:<6} {report.subject!s:<{width}}  {'  '.join(filter(None, details))}"
        lines.append(line.rstrip())
    word = {"pass": "PASSED", "fail": "FAILED"}.get(combined(reports), "NO PASS EARNED")
    passed = sum(report.passed for report in reports)
    tally = " in this shard" if reports[0].shard else f": {passed} of {len(reports)} passed"
    return printable("\n".join([*lines, "", word + tally]))


def _grouped(reasons: dict[str, None]) -> list[str]:
    """Calls that are skipped for one reason share a line."""
    groups: dict[str, list[str]] = {}
    for reason in reasons:
        error = reason.rpartition(" even alone: ")[2]
        groups.setdefault(re.sub(r"'\w+'$", "", error), []).append(reason)
    return [same[0] + (f" (and {len(same) - 1} more)" if same[1:] else "") for same in groups.values()]


def block(report: Report, scenario: str, finding: Finding, label: str = "FAIL") -> str:
    names = Names()
    lines = [*story(finding, names), "", *evidence(finding)]
    if legend := names.legend():
        lines += ["", *legend]
    cure = textwrap.indent(finding.cure, " " * 8).lstrip()
    lines += ["", *f"Cure:   {cure}".splitlines()]
    if command := replay_command(report, finding):
        lines.append(f"Replay: {command}")
    body = textwrap.indent("\n".join(lines).lstrip("\n"), "  ")
    return printable(f"{label} {scenario}   {finding.kind}   {report.subject}\n\n{body}")
