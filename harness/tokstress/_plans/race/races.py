"""`Race`: runs a scenario's races through the explorer, and judges what it records."""

import math
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import get_args

from tokstress._core.calls import Call, Place
from tokstress._core.errors import Absent, Inconclusive, OutOfBudget, require_one_of
from tokstress._core.history import Breakdown, Trial
from tokstress._core.jobs import Build, Emit
from tokstress._core.oracle import Violation, violations
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names
from tokstress._plans import findings, serial
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.race import explorer, interleaving
from tokstress._plans.race.explorer import DEEP, Batch, Depth, Pair, Surveyed
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._subjects.invoke import perform
from tokstress._tracing import files
from tokstress._tracing.frames import in_wrapper

_DIAGNOSES = 6
"""A broken subject fails hundreds of schedules for a handful of causes."""
_KEPT_PER_RACE = 3
_REMEMBERED_CALLS = 5000
_SECONDS_EACH = 0.15
"""Of CPU, for the lines of one race that are not next to a write, where a call may run a model."""
_COLD_PAUSES = 6


_COLD = ("first-use", "first-writes")


@dataclass(frozen=True)
class Race(Pair, Plan):
    """Pause `a` at one line, run `b` whole, resume `a`; for each line in turn, and with the roles swapped.

    `depth` chooses the lines:

    - `every-line`: those of transformers and of any wrapper around it
    - `wrapper-lines`: a wrapper's own, and those next to a write of shared state
    - `writes`: only those next to a write
    - `first-use`: a wrapper's own, each on a subject that has never been called
    - `within-lines`: inside a wrapper's lines, after each call and around each store
    - `two-pauses`: a wrapper's own and those next to a write; and `b` stops at one too, while `a` finishes
    - `three-threads`: the same, and a third thread runs `b` whole while both stand still
    - `first-writes`: on a subject that has never been called, both stop; and `a` may stop again after a write
    """

    def __post_init__(self) -> None:
        require_one_of("depth", self.depth, get_args(Depth))

    def run(self, attempt: Attempt) -> None:
        """Together, so that they share one child and the likeliest schedules of all come first."""
        attempt.deferred.setdefault(explore, []).append(self)

    def tell(self, finding: Finding, names: Names) -> Iterator[Schedule]:
        yield Schedule(self.a, self.b, None)


@dataclass
class _Sighting:
    tried: tuple[Schedule, ...]
    violation: Violation
    blocked: bool
    """B waited and then ran beside A, so timing had a part in it."""
    lead_up: tuple[Call, ...] = ()


