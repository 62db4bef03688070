"""This module runs a scenario's `Race` plans through the explorer, and judges the outcomes."""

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

_MOST_DIAGNOSES = 6
"""The most races to diagnose. A broken subject fails hundreds of schedules for a handful of causes."""
_KEPT_PER_RACE = 3
"""The most failing schedules to keep for one race, counted separately for blocked and unblocked runs."""
_REMEMBERED_CALLS = 5000
"""The number of recent calls to keep, in case a fault comes from earlier calls and not from a race."""
_SECONDS_PER_RACE = 0.15
"""The seconds of CPU that one race of costly calls may spend on lines that are not next to a write."""
_COLD_PAUSES = 6
"""For a subject with model weights, about this many schedules of each race get a fresh subject."""


_COLD_DEPTHS = ("first-use", "first-writes")
"""At these depths, every schedule runs on a fresh subject."""


@dataclass(frozen=True)
class Race(Pair, Plan):
    """Pause `a` at one line, run all of `b`, and resume `a`. Repeat for each line, and with roles swapped.

    `depth` chooses where the calls are paused:

    - `every-line`: at each line of transformers, and of any wrapper around it
    - `wrapper-lines`: at a wrapper's own lines, and at lines next to a write of shared state
    - `writes`: only at lines next to a write
    - `first-use`: at the same lines as `wrapper-lines`, each time on a subject that has never been called
    - `within-lines`: inside a wrapper's lines, after each call and around each store
    - `two-pauses`: at the same lines as `wrapper-lines`, and `b` is paused at such a line too while `a`
      finishes
    - `three-threads`: as for `two-pauses`, and a third thread runs all of `b` while both calls are paused
    - `first-writes`: both calls are paused on a subject that has never been called, and `a` may be paused
      again after a write
    """

    def __post_init__(self) -> None:
        require_one_of("depth", self.depth, get_args(Depth))

    def run(self, attempt: Attempt) -> None:
        """Defer the race, so that all races share one child and the likeliest schedules come first."""
        attempt.deferred.setdefault(explore, []).append(self)

    def tell(self, finding: Finding, names: Names) -> Iterator[Schedule]:
        yield Schedule(self.a, self.b, None)


@dataclass
class _Sighting:
    """A sighting is one wrong outcome that has not been diagnosed yet."""

    tried: tuple[Schedule, ...]
    """The latest schedules that ran. The wrong outcome came in the last of them."""
    violation: Violation
    blocked: bool
    """Whether B had to wait and then ran at the same time as A, so that timing played a part."""
    lead_up: tuple[Call, ...] = ()
    """The calls that the subject had served up to the wrong outcome, if they were recorded."""


