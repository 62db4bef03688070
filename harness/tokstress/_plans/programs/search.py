"""This module chooses the programs to try, the likeliest to fail first. It runs nothing itself.

The directed search stops one call at each of its possible stops in turn. The seeded random search switches
several times among two or three calls.
"""

import random
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from tokstress._core.calls import Call, Outcome
from tokstress._core.programs import LOOP, Actor, Point, Program, Run, Stop, Turn
from tokstress._core.schedules import Pause
from tokstress._plans.programs.jobs import Survey

STREAMS = "streams"
"""The name of the one thread that all generators share."""
_MOST_POINTS = 12
"""A call is stopped at no more than this many points of one kind: its earliest, and its last two."""
_MOST_SWITCHES = 4
_LOCKSTEP = 24
"""The number of items that two streams each yield in strict alternation."""
_A, _B = 0, 1


@dataclass(frozen=True)
class Candidate:
    """A candidate is a call that a program may use, with what we have learnt by making the call alone."""

    call: Call
    thread: str
    """The call's thread: `LOOP`, `STREAMS`, or "" if the call gets a thread of its own."""
    outcome: Outcome
    asleep: float
    writes: bool
    """Whether the call was seen to write state."""
    survey: Survey | None = None

    def actor(self, name: str) -> Actor:
        return Actor(self.call, self.thread or name)

    def points(self, *kinds: str) -> list[Point]:
        """Return the points of these kinds at which this call can be stopped."""
        assert self.survey
        found = [Point("await", 0)] if self.thread == LOOP and "await" in kinds else []
        for point in (Point("await"), Point("yield"), Point("job")):
            if point.kind not in kinds:
                continue
            visits = range(1, self.survey.points.get(point.kind, 0) + 1)
            chosen = dict.fromkeys([*visits[: _MOST_POINTS - 2], *visits[-2:]])
            found += [replace(point, visit=visit) for visit in chosen]
        return found

    def stops(self, beside: "Candidate") -> list[Stop]:
        """Return the stops of this call at which the call `beside` is able to run.

        A line on a thread that both calls share is left out, since pausing there would block the other call
        too.
        """
        assert self.survey and beside.survey  # noqa: PT018
        is_shared = self.thread and self.thread == beside.thread and not beside.survey.handed_over
        lines = [each for each in self.survey.lines if not is_shared or each.place in self.survey.handed_over]
        kinds = ("await", "yield", "job") if self.thread == LOOP else ("yield", "job")
        return [*self.points(*kinds), *lines]

    def is_likely(self, stop: Stop) -> bool:
        """Return whether a fault is likely to show at this stop: a point, or a line next to a write."""
        return isinstance(stop, Point) or bool(self.survey and stop in self.survey.near_writes)


def _program(
    candidates: Sequence[Candidate], turns: Iterable[Turn], probes: Sequence[Candidate] = ()
) -> Program:
    """Return a program in which the calls take these turns, and are then made once more in order.

    Overlapping calls may all answer rightly, and still leave wrong state behind. If `probes` are given, they
    are made afterwards instead.
    """
    return Program(
        tuple(each.actor(name) for each, name in zip(candidates, "ABC", strict=False)),
        tuple(turns),
        after=tuple(dict.fromkeys(each.actor("A") for each in probes or candidates)),
        patience=round(2 * max(each.asleep for each in candidates), 3),
    )


def _novel_first(found: Iterable[tuple[Hashable, bool, Program]]) -> list[Program]:
    """Order the programs so that each kind is tried early, and likely programs come before unlikely ones.

    Each item of `found` has the program's kind, whether a fault is likely, and the program.
    """
    seen, ranked = Counter[Hashable](), []
    for kind, is_likely, program in found:
        ranked.append((seen[kind] if is_likely else 2 * seen[kind] + 1, not is_likely, program))
        seen[kind] += 1
    return list(dict.fromkeys(each[2] for each in sorted(ranked, key=lambda each: each[:2])))


def _pairs(ones: Sequence[Candidate], others: Sequence[Candidate]) -> list[tuple[Candidate, Candidate]]:
    """Return all pairs of calls, ordered so that every two functions meet early.

    For two given functions, a pair with different answers comes first, then a call paired with itself, then
    the rest.
    """
    pairs = sorted(product(ones, others), key=lambda p: (p[0].outcome == p[1].outcome, not p[1].writes))
    seen, ranked = Counter[tuple[str, str]](), []
    for a, b in pairs:
        rank = seen[a.call.method, b.call.method]
        ranked.append((0.5 if a is b and rank else rank, (a, b)))
        seen[a.call.method, b.call.method] += 1
    return [pair for _, pair in sorted(ranked, key=lambda each: each[0])]


def _where(stop: Stop) -> Hashable:
    return stop.place if isinstance(stop, Pause) else stop


def repeated(requests: Sequence[Candidate], changes: Sequence[Candidate], seed: int) -> list[Program]:
    """Return programs in which requests follow one another with no overlap.

    Each request comes first on a fresh subject, and then directly before each of the others. Each change is
    made between two rounds of the same requests.
    """
    rng, programs = random.Random(seed), []
    for first in sorted(requests, key=lambda each: not each.outcome.raised):
        others = rng.sample(requests, len(requests))
        calls = [each.actor("A") for other in others for each in (first, other)]
        programs.append(Program((), before=tuple(calls), patience=round(2 * first.asleep, 3)))
    everyone = tuple(each.actor("A") for each in requests if not each.outcome.raised)[:_MOST_POINTS]
    changed = [Program((), before=(*everyone, each.actor("A"), *everyone)) for each in changes]
    return [*changed, *programs]


