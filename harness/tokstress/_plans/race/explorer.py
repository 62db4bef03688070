"""The explorer: chooses the schedules of each race and runs them, recording what every call gave.

It never writes into the subject to reset it. Each schedule starts by making one of its two calls, which
leaves a state that the subject can really be in. What only a new subject does is `first-use`'s job.
"""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from tokstress._core.calls import Call, Place
from tokstress._core.history import Trace, Trial
from tokstress._core.jobs import Build, Emit
from tokstress._core.schedules import Pause, Schedule
from tokstress._plans.race.stage import Stage
from tokstress._tracing import heartbeat, hooks
from tokstress._tracing.frames import in_users_wrapper, in_wrapper

_WARM_SPIN = 0.005
_NEAR_WRITES = 24
_SHARES_OF_OURS = 7
_SAMPLES = 3
"""Pauses spread over a call in which no write can be seen: its state may be native or out of reach."""


Depth = Literal[
    "every-line",
    "wrapper-lines",
    "writes",
    "first-use",
    "within-lines",
    "two-pauses",
    "three-threads",
    "first-writes",
]
DEEP = ("within-lines", "two-pauses", "three-threads")


@dataclass(frozen=True)
class Pair:
    """Two calls to interleave, and the lines at which to pause them. `Race` explains the depths."""

    a: Call
    b: Call
    depth: Depth = "every-line"
    most: int | None = None
    """For costly calls: about this many schedules each way round, those next to a write first."""


@dataclass(frozen=True)
class Batch:
    """Announces schedules before they run, so that one that hangs or crashes can be named."""

    race: int
    schedules: tuple[Schedule, ...]
    essential: bool


@dataclass(frozen=True)
class Surveyed:
    """What the explorer learnt of one race before it paused anything."""

    race: int
    reached: frozenset[Place]
    states: frozenset[str]
    schedules: int


def explore(
    build: Build,
    emit: Emit[Batch | Surveyed | list[Trial]],
    races: Sequence[Pair],
    share_end: float,
    hard_end: float,
    seconds_each: float,
    samples_ours: bool,
) -> None:
    """Emit a `Batch` and then its trials, again and again.

    The essential schedules of all races come first, and may take until `hard_end`. The other lines of
    transformers follow until `share_end`. A race of costly calls is thinned out to about `seconds_each`.
    With `samples_ours`, a race that is not for every line pauses at only some of our own cures' lines.
    """
    stage = Stage(build, _WARM_SPIN)

    def run(batch: Batch, end: float, survey: hooks.Tracer | None = None) -> None:
        emit(batch)
        trials = []
        for step, schedule in enumerate(batch.schedules):
            if time.monotonic() > end:
                break
            heartbeat.mark(step)
            trials.append(stage.run(schedule, survey=survey))
        emit(trials)
        timed = (each for each, trial in zip(batch.schedules, trials, strict=False) if trial.can_time_out)
        if expiring := tuple(replace(each, expire=True) for each in timed if not each.expire):
            run(replace(batch, schedules=expiring), end)

    def survey(index: int, race: Pair, primer: Call) -> tuple[Trace, float]:
        tracer = hooks.Tracer(stage.subject)
        run(Batch(index, (Schedule(race.a, race.b, None, (primer,)),), True), float("inf"), tracer)
        return tracer.trace(), stage.b_seconds

    later = []
    for index, race in enumerate(races):
        if time.monotonic() > hard_end:
            return
        run(in_order := Batch(index, (Schedule(race.a, race.b, None),), True), float("inf"))
        if race.most is None and seconds_each != float("inf"):
            started = time.process_time()
            run(in_order, float("inf"))  # again, now that nothing is done for the first time
            race = replace(race, most=int(seconds_each / (time.process_time() - started)) + 1)
        first_seconds = stage.b_seconds
        after_b, seconds = survey(index, race, race.b)
        is_costly = race.most != races[index].most and (race.most or 0) < _NEAR_WRITES
        after_a = None if race.depth in ("writes", *DEEP) or is_costly else survey(index, race, race.a)[0]
        patience = 1.5 * min(first_seconds, seconds, stage.b_seconds)
        if race.depth in DEEP:
            of_b = survey(index, replace(race, a=race.b, b=race.a), race.a)[0]
            essential, rest = _deeper(race, after_b, of_b, patience)
        else:
            essential, rest = _schedules(race, after_b, after_a, patience)
            if samples_ours and race.depth != "every-line":
                essential = with_some_of_ours(essential, index)
        traces = [trace for trace in (after_b, after_a) if trace]
        reached = frozenset(pause.place for trace in traces for pause in trace.pauses)
        states = frozenset(write.state for trace in traces for write in trace.writes)
        emit(Surveyed(index, reached, states, len(essential) + len(rest)))
        if race.depth in DEEP:  # there can be thousands, so only a budget buys the rest
            rest = rest * (share_end != float("inf"))
        elif race.most is not None:
            near = frozenset().union(*(trace.near_writes for trace in traces))
            every = (*essential, *rest)
            if is_costly:  # one for each line
                every = tuple({each.pause: replace(each, after=()) for each in every}.values())
                # Our cures write at every call, and are explored in full on subjects that cost little.
                near = frozenset(each for each in near if not each.place.is_ours)
            essential, rest = thinned(every, near, race.most, _NEAR_WRITES * is_costly), ()
        run(Batch(index, essential, True), hard_end)
        later.append(Batch(index, rest, False))
    for batch in later:
        run(batch, min(share_end, hard_end))


