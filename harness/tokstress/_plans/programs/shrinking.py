"""This module shrinks failing programs to the fewest calls and turns that still fail."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from tokstress._core.calls import Call
from tokstress._core.programs import LOOP, Point, Program, Run, Stop, Turn
from tokstress._core.schedules import Pause
from tokstress._plans import shrink
from tokstress._plans.programs.trials import Trials, Tried

Programs = tuple[Program, ...]
_EFFORT = 4
_MANY = 4
"""A fault that needs more programs than this may just need one program to be repeated many times."""


def smallest(trials: Trials, seen: Tried, plainest_first: Sequence[Call]) -> Tried:
    """Return the smallest variant of the failing programs that was found to fail in the same way."""
    evidence = {seen.programs: seen}

    def shows(programs: Programs) -> bool:
        tried = trials.again(programs)
        evidence[programs] = tried
        return tried.kind == seen.kind and isinstance(tried.run, Run)

    def smaller(candidate: Programs) -> Iterator[Programs]:
        programs = evidence[candidate].programs  # These end with the program that went wrong.
        *earlier, last = programs
        if (
            len(programs) > _MANY and len(set(programs)) == 1
        ):  # Repetition exhausts something, such as a pool.
            for each in _smaller(last, len(last.everyone)):
                yield (each,) * len(programs) * 2
            return
        yield from _fewer_programs(programs)
        yield from ((*earlier, each) for each in _smaller(last, evidence[candidate].victim))
        for place, program in enumerate(earlier[-2:], max(0, len(earlier) - 2)):
            for each in _smaller(program, len(program.everyone)):
                yield (*programs[:place], each, *programs[place + 1 :])
        yield from _with_plainer_calls(programs, plainest_first)

    return evidence[shrink.smallest(seen.programs, smaller, shows, _EFFORT)]


def _fewer_programs(programs: Programs) -> Iterator[Programs]:
    *earlier, last = programs
    if not earlier:
        return
    yield (last,)
    yield (replace(last, before=(*earlier[-1].everyone, *last.before)),)
    if len(programs) > _MANY:
        yield (*earlier[-1:], last)
        simplest = sorted(dict.fromkeys(reversed(earlier)), key=lambda each: len(each.actors))
        yield from ((each,) * len(programs) for each in simplest[: 2 * _MANY])
    yield from ((*each, last) for each in shrink.without_runs(tuple(earlier)))
    yield (replace(last, before=(*(each for program in earlier for each in program.everyone), *last.before)),)


def _smaller(program: Program, victim: int) -> Iterator[Program]:
    """Yield simpler variants of the program. `victim` is the step at which the fault shows."""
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
        rest = _without_actor(program, number)
        yield rest
        yield replace(rest, after=(actor, *rest.after))
        yield replace(rest, before=(*rest.before, actor))
    yield from (replace(program, schedule=each) for each in shrink.without_runs(program.schedule))
    yield from (replace(program, schedule=each) for each in _plainer_stops(program))


def _plainer_stops(program: Program) -> Iterator[tuple[Turn, ...]]:
    """Yield the program's schedule with one stop removed, made earlier, or merged with the next."""
    turns = program.schedule
    for place, turn in enumerate(turns):
        stops: list[Stop | None] = [None]
        if turn.until and turn.until.visit > 1:
            stops.append(replace(turn.until, visit=1))
        if isinstance(turn.until, Pause) and program.actors[turn.actor].thread == LOOP:
            stops += [Point("await", visit) for visit in (1, 2, 3)]
        yield from ((*turns[:place], replace(turn, until=each), *turns[place + 1 :]) for each in stops)
    for place, (one, other) in enumerate(pairwise(turns)):  # two turns of one actor become one
        if one.actor == other.actor and isinstance(one.until, Point) and isinstance(other.until, Point):
            stop = replace(other.until, visit=one.until.visit + other.until.visit)
            yield (*turns[:place], replace(one, until=stop), *turns[place + 2 :])


def _in_order_of_arrival(program: Program) -> Program:
    """Return the program with its actors renumbered in the order of their first turns."""
    order = [*dict.fromkeys([*(each.actor for each in program.schedule), *range(len(program.actors))])]
    if order == sorted(order):
        return program
    turns = (*program.schedule, *map(Turn, sorted(order)))  # so that they end in the same order as before
    return replace(
        program,
        actors=tuple(program.actors[each] for each in order),
        schedule=tuple(replace(each, actor=order.index(each.actor)) for each in turns),
    )


def _without_actor(program: Program, gone: int) -> Program:
    turns = (each for each in program.schedule if each.actor != gone)
    return replace(
        program,
        actors=(*program.actors[:gone], *program.actors[gone + 1 :]),
        schedule=tuple(replace(each, actor=each.actor - 1) if each.actor > gone else each for each in turns),
    )


def _with_plainer_calls(programs: Programs, plainest_first: Sequence[Call]) -> Iterator[Programs]:
    """Yield the programs with one call replaced by a plainer call of the same function.

    Whatever is unusual about the calls that remain is then needed for the fault.
    """

    def swapped(program: Program, old: Call, new: Call) -> Program:
        before, actors, after = (
            tuple(replace(each, call=new) if each.call == old else each for each in part)
            for part in (program.before, program.actors, program.after)
        )
        return replace(program, before=before, actors=actors, after=after)

    for old in list(dict.fromkeys(call for each in programs for call in each.calls))[-4:]:
        plainest = [each for each in plainest_first if each.method == old.method][:2]
        if old in plainest:
            plainest = plainest[: plainest.index(old)]
        for new in plainest:
            yield tuple(swapped(each, old, new) for each in programs)
