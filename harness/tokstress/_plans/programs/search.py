"""Chooses the programs to try, the likeliest first. It runs nothing.

The directed part stops one call at each of its stops in turn. The seeded random part switches several times,
among two or three calls.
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
"""The thread that generators share."""
_MOST_POINTS = 12
"""Of one kind in one call: its first ones, and its last."""
_MOST_SWITCHES = 4
_LOCKSTEP = 24
_A, _B = 0, 1


@dataclass(frozen=True)
class Candidate:
    """A call, and all that is known of it."""

    call: Call
    thread: str
    """`LOOP`, `STREAMS`, or empty for a thread of its own."""
    outcome: Outcome
    asleep: float
    writes: bool
    survey: Survey | None = None

    def actor(self, name: str) -> Actor:
        return Actor(self.call, self.thread or name)

    def points(self, *kinds: str) -> list[Point]:
        assert self.survey
        found = [Point("await", 0)] if self.thread == LOOP and "await" in kinds else []
        for point in (Point("await"), Point("yield"), Point("job")):
            visits = range(1, self.survey.points.get(point.kind, 0) + 1) if point.kind in kinds else range(0)
            chosen = dict.fromkeys([*visits[: _MOST_POINTS - 2], *visits[-2:]])
            found += [replace(point, visit=visit) for visit in chosen]
        return found

    def stops(self, beside: "Candidate") -> list[Stop]:
        """Those at which `beside` could get on. No line of a thread that the two share is one of them."""
        assert self.survey and beside.survey  # noqa: PT018
        is_shared = self.thread and self.thread == beside.thread and not beside.survey.handed_over
        lines = [each for each in self.survey.lines if not is_shared or each.place in self.survey.handed_over]
        kinds = ("await", "yield", "job") if self.thread == LOOP else ("yield", "job")
        return [*self.points(*kinds), *lines]

    def is_likely(self, stop: Stop) -> bool:
        return isinstance(stop, Point) or bool(self.survey and stop in self.survey.near_writes)


def _program(cast: Sequence[Candidate], turns: Iterable[Turn], probes: Sequence[Candidate] = ()) -> Program:
    """The same calls come once more afterwards: all may be right, and still leave something wrong behind."""
    return Program(
        tuple(each.actor(name) for each, name in zip(cast, "ABC", strict=False)),
        tuple(turns),
        after=tuple(dict.fromkeys(each.actor("A") for each in probes or cast)),
        patience=round(2 * max(each.asleep for each in cast), 3),
    )


def _novel_first(found: Iterable[tuple[Hashable, bool, Program]]) -> list[Program]:
    """One of each kind before a second of any; and among those, the likely ones first."""
    seen, ranked = Counter[Hashable](), []
    for kind, is_likely, program in found:
        ranked.append((seen[kind] if is_likely else 2 * seen[kind] + 1, not is_likely, program))
        seen[kind] += 1
    return list(dict.fromkeys(each[2] for each in sorted(ranked, key=lambda each: each[:2])))


def _pairs(ones: Sequence[Candidate], others: Sequence[Candidate]) -> list[tuple[Candidate, Candidate]]:
    """For each two functions: calls that give different answers, then the very same call, then the rest."""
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
    """Each request comes first on a fresh subject, and then directly before each of the others."""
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
    """A stops, B runs whole, and A goes on."""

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
        for a in ones:  # a request may race with the threads that it starts itself
            for stop in a.survey.near_writes if a.survey and a.survey.handed_over and not probes else ():
                turns = Turn(_A, stop), Turn(_A, action="delay")
                yield (a.call.method, stop.place), False, _program((a,), turns)

    return _novel_first(found())


def random_switches(
    cast: Sequence[Candidate], seed: int, number: int, *, cancels: bool = False
) -> list[Program]:
    """Two or three calls take a few turns. Half of the stops are points, or lines next to a write."""
    rng, programs = random.Random(seed), []
    for _ in range(number if cast else 0):
        chosen = rng.choices(cast, k=rng.choice((2, 2, 3)))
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


def cut_short(cast: Sequence[Candidate], *, interrupts: bool) -> list[Program]:
    """A task is cancelled, a stream is closed, or a call on a thread is interrupted inside the tokenizer."""
    cancel = Turn(_A, action="cancel")

    def found() -> Iterator[tuple[Hashable, bool, Program]]:
        for a, b in _pairs(cast, cast):
            methods = a.call.method, b.call.method
            for point in (Point("entry"), Point("core")) if interrupts and not a.thread else ():
                turns = Turn(_A, point), Turn(_A, action="interrupt")
                yield (methods, point), True, _program((a,), turns, (b, a))
            stops: list[Stop] = [*a.points(*(("await", "yield", "job") if a.thread == LOOP else ("yield",)))]
            if a.thread == LOOP and a.survey:  # its thread is in the middle of the work
                stops += [e for e in a.survey.lines if e.place in a.survey.handed_over and a.is_likely(e)]
            for line in b.stops(a) if a.thread == LOOP and a.points("job") else ():
                if isinstance(line, Pause) and b.is_likely(
                    line
                ):  # A's thread goes on, in the middle of B's work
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
    """Where an actor was seen to wait with a timeout, the same program with that wait running out."""

    def found() -> Iterator[tuple[Hashable, bool, Program]]:
        for program, run in runs.items():
            for place, (turn, end) in enumerate(zip(program.schedule, run.turns, strict=False)):
                if end.can_time_out and turn.action == "run":
                    earlier, later = program.schedule[: place + 1], program.schedule[place + 1 :]
                    schedule = (*earlier, Turn(turn.actor, action="expire"), *later)
                    kind = end.place, tuple(each.until and _where(each.until) for each in earlier)
                    yield kind, True, replace(program, schedule=schedule)

    return _novel_first(found())
