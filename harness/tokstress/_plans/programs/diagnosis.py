"""Shrinks a program that went wrong to the fewest calls and turns, and finds the state behind it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tokstress._core.calls import Call, Outcome
from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Breakdown, Write
from tokstress._core.programs import Program, Run
from tokstress._core.report import Finding
from tokstress._core.wording import LISTED, first_sentence, spell
from tokstress._plans import findings, shrink
from tokstress._plans.programs import cures, jobs
from tokstress._plans.programs.scheduled import Scheduled
from tokstress._plans.programs.trials import Trials, Tried
from tokstress._processes.child import BrokeDown

Programs = tuple[Program, ...]
_EFFORT = 4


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
        best = _smallest(trials, seen, plainest_first)
        writes = trials.references.lab.run(jobs.watch, best.programs, trials.pace)
    if isinstance(best.run, Run) and best.run.is_stuck and not best.run.stray_errors:
        trials.be_patient()  # with a worker that has died, there is nothing to wait for
    with suppress(OutOfBudget):
        again = trials.again(best.programs)
        if best.kind == "hang" and not again.kind and trials.is_patient != was_patient:
            return None
        is_sure, best = bool(again.kind), again if again.kind and isinstance(again.run, Run) else best
    return replace(_finding(trials, best, writes), deterministic=is_sure)


def _smallest(trials: Trials, seen: Tried, plainest_first: Sequence[Call]) -> Tried:
    evidence = {seen.programs: seen}

    def shows(programs: Programs) -> bool:
        tried = trials.again(programs)
        evidence[programs] = tried
        return tried.kind == seen.kind and tried.programs == programs and isinstance(tried.run, Run)

    def smaller(programs: Programs) -> Iterator[Programs]:
        *earlier, last = programs
        yield from _fewer_programs(programs)
        yield from ((*earlier, each) for each in _smaller(last, _victim(evidence[programs])))
        for place, program in enumerate(earlier[-2:], max(0, len(earlier) - 2)):
            for each in _smaller(program, len(program.everyone)):
                yield (*programs[:place], each, *programs[place + 1 :])
        yield from _plainer(programs, plainest_first)

    return evidence[shrink.smallest(seen.programs, smaller, shows, _EFFORT)]


def _victim(tried: Tried) -> int:
    """The step of the last program at which the fault shows."""
    assert isinstance(tried.run, Run)
    return tried.wrong.step if tried.wrong and not tried.run.is_stuck else len(tried.run.endings) - 1


def _fewer_programs(programs: Programs) -> Iterator[Programs]:
    *earlier, last = programs
    if not earlier:
        return
    yield (last,)
    yield (replace(last, before=(*earlier[-1].everyone, *last.before)),)
    yield from ((*each, last) for each in shrink.without_runs(tuple(earlier)))
    yield (replace(last, before=(*(each for program in earlier for each in program.everyone), *last.before)),)


def _smaller(program: Program, victim: int) -> Iterator[Program]:
    first, last = len(program.before), len(program.before) + len(program.actors)
    if victim < first:
        program = replace(program, before=program.before[: victim + 1], actors=(), schedule=(), after=())
        *earlier, wrong = program.before
        yield program
        yield replace(program, before=(*earlier[-1:], wrong))
        yield from (replace(program, before=(*each, wrong)) for each in shrink.without_runs(tuple(earlier)))
        return
    yield _in_order_of_arrival(program)
    yield replace(program, after=program.after[: max(0, victim - last + 1)])
    if program.actors:
        yield Program((), before=program.everyone, patience=program.patience)
    yield from (replace(program, before=each) for each in shrink.without_runs(program.before))
    yield from (replace(program, after=each) for each in shrink.without_runs(program.after))
    for number, actor in enumerate(program.actors):
        yield (rest := _without_actor(program, number))
        yield replace(rest, after=(actor, *rest.after))
        yield replace(rest, before=(*rest.before, actor))
    yield from (replace(program, schedule=each) for each in shrink.without_runs(program.schedule))
    for place, turn in enumerate(program.schedule):
        plainer = [replace(turn, until=None)]
        if turn.until and turn.until.visit > 1:
            plainer.append(replace(turn, until=replace(turn.until, visit=1)))
        for each in plainer:
            yield replace(program, schedule=(*program.schedule[:place], each, *program.schedule[place + 1 :]))


def _in_order_of_arrival(program: Program) -> Program:
    order = [*dict.fromkeys([*(each.actor for each in program.schedule), *range(len(program.actors))])]
    return replace(
        program,
        actors=tuple(program.actors[each] for each in order),
        schedule=tuple(replace(each, actor=order.index(each.actor)) for each in program.schedule),
    )


def _without_actor(program: Program, gone: int) -> Program:
    turns = (each for each in program.schedule if each.actor != gone)
    return replace(
        program,
        actors=(*program.actors[:gone], *program.actors[gone + 1 :]),
        schedule=tuple(replace(each, actor=each.actor - (each.actor > gone)) for each in turns),
    )


def _plainer(programs: Programs, plainest_first: Sequence[Call]) -> Iterator[Programs]:
    """With one call replaced by a plainer one of its function, so that what is left of it matters."""

    def swapped(program: Program, old: Call, new: Call) -> Program:
        before, actors, after = (
            tuple(replace(each, call=new) if each.call == old else each for each in part)
            for part in (program.before, program.actors, program.after)
        )
        return replace(program, before=before, actors=actors, after=after)

    for old in list(dict.fromkeys(call for each in programs for call in each.calls))[-4:]:
        plainest = [each for each in plainest_first if each.method == old.method][:2]
        for new in plainest[: plainest.index(old)] if old in plainest else plainest:
            yield tuple(swapped(each, old, new) for each in programs)


def _suspects(writes: Sequence[Write], victim: str) -> list[Write]:
    """What the other calls changed under the one that went wrong."""
    writes = findings.notable(writes)
    others = [each for each in writes if each.by.partition(",")[0] != victim]
    return findings.telling(findings.lasting(others) or findings.net_changes(others or writes))


def _finding(trials: Trials, tried: Tried, writes: Sequence[Write]) -> Finding:
    program, run, victim = tried.programs[-1], tried.run, _victim(tried)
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
    for step, ending in enumerate(run.endings[: len(program.before)]):
        if ending.outcome and ending.outcome.raised and step != victim and len(program.before) <= LISTED:
            refused = (
                f"{program.name_of(step).capitalize()} was refused: {first_sentence(ending.outcome.text)}"
            )
            fields["summary"] = f"{fields['summary']}.\n{refused}"
    if stray:
        fields["summary"] = f"{fields['summary']}.\n{_ended_with(stray)}"
    causes, functions = _cause(tried, states, stray, is_serial), findings.writers(changes)
    if not is_serial:
        functions = findings.writers(each for each in writes if each.state in states)
    return findings.make(
        tried.kind,
        causes,
        functions,
        **fields,
        changes=tuple(changes),
        cure=cures.cure_for(tried, changes, stray),
        plan=Scheduled(tried.programs, run.turns),
    )


def _ended_with(error: Outcome) -> str:
    where = f", at {error.place} in {error.place.function}" if error.place else ""
    return f"A background task or thread had ended with {first_sentence(error.text)}{where}"


def _cause(tried: Tried, states: Sequence[str], stray: Outcome | None, is_serial: bool) -> list[str]:
    if stray:
        return [
            f"{stray.text.partition(':')[0]} in {stray.place.function if stray.place else 'the background'}"
        ]
    if is_serial:
        return [*map(findings.left_over, states)] or [findings.UNSEEN]
    if cures.was_cut_short(tried):
        return [f"{each} left by a request that was cut short" for each in states or ["what was"]]
    return [*states] or ["what requests that overlap share"]