@dataclass
class _Exploration:
    attempt: Attempt
    races: list[Race]
    surveys: dict[int, Surveyed] = field(default_factory=dict)
    sightings: dict[int, list[_Sighting]] = field(default_factory=dict)

    @property
    def _samples_ours(self) -> bool:
        """Our cures are explored in full only for a scenario that was chosen by its id, or under a budget."""
        return not (self.attempt.strict or self.attempt.soak)

    def judge(self, race: int, tried: Sequence[Schedule], trial: Trial) -> _Sighting | None:
        attempt, schedule = self.attempt, tried[-1]
        attempt.count(trial.outcomes)
        attempt.schedules += schedule.pause is not None
        attempt.overlaps += trial.paused
        wrong = list(violations(schedule.calls, trial.outcomes, self.attempt.outcome, trial.may_fail))
        attempt.wrong += len(wrong)
        if not wrong:
            return None
        kept = self.sightings.setdefault(race, [])
        if sum(each.blocked == trial.blocked for each in kept) >= _KEPT_PER_RACE:
            return None
        kept.append(sighting := _Sighting(tuple(tried), wrong[0], trial.blocked))
        kept.sort(key=lambda each: each.blocked)
        return sighting

    def explore_warm(self) -> None:
        """All races in one child, on one subject."""
        indices = [index for index, race in enumerate(self.races) if race.depth not in _COLD]
        if not indices:
            return
        lab = self.attempt.lab
        races = [self.races[index] for index in indices]
        batch = Batch(0, (), True)
        recent: deque[Schedule] = deque(maxlen=2)
        made: deque[Call] = deque(maxlen=_REMEMBERED_CALLS)
        cut, seconds = False, _SECONDS_EACH if self.attempt.profile.has_costly_calls else math.inf
        try:
            ends = self.attempt.share_end, lab.end
            for item in lab.stream(explorer.explore, races, *ends, seconds, self._samples_ours):
                if isinstance(item, Batch):
                    batch = item
                elif isinstance(item, Surveyed):
                    self.surveys[indices[item.race]] = item
                    self.attempt.planned += item.schedules
                else:
                    cut |= batch.essential and len(item) < len(batch.schedules)
                    for schedule, trial in zip(batch.schedules, item, strict=False):
                        recent.append(schedule)
                        made.extend(schedule.calls)
                        if (sighting := self.judge(indices[batch.race], recent, trial)) and len(
                            self.sightings
                        ) == 1:
                            sighting.lead_up = tuple(made)
                    if self.sightings and (self.attempt.profile.has_weights or not batch.essential):
                        return  # the verdict is settled, and more lines would show the same causes
        except BrokeDown as error:
            self._blame(error.breakdown, batch, list(recent))
        if cut or len(self.surveys) < len(indices):
            raise OutOfBudget

    def _blame(self, breakdown: Breakdown, batch: Batch, earlier: list[Schedule]) -> None:
        """Name the schedule in which the child hung or died."""
        tried = [*earlier, *batch.schedules[: breakdown.step + 1]][-2:]
        if not tried:
            tried = [Schedule(self.races[0].a, self.races[0].b, None)]
        plan = Interleaving(tuple(interleaving.steady(self.attempt.references, each) for each in tried))
        for candidate in dict.fromkeys([Interleaving(plan.schedules[-1:]), plan]):
            try:
                interleaving.run_interleaved(self.attempt.references, candidate)
            except BrokeDown as again:
                if again.breakdown.kind == breakdown.kind:
                    raise Fault(findings.of_breakdown(breakdown, candidate)) from None
            except OutOfBudget:
                break
        raise Fault(replace(findings.of_breakdown(breakdown, plan), deterministic=False))

    def explore_cold(self) -> None:
        """Lines that only a new subject runs, such as a cache miss: a fresh subject for each schedule."""
        schedules = list(self._cold_schedules())
        self.attempt.planned += len(schedules)
        if self.races and not self.surveys and not schedules:
            self.attempt.skip(Absent("its first calls run no wrapper code and write no state"))
        for index, schedule in schedules:
            if len(self.sightings) >= _DIAGNOSES:
                return
            if index in self.sightings:
                continue
            plan = Interleaving((schedule,))
            try:
                [trial] = self.attempt.lab.run(interleaving.interleave, plan, False)
            except BrokeDown as error:
                self._blame(error.breakdown, Batch(index, plan.schedules, True), [])
            self.judge(index, plan.schedules, trial)

    def require_first_use(self) -> None:
        """A cache from before the check hides what the first use does."""
        firsts = (race.a for race in self.races if race.depth == "first-use")
        readers = {path: call for call in firsts for path in self.attempt.references.trace(call).files}
        for path, reader in readers.items():
            told = self.attempt.lab.stream(makes_if_missing, reader, path)
            with suppress(BrokeDown), closing(told):
                if next(told):
                    why = "was there before the check. Move it away, and run this again"
                    if path in self.attempt.lab.traces.kept:
                        why = "cannot be proved to be ours to remove. Write it in the factory, or with open()"
                    raise Inconclusive(
                        f"its first use was not tried: it writes {path} if that is missing, "
                        f"and the file {why}"
                    )

    def _cold_schedules(self) -> Iterator[tuple[int, Schedule]]:
        # Forks are slow, so a line is paused again only if that brings something new to it.
        seen: set[tuple[object, ...]] = set()
        novelty: set[tuple[object, ...]]
        for index, race in enumerate(self.races):
            if race.depth in DEEP:
                continue
            a, b = race.a, race.b
            if race.depth == "first-writes":
                traces = map(self.attempt.references.trace, (a, b))
                patience = 1.5 * self.attempt.references.solo(b).asleep
                yield from ((index, each) for each in explorer.first_writes(race, *traces, patience=patience))
                continue
            trace = self.attempt.references.trace(a)
            warm: frozenset[Place] = self.surveys[index].reached if index in self.surveys else frozenset()
            schedules = []
            for pause in trace.pauses:
                own, near_write = in_wrapper(pause.place), pause in trace.near_writes
                if race.depth == "first-use":
                    wanted, novelty = (
                        own or near_write,
                        {(pause.place, a == b and near_write, pause.visit * near_write * own)},
                    )
                else:
                    wanted = near_write and not own and pause.place not in warm
                    novelty = {(pause, a, b)} if race.depth == "every-line" else set()
                    novelty |= {(pause, "a", a.method), (pause, "b", b.method)}
                if wanted and not novelty <= seen:
                    seen |= novelty
                    patience = 1.5 * self.attempt.references.solo(b).asleep
                    schedules.append(Schedule(a, b, pause, (), (a, b), patience))
            if self._samples_ours:
                schedules = list(explorer.with_some_of_ours(schedules, index))
            most = race.most or _COLD_PAUSES * self.attempt.profile.has_weights
            chosen = explorer.thinned(schedules, trace.near_writes, most) if most else schedules
            yield from ((index, each) for each in chosen)

    def explain(self, *, generated: bool) -> None:
        """Diagnose the races that went wrong, passing over those that write no state not yet blamed."""
        blamed: set[str] = set()
        left = _DIAGNOSES
        for index, sightings in sorted(self.sightings.items(), key=lambda item: item[1][0].blocked):
            written = self.surveys[index].states if index in self.surveys else frozenset()
            written = frozenset(state for state in written if state.startswith("backend.")) or written
            written = frozenset(self.races[index].a.settings) or written
            if self.attempt.findings and (generated or written <= blamed):
                continue
            left -= 1
            found = None
            for each in sightings:
                found = found or interleaving.diagnose(
                    self.attempt.references, each.tried, each.violation, generated=generated
                )
            first = sightings[0]
            found = found or (
                serial.history(self.attempt.references, first.lead_up) if first.lead_up else None
            )
            if found:
                self.attempt.add(found)
                blamed |= {change.state for change in found.changes}
            if not left:
                return

    def admit_unexplained(self) -> None:
        """A wrong outcome was seen, so this is no pass, even if it would not come back or time ran out."""
        if self.sightings and not self.attempt.findings:
            first = next(iter(self.sightings.values()))[0]
            self.attempt.add(findings.of_chance(Interleaving(first.tried), first.violation))