@dataclass
class _Exploration:
    """An exploration runs a group of races. Its dictionaries are keyed by the index into `races`."""

    attempt: Attempt
    races: list[Race]
    surveys: dict[int, Surveyed] = field(default_factory=dict)
    sightings: dict[int, list[_Sighting]] = field(default_factory=dict)

    @property
    def _samples_our_lines(self) -> bool:
        """Whether to pause at only a sample of the lines of tokstress's own wrappers.

        All those lines are tried only if the scenario was chosen by its id, or there is a budget to fill.
        """
        return not (self.attempt.strict or self.attempt.soak)

    def judge(self, race: int, tried: Sequence[Schedule], trial: Trial) -> _Sighting | None:
        """Count the trial of the last schedule in `tried`.

        If it went wrong and is kept, return its sighting.
        """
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
        """Run the races that do not need a fresh subject, all on one subject in one child."""
        indices = [index for index, race in enumerate(self.races) if race.depth not in _COLD_DEPTHS]
        if not indices:
            return
        lab = self.attempt.lab
        races = [self.races[index] for index in indices]
        batch = Batch(0, (), True)
        recent: deque[Schedule] = deque(maxlen=2)
        made: deque[Call] = deque(maxlen=_REMEMBERED_CALLS)
        seconds = _SECONDS_PER_RACE if self.attempt.profile.has_costly_calls else math.inf
        ran_out_of_time = False
        try:
            ends = self.attempt.share_end, lab.end
            for item in lab.stream(explorer.explore, races, *ends, seconds, self._samples_our_lines):
                if isinstance(item, Batch):
                    batch = item
                elif isinstance(item, Surveyed):
                    self.surveys[indices[item.race]] = item
                    self.attempt.planned += item.schedules
                else:
                    ran_out_of_time |= batch.essential and len(item) < len(batch.schedules)
                    for schedule, trial in zip(batch.schedules, item, strict=False):
                        recent.append(schedule)
                        made.extend(schedule.calls)
                        sighting = self.judge(indices[batch.race], recent, trial)
                        if sighting and len(self.sightings) == 1:
                            sighting.lead_up = tuple(made)
                    if self.sightings and (self.attempt.profile.has_weights or not batch.essential):
                        return  # the verdict is settled, and more lines would show the same causes
        except BrokeDown as error:
            self._raise_for_breakdown(error.breakdown, batch, list(recent))
        if ran_out_of_time or len(self.surveys) < len(indices):
            raise OutOfBudget

    def _raise_for_breakdown(self, breakdown: Breakdown, batch: Batch, earlier: list[Schedule]) -> None:
        """Find the schedule in which the child hung or died, and raise a `Fault` that names the schedule."""
        tried = [*earlier, *batch.schedules[: breakdown.step + 1]][-2:]
        if not tried:
            tried = [Schedule(self.races[0].a, self.races[0].b, None)]
        plan = Interleaving(
            tuple(interleaving.with_fixed_patience(self.attempt.references, each) for each in tried)
        )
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
        """Pause at lines that only a new subject runs, such as a cache miss.

        Each schedule gets a fresh subject.
        """
        schedules = list(self._cold_schedules())
        self.attempt.planned += len(schedules)
        if self.races and not self.surveys and not schedules:
            self.attempt.skip(Absent("its first calls run no wrapper code and write no state"))
        for index, schedule in schedules:
            if len(self.sightings) >= _MOST_DIAGNOSES:
                return
            if index in self.sightings:
                continue
            plan = Interleaving((schedule,))
            try:
                [trial] = self.attempt.lab.run(interleaving.interleave, plan, False)
            except BrokeDown as error:
                self._raise_for_breakdown(error.breakdown, Batch(index, plan.schedules, True), [])
            self.judge(index, plan.schedules, trial)

    def require_first_use(self) -> None:
        """Raise `Inconclusive` if a cache file from before the check hides what the first use does."""
        firsts = (race.a for race in self.races if race.depth == "first-use")
        readers = {path: call for call in firsts for path in self.attempt.references.trace(call).files}
        for path, reader in readers.items():
            answers = self.attempt.lab.stream(writes_if_missing, reader, path)
            with suppress(BrokeDown), closing(answers):
                if next(answers):
                    why = "was there before the check. Move it away, and run this again"
                    if path in self.attempt.lab.traces.kept:
                        why = "cannot be proved to be ours to remove. Write it in the factory, or with open()"
                    raise Inconclusive(
                        f"its first use was not tried: it writes {path} if that is missing, "
                        f"and the file {why}"
                    )

    def _cold_schedules(self) -> Iterator[tuple[int, Schedule]]:
        # Each schedule costs a fork, so a line gets another pause only in a situation that is new for it.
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
                    wanted = own or near_write
                    # Later visits to a line count as new only at a wrapper's own line next to a write.
                    visit = pause.visit if own and near_write else 0
                    novelty = {(pause.place, a == b and near_write, visit)}
                else:
                    wanted = near_write and not own and pause.place not in warm
                    novelty = {(pause, a, b)} if race.depth == "every-line" else set()
                    novelty |= {(pause, "a", a.method), (pause, "b", b.method)}
                if wanted and not novelty <= seen:
                    seen |= novelty
                    patience = 1.5 * self.attempt.references.solo(b).asleep
                    schedules.append(Schedule(a, b, pause, (), (a, b), patience))
            if self._samples_our_lines:
                schedules = list(explorer.sample_our_lines(schedules, index))
            most = race.most
            if not most and self.attempt.profile.has_weights:
                most = _COLD_PAUSES
            chosen = explorer.thinned(schedules, trace.near_writes, most) if most else schedules
            yield from ((index, each) for each in chosen)

    def explain(self, *, generated: bool) -> None:
        """Diagnose the races that went wrong.

        Skip a race if all the state that it writes is already blamed.
        """
        blamed: set[str] = set()
        left = _MOST_DIAGNOSES
        for index, sightings in sorted(self.sightings.items(), key=lambda item: item[1][0].blocked):
            written = self.surveys[index].states if index in self.surveys else frozenset()
            written = frozenset(state for state in written if state.startswith("backend.")) or written
            written = frozenset(self.races[index].a.settings) or written
            if self.attempt.findings and (generated or written <= blamed):
                continue
            left -= 1
            found = None
            for each in sightings:
                found = interleaving.diagnose(
                    self.attempt.references, each.tried, each.violation, generated=generated
                )
                if found:
                    break
            if not found and sightings[0].lead_up:
                found = serial.diagnose_sequence(self.attempt.references, sightings[0].lead_up)
            if found:
                self.attempt.add(found)
                blamed |= {change.state for change in found.changes}
            if not left:
                return

    def report_unexplained(self) -> None:
        """Report a wrong outcome even if it could not be reproduced or diagnosed in time."""
        if self.sightings and not self.attempt.findings:
            first = next(iter(self.sightings.values()))[0]
            self.attempt.add(findings.of_unreproduced(Interleaving(first.tried), first.violation))


