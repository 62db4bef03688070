"""The job of a `Fork`."""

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
from tokstress._plans.boundaries.sending import running
from tokstress._runner.runner import Runner
from tokstress._subjects import holding
from tokstress._subjects.invoke import ask
from tokstress._tracing import hooks
from tokstress._tracing.idleness import wait_until
from tokstress._transports.arrival import Timeouts
from tokstress._transports.remote import PARALLELISM, in_background, report_stacks_to, watchdog

_CROWD = 8
_QUIET = 0.02
_CHANCES = 12
_CHANCES_FOR_A_VERDICT = 72
"""A native call often ends while the memory is being copied, so as few as one fork in 12 may catch it."""
_ENOUGH_IN_TIME = 4
_NEARLY_ALL = 0.9
_HEAD_START = 0.003
"""The CPU seconds after which a call that was let go at the backend's door is well inside."""


@dataclass(frozen=True)
class ForkSetup:
    """What happens before, beside and after a fork."""

    probes: tuple[Call, ...]
    before: tuple[Call, ...] = ()
    beside: Call | None = None
    """Another thread is making this call: paused at each of its lines in turn, or `running`."""
    running: bool = False
    crowded: bool = False
    """Several threads stand still in that call instead, as many as the subject lets in."""
    parallel: bool = False
    """`TOKENIZERS_PARALLELISM` is on."""


@dataclass(frozen=True)
class Forked:
    outcomes: tuple[Outcome, ...]
    breakdown: Breakdown | None = None
    beside: bool = False
    """Another thread's call was under way."""
    place: Place | None = None
    """Where that call stood."""


class _Forking:
    """One fork. It has a thread of its own, because a fork handler may rightly wait for a paused call."""

    def __init__(
        self, subject: Any, probes: Sequence[Call], patience: Timeouts, clock: Callable[[], float] = float
    ) -> None:
        self._clock = clock
        self.asked_at = self.done_at = 0.0
        self._forked = threading.Event()
        self._patience = patience
        self.answer: Future[Forked] = in_background(lambda: self._run(subject, probes))

    def wait_for_the_fork(self) -> None:
        wait_until(self._forked.is_set, _QUIET, self._patience.busy)

    def _run(self, subject: Any, probes: Sequence[Call]) -> Forked:
        sys.settrace(None)
        sys.setprofile(None)
        ours, theirs = Pipe(duplex=False)
        with watchdog(self._patience) as watching, ours:
            self.asked_at = self._clock()
            if (pid := os.fork()) == 0:
                try:
                    hooks.set_listener(None)  # its threads are not the ones that were followed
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
    patience: Timeouts,
    strict: bool,
) -> None:
    """Emit a `Forked` for each child, until one breaks down, and last one for the parent."""
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, which is the point
    os.environ[PARALLELISM] = str(plan.parallel).lower()
    if pauses:
        runner = Runner(build, exact=False)
        runner.run(Program((), before=tuple(map(Actor, plan.before))))
        subject, forks = runner.subject, _beside_paused(runner, plan, pauses, patience)
    else:
        if plan.running or plan.crowded:
            holding.catch_new_threads()
        ask(plan.before, subject := build())
        forks = _forks(subject, plan, patience, strict)
    with closing(forks):
        for forked in forks:
            emit(forked)
            if forked.breakdown:
                return
    emit(Forked(ask(plan.probes, subject)))


def _forks(subject: Any, plan: ForkSetup, patience: Timeouts, strict: bool) -> Generator[Forked, None, None]:
    if plan.beside is None:
        yield _Forking(subject, plan.probes, patience).answer.result()
    elif plan.crowded:
        yield _beside_a_crowd(subject, plan, plan.beside, patience)
    elif plan.running and operations.of(plan.beside).is_a_loop:
        chances = _CHANCES_FOR_A_VERDICT if strict else _CHANCES
        yield from _beside_a_loop(subject, plan, plan.beside, patience, chances)
    else:
        yield from _beside_running(subject, plan, plan.beside, patience)


def _beside_paused(
    runner: Runner, plan: ForkSetup, pauses: Sequence[Pause], patience: Timeouts
) -> Generator[Forked, None, None]:
    assert plan.beside
    forks: list[_Forking] = []

    def fork_here() -> None:
        forks.append(_Forking(runner.subject, plan.probes, patience))
        forks[-1].wait_for_the_fork()

    for pause in pauses:
        runner.run(Program((Actor(holding.unseen(plan.beside)),), (Turn(0, pause),)), while_stopped=fork_here)
        yield replace(forks.pop().answer.result(), beside=True, place=pause.place) if forks else Forked(())
    runner.close()


def _beside_a_crowd(subject: Any, plan: ForkSetup, call: Call, patience: Timeouts) -> Forked:
    with holding.crowd(subject, call, _CROWD, _QUIET, patience.busy) as inside:
        if not inside:
            return Forked(())
        (forking := _Forking(subject, plan.probes, patience)).wait_for_the_fork()
    return replace(forking.answer.result(), beside=True)


def _beside_running(subject: Any, plan: ForkSetup, call: Call, patience: Timeouts) -> Iterator[Forked]:
    """Nothing holds a call still inside the backend, and on a busy machine it may end before the fork.

    So forks are repeated until the call's own CPU time shows that one fell inside it. That never shows
    where a fork handler waits for the call; there, a few that were asked for in time have to do.
    """
    head_start, in_time = _HEAD_START, 0
    for _ in range(_CHANCES):
        held = holding.Held(subject, call, _QUIET, patience.busy)
        if not held.inside:
            held.finish()
            return
        forking = _fork_after(head_start, held.hold, subject, plan, patience)
        held.finish()
        nearly_done = _NEARLY_ALL * held.hold.cpu_seconds()
        forked = forking.answer.result()
        beside = forking.asked_at < nearly_done or bool(forked.breakdown)
        yield replace(forked, beside=beside, place=held.hold.place)
        head_start, in_time = min(head_start, nearly_done / 4), in_time + beside
        if forking.done_at < nearly_done or in_time == _ENOUGH_IN_TIME:
            return


def _fork_after(
    seconds: float, hold: holding.Hold, subject: Any, plan: ForkSetup, patience: Timeouts
) -> _Forking:
    hold.release()
    wait_until(lambda: hold.cpu_seconds() > seconds, _QUIET, patience.busy)
    (forking := _Forking(subject, plan.probes, patience, hold.cpu_seconds)).wait_for_the_fork()
    return forking


def _beside_a_loop(
    subject: Any, plan: ForkSetup, call: Call, patience: Timeouts, chances: int
) -> Iterator[Forked]:
    """A loop cannot be held inside native code. That code releases the GIL, so a fork often meets it."""
    threading.setprofile(None)
    with running(subject, call):
        for _ in range(chances):
            yield replace(_Forking(subject, plan.probes, patience).answer.result(), beside=True)
