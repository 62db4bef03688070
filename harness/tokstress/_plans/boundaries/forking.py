"""This module has the job of a `Fork` plan, which forks the subject's process and calls both sides."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from typing import Any

from tokstress._core import operations
from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.history import Breakdown
from tokstress._core.jobs import Build, Emit
from tokstress._core.programs import Actor, Program, Turn
from tokstress._core.schedules import Pause
from tokstress._plans.boundaries.sending import calling_in_background
from tokstress._runner.runner import Runner
from tokstress._subjects import holding
from tokstress._subjects.invoke import ask
from tokstress._tracing import hooks
from tokstress._tracing.idleness import wait_until
from tokstress._transports.arrival import Timeouts
from tokstress._transports.remote import PARALLELISM, in_background, report_stacks_to, watchdog

_CROWD = 8
"""The most threads that are held inside the tokenizer during a fork."""
_QUIET = 0.02
_CHANCES = 12
"""The most forks to try beside a running call, which may end before a fork catches it."""
_CHANCES_FOR_A_VERDICT = 72
"""The number of forks beside a decoding loop when the user chose the scenario by its id.

A native call often ends while the memory is being copied, so as few as one fork in 12 may catch it.
"""
_ENOUGH_IN_TIME = 4
"""Stop forking once this many forks have been requested while the other call was still running."""
_NEARLY_ALL = 0.9
"""A call counts as still running until it has used this fraction of its total CPU time."""
_HEAD_START = 0.003
"""A call that is released as it enters the backend is well inside after this many seconds of CPU."""


@dataclass(frozen=True)
class ForkSetup:
    """This says which calls are made before a fork, during it, and after it."""

    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    beside: Call | None = None
    """Another thread makes this call during the fork.

    By default it is paused at each of its lines in turn.
    """
    running: bool = False
    """Whether the call `beside` keeps running during the fork, and is not paused."""
    crowded: bool = False
    """Whether several threads are held inside the call `beside`, as many as the subject lets in."""
    parallel: bool = False
    """Whether `TOKENIZERS_PARALLELISM` is on."""


@dataclass(frozen=True)
class Forked:
    """This records what one process, a child or the parent, answered after a fork."""

    outcomes: tuple[Outcome, ...]
    breakdown: Breakdown | None = None
    beside: bool = False
    """Whether another thread's call was under way at the fork."""
    place: Place | None = None
    """The line at which the other thread's call stood at the fork."""


class _Forking:
    """This class makes one fork, and collects the child's answers.

    It forks on a thread of its own, because a sound fork handler may wait for a paused call to end.
    """

    def __init__(
        self, subject: Any, probes: Sequence[Call], timeouts: Timeouts, clock: Callable[[], float] = float
    ) -> None:
        self._clock = clock
        self.asked_at = self.done_at = 0.0
        self._forked = threading.Event()
        self._timeouts = timeouts
        self.answer: Future[Forked] = in_background(lambda: self._run(subject, probes))

    def wait_for_the_fork(self) -> None:
        wait_until(self._forked.is_set, _QUIET, self._timeouts.busy)

    def _run(self, subject: Any, probes: Sequence[Call]) -> Forked:
        sys.settrace(None)
        sys.setprofile(None)
        ours, theirs = Pipe(duplex=False)
        with watchdog(self._timeouts) as watching, ours:
            self.asked_at = self._clock()
            if (pid := os.fork()) == 0:
                try:
                    hooks.set_listener(None)  # The threads that were being traced are not in the child.
                    report_stacks_to(watching.stacks)
                    theirs.send(ask(probes, subject))
                finally:
                    os._exit(0)
            self.done_at = self._clock()
            self._forked.set()
            theirs.close()
            watching.follow(pid)
            result: tuple[Outcome, ...] | Breakdown = watching.wait(in_background(ours.recv))
        os.waitpid(pid, 0)
        return Forked((), result) if isinstance(result, Breakdown) else Forked(result)


def fork(
    build: Build,
    emit: Emit[Forked],
    plan: ForkSetup,
    pauses: Sequence[Pause],
    timeouts: Timeouts,
    strict: bool,
) -> None:
    """Emit a `Forked` for each child. Unless a child breaks down, emit a last `Forked` for the parent."""
    warnings.simplefilter("ignore", DeprecationWarning)  # We fork with threads running on purpose.
    os.environ[PARALLELISM] = str(plan.parallel).lower()
    if pauses:
        runner = Runner(build, exact=False)
        runner.run(Program((), before=tuple(map(Actor, plan.before))))
        subject, forks = runner.subject, _beside_paused(runner, plan, pauses, timeouts)
    else:
        if plan.running or plan.crowded:
            holding.catch_new_threads()
        subject = build()
        ask(plan.before, subject)
        forks = _forks(subject, plan, timeouts, strict)
    with closing(forks):
        for forked in forks:
            emit(forked)
            if forked.breakdown:
                return
    emit(Forked(ask(plan.probes, subject)))