def _both_ways(races: Sequence[Race]) -> list[Race]:
    return list(dict.fromkeys(each for r in races for each in (r, replace(r, a=r.b, b=r.a))))


def _exploration(attempt: Attempt, races: Sequence[Race]) -> _Exploration:
    """Return an exploration of the races that can be run, with each race in both directions."""
    offered = []
    for race in races:
        refusal = attempt.references.refusal
        reason = refusal(race.a, traced=True) or refusal(race.b, traced=True)
        if reason:
            attempt.skip(reason)
        elif attempt.references.trace(race.a).pauses or attempt.references.trace(race.b).pauses:
            offered.append(race)
        else:
            attempt.skip("its calls run no Python line to pause at; stress.* covers them")
    attempt.concurrent |= bool(offered)
    return _Exploration(attempt, _both_ways(offered))


def goes_wrong(attempt: Attempt, races: Sequence[Race]) -> bool:
    """Return whether any race goes wrong on a used subject, without the far slower search for the cause."""
    try:
        exploration = _exploration(attempt, races)
        exploration.explore_warm()
    except Fault:
        return True
    return bool(exploration.sightings)


def explore(attempt: Attempt, races: Sequence[Race], *, generated: bool = False) -> None:
    """Run the races, and add a finding to the attempt for each cause of a wrong outcome.

    With `generated`, the races are only guesses at why a stress round failed. A fault is then reported only
    if its cause is found.
    """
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
            exploration.report_unexplained()


def writes_if_missing(build: Build, emit: Emit[bool], call: Call, path: str) -> None:
    """Emit whether the call would write this file if it were missing.

    The call is stopped before it writes.
    """
    subject = build()

    def would_write() -> None:
        sys.setprofile(None)
        emit(True)
        threading.Event().wait()

    files.hide(path, would_write)
    perform(subject, call)
    sys.setprofile(None)
    emit(False)


def at_another_line(references: References, schedule: Schedule) -> Finding | None:
    """Race a stored schedule's two calls at all their lines, and return the first finding, if any.

    A replay needs this because an edit may only have moved the faulty line, which must not look like a cure.
    """
    depths: list[Depth] = ["every-line", "first-use"]
    if schedule.b_pause:
        depths += ["three-threads" if schedule.c else "two-pauses", "first-writes"]
    elif schedule.pause and schedule.pause.offset is not None:
        depths.append("three-threads" if schedule.c else "within-lines")
    attempt = Attempt(references)
    explore(attempt, [Race(schedule.a, schedule.b, depth) for depth in depths])
    return next(iter(attempt.findings.values()), None)
