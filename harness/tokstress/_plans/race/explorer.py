"""The explorer chooses the schedules of each race, runs them, and records what every call gave.

It never writes into the subject to reset it. Each schedule instead starts with a primer: one of the race's
two calls, which leaves a state that the subject can really be in. The lines that only a new subject runs are
left to the depth `first-use`.
"""

import math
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
_MOST_NEAR_WRITES = 24
"""A race of costly calls may still pause at this many lines next to a write."""
_STRIDE_IN_OUR_LINES = 7
"""When the lines of tokstress's own wrappers are sampled, each race pauses at one line in this many."""
_SAMPLES = 3
"""The number of pauses to spread over a call in which no write is seen.

Such a call may still write state that is native, or out of our reach.
"""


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
"""These depths pause inside lines or pause both calls, and so can have thousands of schedules."""


@dataclass(frozen=True)
class Pair:
    """A pair has two calls to interleave, and says where to pause them. `Race` explains the depths."""

    a: Call
    b: Call
    depth: Depth = "every-line"
    most: int | None = None
    """If set, about this many schedules are tried in each direction. Pauses next to a write come first."""


@dataclass(frozen=True)
class Batch:
    """A batch announces schedules before they run, so that a schedule that hangs or crashes can be named."""

    race: int
    schedules: tuple[Schedule, ...]
    essential: bool
    """Whether these schedules must all run for the scenario to pass."""


@dataclass(frozen=True)
class Surveyed:
    """This holds what the explorer learnt by tracing a race's calls, before it paused any of them."""

    race: int
    reached: frozenset[Place]
    """The lines that call `a` runs on a subject that has been used."""
    states: frozenset[str]
    """The names of the states that call `a` writes."""
    schedules: int


