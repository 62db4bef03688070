"""`Interleaving`: the schedule in which a race went wrong. It is brought back, shrunk and watched here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core import operations
from tokstress._core.calls import Call
from tokstress._core.cures import Cure
from tokstress._core.history import Trial, Write
from tokstress._core.jobs import Build
from tokstress._core.oracle import Violation, violations
from tokstress._core.report import Finding
from tokstress._core.schedules import Schedule
from tokstress._core.wording import Names, spell
from tokstress._plans import cures, findings, serial, shrink
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.race.stage import Stage
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._runner.runner import COLD_SPIN
from tokstress._tracing.frames import in_wrapper
from tokstress._tracing.state import FILE

_PATIENCE = 0.05
"""A stored schedule gives B this long at least, so that a replay does not depend on the machine's load."""


@dataclass(frozen=True)
class Interleaving(Plan):
    """Schedules run in order on one fresh subject. The fault shows in the last."""

    schedules: tuple[Schedule, ...]
    type: Literal["interleaving"] = "interleaving"

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for schedule in self.schedules for call in schedule.calls)

    def run(self, attempt: Attempt) -> None:
        trial, violation = run_interleaved(attempt.references, self)
        attempt.count(trial.outcomes)
        if violation:
            attempt.add(findings.of_chance(self, violation))

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        attempt.references.require_offered(self.calls)
        return super().replay(attempt, finding)

    def tell(self, finding: Finding, names: Names) -> tuple[Schedule, ...]:
        return self.schedules


def run_interleaved(
    references: References, plan: Interleaving, *, watch: bool = False
) -> tuple[Trial, Violation | None]:
    trial = references.lab.run(interleave, plan, watch)[-1]
    wrong = violations(plan.schedules[-1].calls, trial.outcomes, references.outcome, trial.may_fail)
    return trial, next(wrong, None)


def steady(references: References, schedule: Schedule) -> Schedule:
    patience = max(_PATIENCE, round(2 * references.solo(schedule.b).asleep, 1))
    return replace(schedule, patience=patience)


def diagnose(
    references: References, tried: Sequence[Schedule], seen: Violation, *, generated: bool = False
) -> Finding | None:
    """The finding, if the last of the schedules tried goes wrong again on a fresh subject.

    Generated calls are shrunk in full. A scenario's own calls are small already, and keep their look.
    """
    references.require_repeatable(seen.call)
    last = steady(references, tried[-1])
    if found := serial.history(references, [call for each in tried for call in each.calls]):
        return found
    shapes: list[tuple[Schedule, ...]]
    shapes = [(replace(last, before=(), after=()),), (replace(last, before=()),), (last,)]
    if len(tried) > 1:
        shapes.append((steady(references, tried[-2]), last))
    for plan in map(Interleaving, dict.fromkeys(shapes)):
        trial, again = run_interleaved(references, plan, watch=True)
        if again is None:
            continue
        if len(plan.schedules) == 1 and (generated or len(suspects(plan.schedules[0], trial, again)) > 1):
            small = Interleaving((_shrunk(references, plan.schedules[0], again, generated),))
            small_trial, small_violation = run_interleaved(references, small, watch=True)
            if small_violation is not None:
                plan, trial, again = small, small_trial, small_violation
        # Watching slows both calls down; what we store must also show without it.
        if all(run_interleaved(references, plan)[1] for _ in range(4 if trial.blocked else 1)):
            wrapped = any(in_wrapper(pause.place) for pause in references.trace(last.a).pauses)
            return of_race(plan, trial, again, wrapped=wrapped)
    return None


