"""From a wrong outcome to its cause: brings it back on a fresh subject, shrinks it, and watches it happen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokstress._check import findings, shrink
from tokstress._check.references import Fault, References
from tokstress._data.calls import Call
from tokstress._data.history import Trial
from tokstress._data.plans import Interleaving, Schedule, Serial
from tokstress._data.report import Finding
from tokstress._engine import explorer, serial
from tokstress._engine.frames import in_wrapper
from tokstress._engine.oracle import Violation, violations
from tokstress._runner.child import BrokeDown

_PATIENCE = 0.05
"""A stored schedule gives B this long at least, so that a replay does not depend on the machine's load."""
_NEVER = float("inf")


def run_serially(references: References, calls: Sequence[Call]) -> Violation | None:
    outcomes = references.lab.run(serial.in_order, calls, _NEVER)
    return next(violations(calls, outcomes, references.outcome), None)


def run_interleaved(
    references: References, plan: Interleaving, *, watch: bool = False
) -> tuple[Trial, Violation | None]:
    trial: Trial = references.lab.run(explorer.interleave, plan, watch)[-1]
    return trial, next(violations(plan.schedules[-1].calls, trial.outcomes, references.outcome), None)


def steady(references: References, schedule: Schedule) -> Schedule:
    patience = max(_PATIENCE, round(2 * references.solo(schedule.b).asleep, 1))
    return replace(schedule, patience=patience)


def history(references: References, calls: Sequence[Call]) -> Finding | None:
    """The finding, if these calls go wrong one after another with no threads at all."""
    seen = run_serially(references, calls)
    if seen is None:
        return None
    references.require_repeatable(seen.call)
    evidence = {(start := tuple(calls[: seen.step + 1])): seen}

    def shows(candidate: tuple[Call, ...]) -> bool:
        try:
            again = run_serially(references, candidate)
        except (BrokeDown, Fault):
            return False
        if again is None or again.step != len(candidate) - 1 or not _alike(again, seen):
            return False
        evidence[candidate] = again
        return True

    def simpler(calls: tuple[Call, ...]) -> Iterator[tuple[Call, ...]]:
        for simplify in (shrink.fewer_options, shrink.shorter_inputs):
            for call in list(dict.fromkeys(calls))[-4:]:
                for new in simplify(call):
                    # A cache that mixes two calls up needs them to keep the same input.
                    yield tuple(
                        replace(c, args=new.args) if c.args == call.args != new.args else c for c in calls
                    )
                    yield tuple(new if each == call else each for each in calls)

    best = shrink.smallest(shrink.smallest(start, shrink.fewer, shows), simpler, shows)
    writes = references.lab.run(serial.leftovers, best)
    return findings.of_history(Serial(best), writes, evidence[best])


def race(
    references: References, tried: Sequence[Schedule], seen: Violation, *, generated: bool = False
) -> Finding | None:
    """The finding, if the last of the schedules tried goes wrong again on a fresh subject.

    Generated calls are shrunk in full. A scenario's own calls are small already, and keep their look.
    """
    references.require_repeatable(seen.call)
    last = steady(references, tried[-1])
    if found := history(references, [call for each in tried for call in each.calls]):
        return found
    shapes: list[tuple[Schedule, ...]]
    shapes = [(replace(last, before=(), after=()),), (replace(last, before=()),), (last,)]
    if len(tried) > 1:
        shapes.append((steady(references, tried[-2]), last))
    for plan in map(Interleaving, dict.fromkeys(shapes)):
        trial, again = run_interleaved(references, plan, watch=True)
        if again is None:
            continue
        if len(plan.schedules) == 1 and (
            generated or len(findings.suspects(plan.schedules[0], trial, again)) > 1
        ):
            small = Interleaving((_shrunk(references, plan.schedules[0], again, generated),))
            small_trial, small_violation = run_interleaved(references, small, watch=True)
            if small_violation is not None:
                plan, trial, again = small, small_trial, small_violation
        # Watching slows both calls down; what we store must also show without it.
        if all(run_interleaved(references, plan)[1] for _ in range(4 if trial.blocked else 1)):
            wrapped = any(in_wrapper(pause.place) for pause in references.trace(last.a).pauses)
            return findings.of_race(plan, trial, again, wrapped=wrapped)
    return None


def _alike(one: Violation, other: Violation) -> bool:
    return (one.kind, one.expected.raised) == (other.kind, other.expected.raised)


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
        return again is not None and _alike(again, seen)

    return shrink.smallest(schedule, simpler, shows)