def _schedules(
    race: Pair, after_b: Trace, after_a: Trace | None, patience: float
) -> tuple[tuple[Schedule, ...], tuple[Schedule, ...]]:
    a, b = race.a, race.b
    essential: list[Schedule] = []
    rest: list[Schedule] = []
    taken: set[Pause] = set()
    for primer, trace in ((b, after_b), (a, after_a)):
        if trace is None:
            continue
        key = trace.near_writes or _spread(trace.pauses)
        for pause in trace.pauses:
            if pause in taken:
                continue
            taken.add(pause)
            plain = Schedule(a, b, pause, (primer,), (), patience)
            if in_wrapper(pause.place) and race.depth != "writes":
                # Both calls can be right and still leave a wrapper's cache wrong for the next caller.
                essential.append(Schedule(a, b, pause, (primer,), (a,), patience))
                if pause in trace.near_writes:
                    essential.append(Schedule(a, b, pause, (primer,), (b,), patience))
            elif pause in key:
                essential.append(plain)
            elif race.depth == "every-line":
                rest.append(plain)
    return tuple(essential), tuple(rest)


def _deeper(
    race: Pair, of_a: Trace, of_b: Trace, patience: float
) -> tuple[tuple[Schedule, ...], tuple[Schedule, ...]]:
    plain = Schedule(race.a, race.b, None, (race.b,), (race.a,), patience)
    if race.depth == "within-lines":
        schedules = [replace(plain, pause=pause) for pause in of_a.within_lines]
    else:
        ours, theirs = (
            [p for p in trace.pauses if p in trace.near_writes or (in_wrapper(p.place) and p.visit == 1)]
            for trace in (of_a, of_b)
        )
        c = race.b if race.depth == "three-threads" else None
        schedules = [replace(plain, pause=p, b_pause=q, c=c) for p in ours for q in theirs]
        # What goes wrong is a write, so pairs next to one come first; mixed, so that a cut is fair.
        random.Random(0).shuffle(schedules)
        schedules.sort(key=lambda e: (e.pause not in of_a.near_writes) + (e.b_pause not in of_b.near_writes))
    most = race.most or len(schedules)
    return tuple(schedules[:most]), tuple(schedules[most:])


def first_writes(race: Pair, of_a: Trace, of_b: Trace, *, patience: float) -> list[Schedule]:
    """Both callers find that there is something to build, and so one writes while the other is using it."""
    written = {each.place for each in of_a.writes if each.place and not each.place.is_ours}
    own = [each for each in of_a.pauses if in_wrapper(each.place) and each.visit == 1]
    theirs = [each for each in of_b.pauses if in_users_wrapper(each.place)]
    theirs = [each for each in theirs if each.visit == 1 or each in of_b.near_writes]
    plain = Schedule(race.a, race.b, None, (), (race.a,), patience)
    schedules = [
        replace(plain, pause=pause, b_pause=b_pause, again=again)
        for before, after in pairwise(own)
        if before.place in written
        for pause, again in ((before, after), (after, None), (before, None))
        for b_pause in theirs
    ]
    # The first write is the one that wipes; and the rest are mixed, so that a cut is fair.
    first, rest = schedules[: len(theirs)], schedules[len(theirs) :]
    random.Random(0).shuffle(rest)
    return [*first, *rest][: race.most]


def with_some_of_ours(schedules: Sequence[Schedule], race: int) -> tuple[Schedule, ...]:
    """Our cures run the same lines in every race, so each race takes another share of them."""
    ours = [each for each in schedules if each.pause and each.pause.place.is_ours]
    left_out = {each for number, each in enumerate(ours, race) if number % _SHARES_OF_OURS}
    return tuple(each for each in schedules if each not in left_out or len(ours) < _SHARES_OF_OURS)


def thinned(
    schedules: Sequence[Schedule], near_writes: frozenset[Pause], most: int, most_near: int = 0
) -> tuple[Schedule, ...]:
    """About `most` of them, evenly spread; those next to a write get their share first, or `most_near`."""
    near = [each for each in schedules if each.pause in near_writes]
    others = [each for each in schedules if each.pause not in near_writes]
    chosen = near[:: -(-len(near) // max(most, most_near)) or 1]
    return (
        *chosen,
        *others[:: -(-len(others) // max(most - len(chosen), 1 if most_near else _SAMPLES)) or 1],
    )


def _spread(pauses: tuple[Pause, ...]) -> frozenset[Pause]:
    return frozenset(pauses[len(pauses) * (i + 1) // (_SAMPLES + 1)] for i in range(_SAMPLES) if pauses)
