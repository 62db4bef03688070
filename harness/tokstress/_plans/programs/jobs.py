"""These jobs run programs in a child process, to learn where a call can be stopped and to try schedules."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from tokstress._core.calls import Place
from tokstress._core.history import Write
from tokstress._core.jobs import Build, Emit
from tokstress._core.programs import LOOP, Actor, Program, Run
from tokstress._core.schedules import Pause
from tokstress._runner.runner import COLD_SPIN, Runner
from tokstress._subjects import invoke
from tokstress._tracing import heartbeat, hooks
from tokstress._tracing.frames import in_users_wrapper

EARLIER = "an earlier call"
"""This is named as the writer of any write that was made before the last program."""


@dataclass(frozen=True)
class Pace:
    """A pace limits how long a program's calls may take. It is derived from how long they take alone."""

    compute: float
    """The seconds of CPU that a call may use before we assume that it is spinning on a lock."""
    stuck_after: float
    """The seconds for which a call may be idle before it counts as stuck."""


@dataclass(frozen=True)
class Survey:
    """A survey lists the places at which one call can be stopped."""

    lines: tuple[Pause, ...]
    """The lines of the user's own code that the call runs, and any other line next to a write."""
    near_writes: frozenset[Pause]
    handed_over: frozenset[Place]
    """The lines that ran on another thread than the caller's, such as a worker of a thread pool."""
    points: Mapping[str, int]
    """The number of times that the call reaches each kind of `Point`."""
    asleep: float
    """The seconds for which the call sleeps, or waits for a timer."""


class _Surveyor(hooks.Tracer):
    """This tracer also notes which lines run on another thread than the caller's."""

    def __init__(self, subject: Any, own_thread: str) -> None:
        super().__init__(subject)
        self.handed_over: set[Place] = set()
        self._own_thread = invoke.LOOP_THREAD if own_thread == LOOP else own_thread

    def hear(self, frame: FrameType, event: str) -> None:
        super().hear(frame, event)
        if threading.current_thread().name != self._own_thread and (line := hooks.line_of(frame)):
            self.handed_over.add(Place(*line))


def _runner(build: Build, pace: Pace) -> Runner:
    runner = Runner(build, spin=COLD_SPIN + pace.compute)
    runner.set_up()
    runner.progress.stuck_after = pace.stuck_after
    return runner


def survey(build: Build, actor: Actor, primers: Sequence[Actor], pace: Pace) -> Survey:
    """Trace the call on a fresh subject, and again after each primer.

    A primer is another call, which may leave state that the traced call then has to overwrite.
    """
    runner = _runner(build, pace)
    lines, near_writes, handed_over = dict[Pause, None](), set[Pause](), set[Place]()
    points, asleep = dict[str, int](), 0.0
    for before in ((), *((each,) for each in primers)):
        if runner.run(Program((), before=before)).is_stuck:
            break
        surveyor = _Surveyor(runner.subject, actor.thread)
        surveyor.open()
        slept = runner.progress.asleep
        run = runner.run(Program((actor,)), listener=surveyor)
        surveyor.close()
        trace = surveyor.trace()
        near = {each for each in trace.near_writes if not each.place.is_ours}
        lines |= dict.fromkeys(each for each in trace.pauses if each in near or in_users_wrapper(each.place))
        near_writes |= near
        handed_over |= surveyor.handed_over
        points |= {kind: max(visits, points.get(kind, 0)) for kind, visits in runner.points.items()}
        asleep = max(asleep, runner.progress.asleep - slept)
        if run.is_stuck:
            break
    return Survey(tuple(lines), frozenset(near_writes), frozenset(handed_over), points, asleep)


def play(build: Build, emit: Emit[tuple[Run, float]], programs: Sequence[Program], pace: Pace) -> None:
    """Run the programs in order on one subject, until one gets stuck. Emit each run and its seconds."""
    runner = _runner(build, pace)
    for step, program in enumerate(programs):
        heartbeat.mark(step)
        started = time.process_time() + runner.progress.asleep
        run = runner.run(program)
        emit((run, time.process_time() + runner.progress.asleep - started))
        if run.is_stuck:
            return


def watch(build: Build, programs: Sequence[Program], pace: Pace) -> list[Write]:
    """Run the programs in order on one subject, and return the writes that their calls make."""
    runner = _runner(build, pace)
    log = hooks.WriteLog(runner.subject)
    *earlier, last = programs
    for program in earlier:
        if runner.run(program, log=log).is_stuck:
            return log.writes
    log.writes = [replace(each, by=EARLIER) for each in log.writes]
    runner.run(last, log=log)
    return log.writes