def _both_ways(races: Sequence[Race]) -> list[Race]:
    return list(dict.fromkeys(each for r in races for each in (r, replace(r, a=r.b, b=r.a))))


def _exploration(attempt: Attempt, races: Sequence[Race]) -> _Exploration:
    offered = []
    for race in races:
        reason = attempt.references.refusal(race.a, traced=True) or attempt.references.refusal(
            race.b, traced=True
        )
        if reason:
            attempt.skip(reason)
        elif attempt.references.trace(race.a).pauses or attempt.references.trace(race.b).pauses:
            offered.append(race)
        else:
            attempt.skip("its calls run no Python line to pause at; stress.* covers them")
    attempt.concurrent |= bool(offered)
    return _Exploration(attempt, _both_ways(offered))


def goes_wrong(attempt: Attempt, races: Sequence[Race]) -> bool:
    """Only whether, and not why, which takes far longer to find out."""
    try:
        (exploration := _exploration(attempt, races)).explore_warm()
    except Fault:
        return True
    return bool(exploration.sightings)


def explore(attempt: Attempt, races: Sequence[Race], *, generated: bool = False) -> None:
    """With `generated`, the races are guesses at why a stress round failed, and only a sure cause counts."""
    attempt.earned = False
    exploration = _exploration(attempt, races)
    try:
        exploration.explore_warm()
        exploration.explore_cold()
        if not exploration.sightings:
            exploration.require_first_use()
        if exploration.surveys and not (attempt.planned or exploration.sightings):
            attempt.calls = 0
            attempt.skip(Absent("its calls have no such place to pause at"))
    except Fault as fault:
        attempt.add(fault.finding)
    except OutOfBudget:
        if not exploration.sightings:
            raise
    if exploration.sightings:
        with attempt.lab.overtime(), suppress(OutOfBudget, BrokeDown):
            exploration.explain(generated=generated)
        if not generated:
            exploration.admit_unexplained()


def makes_if_missing(build: Build, emit: Emit[bool], call: Call, path: str) -> None:
    """Emit whether the call would write this file if it were not there. It is stopped before it can."""
    subject = build()

    def would_make() -> None:
        sys.setprofile(None)
        emit(True)
        threading.Event().wait()

    files.hide(path, would_make)
    perform(subject, call)
    sys.setprofile(None)
    emit(False)


def at_another_line(references: References, schedule: Schedule) -> Finding | None:
    """An edit may only have moved the line, and that must not read as a cure."""
    depths: list[Depth] = ["every-line", "first-use"]
    if schedule.b_pause or (schedule.pause and schedule.pause.offset is not None):
        depths.append("three-threads" if schedule.c else "two-pauses" if schedule.b_pause else "within-lines")
    if schedule.b_pause:
        depths.append("first-writes")
    explore(attempt := Attempt(references), [Race(schedule.a, schedule.b, depth) for depth in depths])
    return next(iter(attempt.findings.values()), None)
