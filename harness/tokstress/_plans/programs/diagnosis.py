"""This module turns a failing program into a finding, by shrinking it and finding the state to blame."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from tokstress._core.calls import Call, Outcome, is_change
from tokstress._core.causes import STATE, Cause, CauseType
from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Breakdown, Write
from tokstress._core.programs import LOOP, Actor, Program, Run
from tokstress._core.report import Finding
from tokstress._core.wording import LISTED, contrast, first_sentence, spell
from tokstress._plans import findings
from tokstress._plans.programs import cures, jobs, shrinking
from tokstress._plans.programs.scheduled import Scheduled
from tokstress._plans.programs.trials import Trials, Tried
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown

_QUEUE_COUNTER = "Queue.unfinished_tasks"
"""This counter changes whenever a queue is used, so it is never blamed for a fault."""
_BACKGROUND_ERROR = CauseType("background-error", "{name}")
_LEFT_WHEN_CUT_SHORT = CauseType("left-when-cut-short", "{name} left by a request that was cut short")
_SHARED_BY_REQUESTS = CauseType("shared-by-requests", "what requests that overlap share")
_IMPATIENT_PACE = jobs.Pace(compute=1.0, stuck_after=0.5)


def diagnose(trials: Trials, seen: Tried, plainest_first: Sequence[Call]) -> Finding | None:
    """Return the finding for the failing programs, or None if what looked like a hang was a long wait."""
    if isinstance(seen.run, Breakdown):  # Shrinking would cost a whole timeout or a crash for each try.
        last = trials.again(seen.programs[-1:])
        shown = last if last.kind == seen.kind else seen
        return findings.of_breakdown(seen.run, Scheduled(shown.programs))
    if seen.wrong:
        trials.references.require_repeatable(seen.wrong.call)
    best, writes, is_sure = seen, list[Write](), True
    was_patient = trials.is_patient
    with suppress(OutOfBudget, BrokeDown):
        best = shrinking.smallest(trials, seen, plainest_first)
        writes = trials.references.lab.run(jobs.watch, best.programs, trials.pace)
    if isinstance(best.run, Run) and best.run.is_stuck and not best.run.stray_errors:
        # The call may only be slow. That is ruled out if a background worker has died.
        trials.be_patient()
    with suppress(OutOfBudget):
        again = trials.again(best.programs)
        if best.kind == "hang" and not again.kind and trials.is_patient != was_patient:
            return None
        is_sure = bool(again.kind)
        if is_sure and isinstance(again.run, Run):
            best = again
    return replace(_finding(trials, best, writes), deterministic=is_sure)


def explain_hang(references: References, call: Call, hang: Finding) -> Finding:
    """If a call hangs even alone because a background task died, return a finding that says so."""
    program = Program((Actor(call, LOOP if references.profile.methods[call.method].is_coroutine else "A"),))
    hang = replace(hang, plan=Scheduled((program,)))
    with (
        suppress(OutOfBudget, BrokeDown),
        closing(references.lab.stream(jobs.play, [program], _IMPATIENT_PACE)) as runs,
    ):
        run = next(runs)[0]
        if run.is_stuck and hang.kind == "hang" and run.stray_errors:
            stray = run.stray_errors[0]
            return replace(
                findings.with_cause(hang, _background_error(stray)),
                summary=f"{hang.summary}.\n{_ended_with(stray)}",
                where=findings.lines(stray.place, run.stuck_at),
                remedy=cures.DEAD_WORKER,
            )
    return hang


def _suspects(writes: Sequence[Write], victim: str) -> list[Write]:
    """Return the writes that probably caused the fault, preferring those of calls other than the victim."""
    writes = [each for each in findings.notable(writes) if each.state != _QUEUE_COUNTER]
    others = [each for each in writes if each.by.partition(",")[0] != victim]
    return findings.most_relevant_writes(
        findings.lasting_changes(others) or findings.net_changes(others or writes)
    )


def _finding(trials: Trials, tried: Tried, writes: Sequence[Write]) -> Finding:
    program, run, victim = tried.programs[-1], tried.run, tried.victim
    assert isinstance(run, Run)
    name = program.name_of(victim)
    changes = _suspects(writes, name)
    states = sorted(each.state for each in changes)
    is_serial = not any(each.schedule for each in tried.programs)
    who = name if len(name) == 1 else name.capitalize()
    stray = next(iter(run.stray_errors), None)
    if tried.kind == "hang":
        call = program.calls[victim]
        alone = trials.references.outcome(call)
        summary = (
            f"{who}, {spell(call)}, was never answered; alone it {'raises' if alone.raised else 'returns'}"
        )
        fields = {"summary": summary, "where": findings.lines(stray.place if stray else None, run.stuck_at)}
    else:
        assert tried.wrong
        stops = (each.place for each in run.turns if each.how == "stopped")
        fields = findings.evidence(who, tried.wrong, [*stops, *(each.place for each in changes)])
        if any(map(is_change, program.calls)):
            how = contrast(tried.wrong.expected, tried.wrong.actual, "after only the changes it")[0]
            fields["summary"] = f"No order of the calls explains this.\n{who} {how}"
    for step, ending in enumerate(run.endings[: len(program.before)]):
        if ending.outcome and ending.outcome.raised and step != victim and len(program.before) <= LISTED:
            refused = (
                f"{program.name_of(step).capitalize()} was refused: {first_sentence(ending.outcome.text)}"
            )
            fields["summary"] = f"{fields['summary']}.\n{refused}"
    if stray:
        fields["summary"] = f"{fields['summary']}.\n{_ended_with(stray)}"
    blamed = changes if is_serial else [each for each in writes if each.state in states]
    return findings.make(
        tried.kind,
        _cause(tried, states, stray, is_serial),
        findings.writers(blamed),
        **fields,
        changes=tuple(changes),
        remedy=cures.cure_for(tried, changes, stray),
        plan=Scheduled(tried.programs, run.turns),
    )


def _ended_with(error: Outcome) -> str:
    where = f", at {error.place} in {error.place.function}" if error.place else ""
    return f"A background task or thread had ended with {first_sentence(error.text)}{where}"


def _background_error(stray: Outcome) -> Cause:
    error, function = stray.text.partition(":")[0], stray.place.function if stray.place else ""
    return _BACKGROUND_ERROR(f"{error}@{function}", shown_as=f"{error} in {function or 'the background'}")


def _cause(tried: Tried, states: Sequence[str], stray: Outcome | None, is_serial: bool) -> list[Cause]:
    if stray:
        return [_background_error(stray)]
    if is_serial:
        return [*map(findings.LEFT_OVER, states)] or [findings.UNSEEN_LEFT_OVER()]
    if cures.was_cut_short(tried):
        return [*map(_LEFT_WHEN_CUT_SHORT, states)] or [_LEFT_WHEN_CUT_SHORT()]
    return [*map(STATE, states)] or [_SHARED_BY_REQUESTS()]