def _shrunk(references: References, schedule: Schedule, seen: Violation, generated: bool) -> Schedule:
    def simpler(s: Schedule) -> Iterator[Schedule]:
        for simplify in (shrink.fewer_options, shrink.shorter_inputs)[: 1 + generated]:
            for old in (s.b, s.a):
                for new in simplify(old):
                    a, b, *_ = calls = [
                        new if each == old else each for each in (s.a, s.b, *s.before, *s.after)
                    ]
                    split = 2 + len(s.before)
                    yield replace(s, a=a, b=b, before=tuple(calls[2:split]), after=tuple(calls[split:]))

    def shows(candidate: Schedule) -> bool:
        try:
            again = run_interleaved(references, Interleaving((candidate,)))[1]
        except (BrokeDown, Fault):
            return False
        return again is not None and again.is_like(seen)

    return shrink.smallest(schedule, simpler, shows)


def interleave(build: Build, plan: Interleaving, watch: bool) -> list[Trial]:
    """The trials of exactly these schedules."""
    stage = Stage(build, COLD_SPIN)
    return [stage.run(schedule, watch=watch) for schedule in plan.schedules]


def suspects(schedule: Schedule, trial: Trial, violation: Violation) -> list[Write]:
    """What the other call changed under the one that went wrong."""
    ours, theirs = schedule.a.settings, schedule.b.settings
    if names := [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]:
        return [
            Write(name, repr(ours.get(name, "as built")), repr(theirs[name]), None, "B")
            if name in theirs
            else Write(name, "as built", repr(ours[name]), None, "A")
            for name in names
        ]
    writes = findings.notable(trial.writes)
    a = "A, resumed" if schedule.b_pause else "A"  # whatever it did while B stood still
    by_a, by_b = ([write for write in writes if write.by in by] for by in ((a,), ("B", "B, resumed", "C")))
    first, second = (by_a, by_b) if violation.step == len(schedule.before) + 1 else (by_b, by_a)
    return findings.lasting(first) or findings.lasting(second) or findings.net_changes(writes)


def of_race(plan: Interleaving, trial: Trial, violation: Violation, *, wrapped: bool) -> Finding:
    schedule = plan.schedules[-1]
    changes = findings.most_relevant_writes(suspects(schedule, trial, violation))
    states = {each.state for each in changes}
    pause = schedule.pause.place if schedule.pause else violation.actual.place
    if schedule.b_pause and pause and pause.is_ours:  # the other call's line says more
        pause = schedule.b_pause.place
    writes = [write for write in trial.writes if write.place and write.state in states]
    functions = findings.writers(writes)
    if pause and not writes:
        functions = [schedule.a.method if pause.is_ours else pause.function]
    role = dict(enumerate("ABC" if schedule.c else "AB")).get(violation.step - len(schedule.before))
    who = role or f"{'Then' if violation.step > len(schedule.before) else 'First'} {spell(violation.call)}"
    return findings.make(
        violation.kind,
        findings.states_of(changes),
        functions,
        **findings.evidence(who, violation, [pause, *(each.place for each in changes)]),
        changes=tuple(changes),
        remedy=_race_cure(schedule, changes, wrapped),
        blocked=trial.blocked,
        plan=plan,
    )


def _race_cure(schedule: Schedule, changes: list[Write], wrapped: bool) -> Cure:
    state = " and ".join(each.state for each in changes)
    is_set_on_a_pool = bool(changes) and all(each.place and each.place.is_ours for each in changes)
    if schedule.a.settings or schedule.b.settings or is_set_on_a_pool:
        return cures.LEASE
    if schedule.expire:
        return cures.TIMED_OUT
    if any(each.state == FILE for each in changes):
        return cures.SHARED_FILE
    is_the_backends = any(each.state.startswith("backend.") for each in changes)
    own = operations.of(schedule.a).cure_for_a_race(schedule.a, state or "its state")
    if own and not is_the_backends:
        return own
    if changes and all(each.place and in_wrapper(each.place) for each in changes):
        return cures.own_state(state)
    if schedule.pause is None:
        return cures.NO_OVERLAP_NEEDED
    if not wrapped:
        return cures.MAKE_THREAD_SAFE
    return cures.THROUGH_A_WRAPPER if changes else cures.UNSEEN_STATE
