"""This module reproduces a schedule in which a race went wrong, shrinks it, and finds the state to blame."""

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
"""A stored schedule lets B idle for at least this many seconds, so that load does not change a replay."""


@dataclass(frozen=True)
class Interleaving(Plan):
    """Run these schedules in order on one fresh subject. The fault shows in the last schedule."""

    schedules: tuple[Schedule, ...]
    type: Literal["interleaving"] = "interleaving"

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for schedule in self.schedules for call in schedule.calls)

    def run(self, attempt: Attempt) -> None:
        trial, violation = run_interleaved(attempt.references, self)
        attempt.count(trial.outcomes)
        if violation:
            attempt.add(findings.of_unreproduced(self, violation))

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        attempt.references.require_offered(self.calls)
        return super().replay(attempt, finding)

    def tell(self, finding: Finding, names: Names) -> tuple[Schedule, ...]:
        return self.schedules


def run_interleaved(
    references: References, plan: Interleaving, *, watch: bool = False
) -> tuple[Trial, Violation | None]:
    """Run the plan in a child. Return the trial of its last schedule, and any wrong outcome in that trial."""
    trial = references.lab.run(interleave, plan, watch)[-1]
    wrong = violations(plan.schedules[-1].calls, trial.outcomes, references.outcome, trial.may_fail)
    return trial, next(wrong, None)


def with_fixed_patience(references: References, schedule: Schedule) -> Schedule:
    """Return the schedule with a generous, rounded `patience`, so that it replays alike on a busy machine."""
    patience = max(_PATIENCE, round(2 * references.solo(schedule.b).asleep, 1))
    return replace(schedule, patience=patience)


def diagnose(
    references: References, tried: Sequence[Schedule], seen: Violation, *, generated: bool = False
) -> Finding | None:
    """Return a finding if the last schedule in `tried` goes wrong again on a fresh subject, or else None.

    Generated calls lose options and have their inputs shortened. A scenario's own calls are small already, so
    they only lose options, and only if several states are suspected.
    """
    references.require_repeatable(seen.call)
    last = with_fixed_patience(references, tried[-1])
    if found := serial.diagnose_sequence(references, [call for each in tried for call in each.calls]):
        return found
    shapes: list[tuple[Schedule, ...]]
    shapes = [(replace(last, before=(), after=()),), (replace(last, before=()),), (last,)]
    if len(tried) > 1:
        shapes.append((with_fixed_patience(references, tried[-2]), last))
    for plan in map(Interleaving, dict.fromkeys(shapes)):
        trial, again = run_interleaved(references, plan, watch=True)
        if again is None:
            continue
        if len(plan.schedules) == 1 and (generated or len(suspects(plan.schedules[0], trial, again)) > 1):
            small = Interleaving((_shrunk(references, plan.schedules[0], again, generated),))
            small_trial, small_violation = run_interleaved(references, small, watch=True)
            if small_violation is not None:
                plan, trial, again = small, small_trial, small_violation
        # Recording writes slows both calls down, so the stored schedule must also fail without recording.
        if all(run_interleaved(references, plan)[1] for _ in range(4 if trial.blocked else 1)):
            wrapped = any(in_wrapper(pause.place) for pause in references.trace(last.a).pauses)
            return of_race(plan, trial, again, wrapped=wrapped)
    return None


def _shrunk(references: References, schedule: Schedule, seen: Violation, generated: bool) -> Schedule:
    simplifiers = [shrink.fewer_options]
    if generated:
        simplifiers.append(shrink.shorter_inputs)

    def simpler(current: Schedule) -> Iterator[Schedule]:
        for simplify in simplifiers:
            for old in (current.b, current.a):
                for new in simplify(old):
                    (a, b), before, after = (
                        tuple(new if each == old else each for each in calls)
                        for calls in ((current.a, current.b), current.before, current.after)
                    )
                    yield replace(current, a=a, b=b, before=before, after=after)

    def shows(candidate: Schedule) -> bool:
        try:
            again = run_interleaved(references, Interleaving((candidate,)))[1]
        except (BrokeDown, Fault):
            return False
        return again is not None and again.is_like(seen)

    return shrink.smallest(schedule, simpler, shows)


def interleave(build: Build, plan: Interleaving, watch: bool) -> list[Trial]:
    """Run the plan's schedules on one fresh subject, and return their trials. This job runs in a child."""
    stage = Stage(build, COLD_SPIN)
    return [stage.run(schedule, watch=watch) for schedule in plan.schedules]


def suspects(schedule: Schedule, trial: Trial, violation: Violation) -> list[Write]:
    """Return the writes that probably caused the wrong outcome, preferring those made by the other call."""
    of_a, of_b = schedule.a.settings, schedule.b.settings
    if names := [name for name in {**of_a, **of_b} if of_a.get(name) != of_b.get(name)]:
        return [
            Write(name, repr(of_a.get(name, "as built")), repr(of_b[name]), None, "B")
            if name in of_b
            else Write(name, "as built", repr(of_a[name]), None, "A")
            for name in names
        ]
    writes = findings.notable(trial.writes)
    # If B was paused too, only what A wrote during that pause can have harmed B.
    a = "A, resumed" if schedule.b_pause else "A"
    by_a = [write for write in writes if write.by == a]
    by_b = [write for write in writes if write.by in ("B", "B, resumed", "C")]
    first, second = (by_a, by_b) if violation.step == len(schedule.before) + 1 else (by_b, by_a)
    return findings.lasting_changes(first) or findings.lasting_changes(second) or findings.net_changes(writes)


def of_race(plan: Interleaving, trial: Trial, violation: Violation, *, wrapped: bool) -> Finding:
    """Make the finding for a reproduced race. `wrapped` says whether call `a` runs any wrapper code."""
    schedule = plan.schedules[-1]
    changes = findings.most_relevant_writes(suspects(schedule, trial, violation))
    states = {each.state for each in changes}
    pause = schedule.pause.place if schedule.pause else violation.actual.place
    if schedule.b_pause and pause and pause.is_ours:  # A line of our own wrapper tells the user little.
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