def _forks(subject: Any, plan: ForkSetup, timeouts: Timeouts, strict: bool) -> Generator[Forked, None, None]:
    if plan.beside is None:
        yield _Forking(subject, plan.probes, timeouts).answer.result()
    elif plan.crowded:
        yield _beside_a_crowd(subject, plan, plan.beside, timeouts)
    elif plan.running and operations.of(plan.beside).is_a_loop:
        chances = _CHANCES_FOR_A_VERDICT if strict else _CHANCES
        yield from _beside_a_loop(subject, plan, plan.beside, timeouts, chances)
    else:
        yield from _beside_running(subject, plan, plan.beside, timeouts)


def _beside_paused(
    runner: Runner, plan: ForkSetup, pauses: Sequence[Pause], timeouts: Timeouts
) -> Generator[Forked, None, None]:
    assert plan.beside
    forks: list[_Forking] = []

    def fork_here() -> None:
        forks.append(_Forking(runner.subject, plan.probes, timeouts))
        forks[-1].wait_for_the_fork()

    for pause in pauses:
        runner.run(Program((Actor(holding.unseen(plan.beside)),), (Turn(0, pause),)), while_stopped=fork_here)
        if forks:
            yield replace(forks.pop().answer.result(), beside=True, place=pause.place)
        else:  # The call did not reach this line.
            yield Forked(())
    runner.close()


def _beside_a_crowd(subject: Any, plan: ForkSetup, call: Call, timeouts: Timeouts) -> Forked:
    with holding.crowd(subject, call, _CROWD, _QUIET, timeouts.busy) as inside:
        if not inside:
            return Forked(())
        forking = _Forking(subject, plan.probes, timeouts)
        forking.wait_for_the_fork()
    return replace(forking.answer.result(), beside=True)


def _beside_running(subject: Any, plan: ForkSetup, call: Call, timeouts: Timeouts) -> Iterator[Forked]:
    """Fork while another thread runs inside the backend, and yield each child's answers.

    We cannot pause a call inside the backend, and on a busy machine the call may end before the fork. So we
    fork again until the call's own CPU time shows that a fork fell inside the call. That never happens if a
    fork handler waits for the call, so we also stop after a few forks that were requested in time.
    """
    head_start, in_time = _HEAD_START, 0
    for _ in range(_CHANCES):
        held = holding.Held(subject, call, _QUIET, timeouts.busy)
        if not held.inside:
            held.finish()
            return
        forking = _fork_after(head_start, held.hold, subject, plan, timeouts)
        held.finish()
        nearly_done = _NEARLY_ALL * held.hold.cpu_seconds()
        forked = forking.answer.result()
        beside = forking.asked_at < nearly_done or bool(forked.breakdown)
        yield replace(forked, beside=beside, place=held.hold.place)
        head_start = min(head_start, nearly_done / 4)
        if beside:
            in_time += 1
        if forking.done_at < nearly_done or in_time == _ENOUGH_IN_TIME:
            return


def _fork_after(
    seconds: float, hold: holding.Hold, subject: Any, plan: ForkSetup, timeouts: Timeouts
) -> _Forking:
    """Release the held call, let it compute for `seconds` of CPU, and then fork."""
    hold.release()
    wait_until(lambda: hold.cpu_seconds() > seconds, _QUIET, timeouts.busy)
    forking = _Forking(subject, plan.probes, timeouts, hold.cpu_seconds)
    forking.wait_for_the_fork()
    return forking


def _beside_a_loop(
    subject: Any, plan: ForkSetup, call: Call, timeouts: Timeouts, chances: int
) -> Iterator[Forked]:
    """Fork many times while other threads run a decoding loop, and yield each child's answers.

    A loop cannot be held inside native code. But that code releases the GIL, so a fork often falls inside it.
    """
    threading.setprofile(None)
    with calling_in_background(subject, call):
        for _ in range(chances):
            yield replace(_Forking(subject, plan.probes, timeouts).answer.result(), beside=True)