def one_switch(
    ones: Sequence[Candidate], others: Sequence[Candidate], probes: Sequence[Candidate] = ()
) -> list[Program]:
    """Return programs in which A stops once, B runs to its end, and A resumes.

    There are also programs in which two streams alternate, and in which a call races with its own threads.
    """

    def found() -> Iterator[tuple[Hashable, bool, Program]]:
        for a, b in _pairs(ones, others):
            methods = a.call.method, b.call.method
            if a.points("yield") and b.points("yield"):
                steps = (Turn(_A, Point("yield")), Turn(_B, Point("yield"))) * _LOCKSTEP
                yield (methods, "in turns"), True, _program((a, b), steps, probes)
            for stop in a.stops(b):
                turns = Turn(_A, stop), Turn(_B)
                yield (methods, _where(stop)), a.is_likely(stop), _program((a, b), turns, probes)
                # While A's line holds the loop, only work that B has already handed to a thread can run.
                if a.thread == b.thread == LOOP and isinstance(stop, Pause) and b.points("job"):
                    program = _program((a, b), (Turn(_B, Point("job")), *turns), probes)
                    yield (methods, stop.place, "job"), a.is_likely(stop), program
        for a in ones:  # A request may race with the threads that it starts itself.
            if probes or not a.survey or not a.survey.handed_over:
                continue
            for stop in (each for each in a.survey.lines if each in a.survey.near_writes):
                turns = Turn(_A, stop), Turn(_A, action="delay")
                yield (a.call.method, stop.place), False, _program((a,), turns)

    return _novel_first(found())


def random_switches(
    candidates: Sequence[Candidate], seed: int, number: int, *, cancels: bool = False
) -> list[Program]:
    """Return up to `number` programs in which two or three calls take a few random turns.

    Stops at which a fault is likely are chosen more often. With `cancels`, one of the calls is cancelled.
    """
    if not candidates:
        return []
    rng, programs = random.Random(seed), []
    for _ in range(number):
        chosen = rng.choices(candidates, k=rng.choice((2, 2, 3)))
        if rng.random() < 0.25:  # real requests are often the same
            chosen[1] = chosen[0]
        order = [*range(len(chosen)), *rng.choices(range(len(chosen)), k=rng.randint(0, _MOST_SWITCHES - 1))]
        turns = []
        for place, actor in enumerate(order):
            stops = chosen[actor].stops(chosen[actor - 1])
            likely = [each for each in stops if chosen[actor].is_likely(each)]
            stops = likely if likely and rng.random() < 0.5 else stops
            stop = rng.choice(stops) if stops and rng.random() < 0.85 else None
            if stop and place >= len(chosen):  # visits are counted from the start of a turn
                stop = replace(stop, visit=rng.randint(1, 2) if isinstance(stop, Point) else 1)
            turns.append(Turn(actor, stop))
        if cancels:
            actor = rng.randrange(len(chosen))
            turns.insert(rng.randint(actor + 1, len(turns)), Turn(actor, action="cancel"))
        programs.append(_program(chosen, turns))
    return list(dict.fromkeys(programs))


def cut_short(candidates: Sequence[Candidate], *, interrupts: bool) -> list[Program]:
    """Return programs that cancel a task, close a stream, or interrupt a call inside the tokenizer."""
    cancel = Turn(_A, action="cancel")

    def found() -> Iterator[tuple[Hashable, bool, Program]]:
        for a, b in _pairs(candidates, candidates):
            methods = a.call.method, b.call.method
            if interrupts and not a.thread:
                for point in (Point("entry"), Point("core")):
                    turns = Turn(_A, point), Turn(_A, action="interrupt")
                    yield (methods, point), True, _program((a,), turns, (b, a))
            kinds = ("await", "yield", "job") if a.thread == LOOP else ("yield",)
            stops: list[Stop] = [*a.points(*kinds)]
            if a.thread == LOOP and a.survey:  # A task can also be cancelled while its worker thread is busy.
                stops += [e for e in a.survey.lines if e.place in a.survey.handed_over and a.is_likely(e)]
            if a.thread == LOOP and a.points("job"):
                # A's worker thread outlives its task, and runs while B is paused in mid-work.
                for line in b.stops(a):
                    if isinstance(line, Pause) and b.is_likely(line):
                        steps = Turn(_A, Point("job")), cancel, Turn(_B, line), Turn(_A)
                        yield (methods, line.place, "left running"), True, _program((a, b), steps)
            for stop in stops:
                kind = methods, _where(stop)
                yield (kind, "alone"), True, _program((a,), (Turn(_A, stop), cancel), (b, a))
                yield (kind, "then B"), True, _program((a, b), (Turn(_A, stop), cancel, Turn(_B)))
                for waiting in b.points("await", "yield")[1:4]:
                    one, other = Turn(_A, stop), Turn(_B, waiting)
                    yield (kind, waiting, "A first"), False, _program((a, b), (one, other, cancel))
                    yield (kind, waiting, "B first"), False, _program((a, b), (other, one, cancel))

    return _novel_first(found())


def timed_out(runs: Mapping[Program, Run]) -> list[Program]:
    """For each wait with a timeout in these runs, return the same program with that wait timing out."""

    def found() -> Iterator[tuple[Hashable, bool, Program]]:
        for program, run in runs.items():
            for place, (turn, end) in enumerate(zip(program.schedule, run.turns, strict=False)):
                if end.can_time_out and turn.action == "run":
                    earlier, later = program.schedule[: place + 1], program.schedule[place + 1 :]
                    schedule = (*earlier, Turn(turn.actor, action="expire"), *later)
                    kind = end.place, tuple(each.until and _where(each.until) for each in earlier)
                    yield kind, True, replace(program, schedule=schedule)

    return _novel_first(found())
