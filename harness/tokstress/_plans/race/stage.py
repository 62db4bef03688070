"""This module runs a race's `Schedule` as a program, in which A, B and C each have a thread of their own."""

from dataclasses import replace

from tokstress._core.history import Trial
from tokstress._core.jobs import Build
from tokstress._core.programs import Actor, Program, Run, Turn
from tokstress._core.schedules import Schedule
from tokstress._runner.runner import Runner
from tokstress._tracing import hooks

_A, _B, _C = range(3)


def program_of(schedule: Schedule) -> Program:
    """Translate a race's schedule into a program for the runner."""
    turns = [Turn(_A, schedule.pause), Turn(_B, schedule.b_pause)]
    if schedule.expire:
        turns.append(Turn(_B, action="expire"))
    if schedule.c:
        turns.append(Turn(_C))
    if schedule.again:
        turns += [Turn(_A, schedule.again), Turn(_B)]
    racers = zip((schedule.a, schedule.b, schedule.c), "ABC", strict=True)
    return Program(
        tuple(Actor(call, thread) for call, thread in racers if call),
        tuple(turns),
        tuple(map(Actor, schedule.before)),
        tuple(map(Actor, schedule.after)),
        schedule.patience,
    )


class Stage:
    """A stage runs the schedules of races, one after another, on one subject.

    It uses the runner's faster, inexact mode. Races are many, and only one thread runs at a time unless B is
    blocked.
    """

    def __init__(self, build: Build, spin: float) -> None:
        self._runner = Runner(build, exact=False, spin=spin)
        self.subject = self._runner.subject
        self.b_seconds = 0.0
        """The seconds that B took in the latest schedule."""

    def run(self, schedule: Schedule, *, watch: bool = False, survey: hooks.Tracer | None = None) -> Trial:
        """Run one schedule.

        With `watch`, record who wrote what. With `survey`, trace A and do not pause it.
        """
        program, log = program_of(schedule), None
        if survey:
            run = self._run_traced(program, survey)
        elif watch:
            self._runner.set_up()
            log = hooks.WriteLog(self.subject)
            run = self._runner.run(program, log=log)
        else:
            run = self._runner.run(program)
        self.b_seconds = run.endings[len(schedule.before) + _B].seconds
        paused = bool(run.turns) and run.turns[_A].how == "stopped"
        others = [end for turn, end in zip(program.schedule, run.turns, strict=False) if turn.actor != _A]
        # The trial is blocked if B or C waits while A is paused, unless that wait is made to expire.
        first = 1 if schedule.expire else 0
        during_pause = others[first : first + (2 if schedule.c else 1)]
        writes = [each for each in log.writes if not each.by.startswith("call")] if log else []
        return Trial(
            run.outcomes,
            paused,
            blocked=paused and any(each.how == "waits" for each in during_pause),
            writes=tuple(writes),
            can_time_out=paused and others[0].can_time_out,
            may_fail=frozenset(n for n, each in enumerate(run.endings) if each.may_fail),
        )

    def _run_traced(self, program: Program, survey: hooks.Tracer) -> Run:
        a, *others = program.actors
        before = self._runner.run(Program((), before=program.before))
        survey.open()
        run = self._runner.run(Program((a,)), listener=survey)
        survey.close()
        after = self._runner.run(Program((), after=(*others, *program.after)))
        return replace(run, endings=(*before.endings, *run.endings, *after.endings))