def explore(
    build: Build,
    emit: Emit[Batch | Surveyed | list[Trial]],
    races: Sequence[Pair],
    share_end: float,
    hard_end: float,
    seconds_each: float,
    samples_our_lines: bool,
) -> None:
    """Run the races on one subject. Emit each `Batch` of schedules, and then the list of its trials.

    The essential schedules of all races come first, and may run until `hard_end`. The other schedules follow
    until `share_end`. A race of costly calls is thinned out to take about `seconds_each`. With
    `samples_our_lines`, most races pause at only a sample of the lines of tokstress's own wrappers.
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
        in_order = Batch(index, (Schedule(race.a, race.b, None),), True)
        run(in_order, float("inf"))
        if race.most is None and seconds_each != float("inf"):
            started = time.process_time()
            run(in_order, float("inf"))  # Time a second run, which has no first-use costs.
            race = replace(race, most=int(seconds_each / (time.process_time() - started)) + 1)
        first_seconds = stage.b_seconds
        after_b, seconds = survey(index, race, race.b)
        is_costly = race.most != races[index].most and (race.most or 0) < _MOST_NEAR_WRITES
        after_a = None if race.depth in ("writes", *DEEP) or is_costly else survey(index, race, race.a)[0]
        patience = 1.5 * min(first_seconds, seconds, stage.b_seconds)
        if race.depth in DEEP:
            of_b = survey(index, replace(race, a=race.b, b=race.a), race.a)[0]
            essential, rest = _deep_schedules(race, after_b, of_b, patience)
        else:
            essential, rest = _schedules(race, after_b, after_a, patience)
            if samples_our_lines and race.depth != "every-line":
                essential = sample_our_lines(essential, index)
        traces = [trace for trace in (after_b, after_a) if trace]
        reached = frozenset(pause.place for trace in traces for pause in trace.pauses)
        states = frozenset(write.state for trace in traces for write in trace.writes)
        emit(Surveyed(index, reached, states, len(essential) + len(rest)))
        if race.depth in DEEP:
            if share_end == float("inf"):  # The optional schedules can be thousands, so they need a budget.
                rest = ()
        elif race.most is not None:
            near = frozenset().union(*(trace.near_writes for trace in traces))
            every = (*essential, *rest)
            most_near = 0
            if is_costly:  # Keep only one schedule for each pause.
                most_near = _MOST_NEAR_WRITES
                every = tuple({each.pause: replace(each, after=()) for each in every}.values())
                # Our own wrappers write at every call, and are explored in full on cheap subjects.
                near = frozenset(each for each in near if not each.place.is_ours)
            essential, rest = thinned(every, near, race.most, most_near), ()
        run(Batch(index, essential, True), hard_end)
        later.append(Batch(index, rest, False))
    for batch in later:
        run(batch, min(share_end, hard_end))


def _schedules(
    race: Pair, after_b: Trace, after_a: Trace | None, patience: float
) -> tuple[tuple[Schedule, ...], tuple[Schedule, ...]]:
    """Return a race's essential schedules and its optional schedules, each with a single pause.

    `after_b` and `after_a` are traces of call `a`, made after the primer `b` and after the primer `a`.
    """
    a, b = race.a, race.b
    essential: list[Schedule] = []
    rest: list[Schedule] = []
    taken: set[Pause] = set()
    for primer, trace in ((b, after_b), (a, after_a)):
        if trace is None:
            continue
        likely = trace.near_writes or _spread(trace.pauses)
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
            elif pause in likely:
                essential.append(plain)
            elif race.depth == "every-line":
                rest.append(plain)
    return tuple(essential), tuple(rest)


def _deep_schedules(
    race: Pair, of_a: Trace, of_b: Trace, patience: float
) -> tuple[tuple[Schedule, ...], tuple[Schedule, ...]]:
    """Return the essential schedules and the optional schedules of a race at one of the `DEEP` depths."""
    plain = Schedule(race.a, race.b, None, (race.b,), (race.a,), patience)
    if race.depth == "within-lines":
        schedules = [replace(plain, pause=pause) for pause in of_a.within_lines]
    else:
        a_pauses, b_pauses = (
            [p for p in trace.pauses if p in trace.near_writes or (in_wrapper(p.place) and p.visit == 1)]
            for trace in (of_a, of_b)
        )
        c = race.b if race.depth == "three-threads" else None
        schedules = [replace(plain, pause=p, b_pause=q, c=c) for p in a_pauses for q in b_pauses]
        # Races need a write, so pauses next to a write come first. Shuffling makes a prefix a fair sample.
        random.Random(0).shuffle(schedules)
        schedules.sort(key=lambda e: (e.pause not in of_a.near_writes) + (e.b_pause not in of_b.near_writes))
    most = race.most or len(schedules)
    return tuple(schedules[:most]), tuple(schedules[most:])


def first_writes(race: Pair, of_a: Trace, of_b: Trace, *, patience: float) -> list[Schedule]:
    """Return schedules in which both callers build the same state, and one overwrites what the other uses."""
    written = {each.place for each in of_a.writes if each.place and not each.place.is_ours}
    a_pauses = [each for each in of_a.pauses if in_wrapper(each.place) and each.visit == 1]
    b_pauses = [each for each in of_b.pauses if in_users_wrapper(each.place)]
    b_pauses = [each for each in b_pauses if each.visit == 1 or each in of_b.near_writes]
    plain = Schedule(race.a, race.b, None, (), (race.a,), patience)
    schedules = [
        replace(plain, pause=pause, b_pause=b_pause, again=again)
        for before, after in pairwise(a_pauses)
        if before.place in written
        for pause, again in ((before, after), (after, None), (before, None))
        for b_pause in b_pauses
    ]
    # The first write is the likeliest to wipe the other caller's state, so its schedules come first.
    # The rest are shuffled, so that any prefix of them is a fair sample.
    first, rest = schedules[: len(b_pauses)], schedules[len(b_pauses) :]
    random.Random(0).shuffle(rest)
    return [*first, *rest][: race.most]


def sample_our_lines(schedules: Sequence[Schedule], race: int) -> tuple[Schedule, ...]:
    """Drop most of the schedules that pause inside tokstress's own wrappers.

    Those wrappers run the same lines in every race, so the race's index chooses a different sample each time.
    """
    ours = [each for each in schedules if each.pause and each.pause.place.is_ours]
    left_out = {each for number, each in enumerate(ours, race) if number % _STRIDE_IN_OUR_LINES}
    return tuple(each for each in schedules if each not in left_out or len(ours) < _STRIDE_IN_OUR_LINES)


def thinned(
    schedules: Sequence[Schedule], near_writes: frozenset[Pause], most: int, most_near: int = 0
) -> tuple[Schedule, ...]:
    """Return about `most` of the schedules, evenly spread, preferring those that pause next to a write.

    If `most_near` is larger than `most`, up to that many schedules next to a write are kept.
    """
    near = [each for each in schedules if each.pause in near_writes]
    others = [each for each in schedules if each.pause not in near_writes]
    chosen = _evenly_spaced(near, max(most, most_near))
    fewest_others = 1 if most_near else _SAMPLES
    return (*chosen, *_evenly_spaced(others, max(most - len(chosen), fewest_others)))


def _evenly_spaced(schedules: list[Schedule], most: int) -> list[Schedule]:
    stride = max(1, math.ceil(len(schedules) / most))
    return schedules[::stride]


def _spread(pauses: tuple[Pause, ...]) -> frozenset[Pause]:
    """Return a few of the pauses, evenly spaced."""
    return frozenset(pauses[len(pauses) * (i + 1) // (_SAMPLES + 1)] for i in range(_SAMPLES) if pauses)
