"""Runs a scenario's races through the explorer, and judges what it records."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from tokstress._check import diagnose, findings
from tokstress._check.references import Fault, References
from tokstress._check.tally import Tally
from tokstress._data.calls import Call, Place
from tokstress._data.errors import Inconclusive, OutOfBudget
from tokstress._data.history import Batch, Breakdown, Surveyed, Trial
from tokstress._data.plans import DEEP, Interleaving, Race, Schedule
from tokstress._engine import explorer, serial
from tokstress._engine.frames import in_wrapper
from tokstress._engine.oracle import Violation, violations
from tokstress._runner.child import BrokeDown

_DIAGNOSES = 6
"""A broken subject fails hundreds of schedules for a handful of causes."""
_KEPT_PER_RACE = 3
_REMEMBERED_CALLS = 5000


@dataclass
class _Sighting:
    tried: tuple[Schedule, ...]
    violation: Violation
    blocked: bool
    """B waited and then ran beside A, so timing had a part in it."""
    lead_up: tuple[Call, ...] = ()


@dataclass
class _Exploration:
    references: References
    tally: Tally
    races: list[Race]
    surveys: dict[int, Surveyed] = field(default_factory=dict)
    sightings: dict[int, list[_Sighting]] = field(default_factory=dict)

    def judge(self, race: int, tried: Sequence[Schedule], trial: Trial) -> _Sighting | None:
        tally, schedule = self.tally, tried[-1]
        tally.count(trial.outcomes)
        tally.schedules += schedule.pause is not None
        tally.overlaps += trial.paused
        wrong = list(violations(schedule.calls, trial.outcomes, self.references.outcome))
        tally.wrong += len(wrong)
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
        indices = [index for index, race in enumerate(self.races) if race.depth != "first-use"]
        if not indices:
            return
        lab = self.references.lab
        races = [self.races[index] for index in indices]
        batch = Batch(0, (), True)
        recent: deque[Schedule] = deque(maxlen=2)
        made: deque[Call] = deque(maxlen=_REMEMBERED_CALLS)
        cut = False
        try:
            for item in lab.stream(explorer.explore, races, self.tally.share_end, lab.end):
                if isinstance(item, Batch):
                    batch = item
                elif isinstance(item, Surveyed):
                    self.surveys[indices[item.race]] = item
                    self.tally.planned += item.schedules
                else:
                    cut |= batch.essential and len(item) < len(batch.schedules)
                    for schedule, trial in zip(batch.schedules, item, strict=False):
                        recent.append(schedule)
                        made.extend(schedule.calls)
                        if (sighting := self.judge(indices[batch.race], recent, trial)) and len(
                            self.sightings
                        ) == 1:
                            sighting.lead_up = tuple(made)
                    if self.sightings and not batch.essential:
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
        plan = Interleaving(tuple(diagnose.steady(self.references, each) for each in tried))
        for candidate in dict.fromkeys([Interleaving(plan.schedules[-1:]), plan]):
            try:
                diagnose.run_interleaved(self.references, candidate)
            except BrokeDown as again:
                if again.breakdown.kind == breakdown.kind:
                    raise Fault(findings.of_breakdown(breakdown, candidate)) from None
            except OutOfBudget:
                break
        raise Fault(replace(findings.of_breakdown(breakdown, plan), deterministic=False))

    def explore_cold(self) -> None:
        """Lines that only a new subject runs, such as a cache miss: a fresh subject for each schedule."""
        schedules = list(self._cold_schedules())
        self.tally.planned += len(schedules)
        if self.races and not self.surveys and not schedules:
            self.tally.skipped["its first calls run no wrapper code and write no state"] = None
        for index, schedule in schedules:
            if len(self.sightings) >= _DIAGNOSES:
                return
            if index in self.sightings:
                continue
            plan = Interleaving((schedule,))
            try:
                [trial] = self.references.lab.run(explorer.interleave, plan, False)
            except BrokeDown as error:
                self._blame(error.breakdown, Batch(index, plan.schedules, True), [])
            self.judge(index, plan.schedules, trial)

    def require_first_use(self) -> None:
        """A cache from before the check hides what the first use does."""
        firsts = (race.a for race in self.races if race.depth == "first-use")
        readers = {path: call for call in firsts for path in self.references.trace(call).files}
        for path, reader in readers.items():
            told = self.references.lab.stream(serial.makes_if_missing, reader, path)
            with suppress(BrokeDown), closing(told):
                if next(told):
                    raise Inconclusive(
                        f"its first use was not tried: it writes {path} if that is missing, and the file was "
                        "there before the check. Move it away, and run this again"
                    )

    def _cold_schedules(self) -> Iterator[tuple[int, Schedule]]:
        # Forks are slow, so a line is paused again only if that brings something new to it.
        seen: set[tuple[object, ...]] = set()
        novelty: set[tuple[object, ...]]
        for index, race in enumerate(self.races):
            if race.depth in DEEP:
                continue
            a, b = race.a, race.b
            trace = self.references.trace(a)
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
                    patience = 1.5 * self.references.solo(b).asleep
                    schedules.append(Schedule(a, b, pause, (), (a, b), patience))
            chosen = explorer.thinned(schedules, trace.near_writes, race.most) if race.most else schedules
            yield from ((index, each) for each in chosen)

    def explain(self, *, generated: bool) -> None:
        """Diagnose the races that went wrong, passing over those that write no state not yet blamed."""
        blamed: set[str] = set()
        left = _DIAGNOSES
        for index, sightings in sorted(self.sightings.items(), key=lambda item: item[1][0].blocked):
            written = self.surveys[index].states if index in self.surveys else frozenset()
            written = frozenset(state for state in written if state.startswith("backend.")) or written
            written = frozenset(self.races[index].a.settings) or written
            if self.tally.findings and (generated or written <= blamed):
                continue
            left -= 1
            found = None
            for each in sightings:
                found = found or diagnose.race(
                    self.references, each.tried, each.violation, generated=generated
                )
            first = sightings[0]
            found = found or (diagnose.history(self.references, first.lead_up) if first.lead_up else None)
            if found:
                self.tally.add(found)
                blamed |= {change.state for change in found.changes}
            if not left:
                return

    def admit_unexplained(self) -> None:
        """A wrong outcome was seen, so this is no pass, even if it would not come back or time ran out."""
        if self.sightings and not self.tally.findings:
            first = next(iter(self.sightings.values()))[0]
            self.tally.add(findings.of_chance(Interleaving(first.tried), first.violation))


def _both_ways(races: Sequence[Race]) -> list[Race]:
    return list(dict.fromkeys(each for r in races for each in (r, replace(r, a=r.b, b=r.a))))


def _exploration(references: References, tally: Tally, races: Sequence[Race]) -> _Exploration:
    offered = []
    for race in races:
        reason = references.refusal(race.a, traced=True) or references.refusal(race.b, traced=True)
        if reason:
            tally.skipped[reason] = None
        elif references.trace(race.a).pauses or references.trace(race.b).pauses:
            offered.append(race)
        else:
            tally.skipped["its calls run no Python line to pause at; stress.* covers them"] = None
    tally.concurrent |= bool(offered)
    return _Exploration(references, tally, _both_ways(offered))


def goes_wrong(references: References, tally: Tally, races: Sequence[Race]) -> bool:
    """Only whether, and not why, which takes far longer to find out."""
    try:
        (exploration := _exploration(references, tally, races)).explore_warm()
    except Fault:
        return True
    return bool(exploration.sightings)


def run(references: References, tally: Tally, races: Sequence[Race], *, generated: bool = False) -> None:
    """With `generated`, the races are guesses at why a stress round failed, and only a sure cause counts."""
    exploration = _exploration(references, tally, races)
    try:
        exploration.explore_warm()
        exploration.explore_cold()
        if not exploration.sightings:
            exploration.require_first_use()
    except Fault as fault:
        tally.add(fault.finding)
    except OutOfBudget:
        if not exploration.sightings:
            raise
    if exploration.sightings:
        with references.lab.overtime(), suppress(OutOfBudget, BrokeDown):
            exploration.explain(generated=generated)
        if not generated:
            exploration.admit_unexplained()
