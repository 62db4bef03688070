"""Makes a finding of a program that went wrong: its smallest form, and the state behind it."""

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

_A_QUEUES_COUNT = "Queue.unfinished_tasks"
_BACKGROUND_ERROR = CauseType("background-error", "{name}")
_LEFT_WHEN_CUT_SHORT = CauseType("left-when-cut-short", "{name} left by a request that was cut short")
_SHARED_BY_REQUESTS = CauseType("shared-by-requests", "what requests that overlap share")
_BRIEFLY = jobs.Pace(compute=1.0, stuck_after=0.5)


def diagnose(trials: Trials, seen: Tried, plainest_first: Sequence[Call]) -> Finding | None:
    """None if what looked like a hang was only a long wait."""
    if isinstance(seen.run, Breakdown):  # each try would cost a whole timeout, or a crash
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
        trials.be_patient()  # with a worker that has died, there is nothing to wait for
    with suppress(OutOfBudget):
        again = trials.again(best.programs)
        if best.kind == "hang" and not again.kind and trials.is_patient != was_patient:
            return None
        is_sure, best = bool(again.kind), again if again.kind and isinstance(again.run, Run) else best
    return replace(_finding(trials, best, writes), deterministic=is_sure)


def with_its_cause(references: References, call: Call, hang: Finding) -> Finding:
    """For a call that hangs even alone: the background task that should have answered it may have died."""
    program = Program((Actor(call, LOOP if references.profile.methods[call.method].is_coroutine else "A"),))
    hang = replace(hang, plan=Scheduled((program,)))
    with (
        suppress(OutOfBudget, BrokeDown),
        closing(references.lab.stream(jobs.play, [program], _BRIEFLY)) as runs,
    ):
        run = next(runs)[0]
        for stray in run.stray_errors[:1] if run.is_stuck and hang.kind == "hang" else ():
            summary, where = (
                f"{hang.summary}.\n{_ended_with(stray)}",
                findings.lines(stray.place, run.stuck_at),
            )
            return replace(
                findings.with_cause(hang, _background_error(stray)),
                summary=summary,
                where=where,
                remedy=cures.DEAD_WORKER,
            )
    return hang


def _suspects(writes: Sequence[Write], victim: str) -> list[Write]:
    """What the other calls changed under the one that went wrong."""
    writes = [each for each in findings.notable(writes) if each.state != _A_QUEUES_COUNT]
    others = [each for each in writes if each.by.partition(",")[0] != victim]
    return findings.most_relevant_writes(findings.lasting(others) or findings.net_changes(others or writes))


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
        alone = trials.references.outcome(call := program.calls[victim])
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
