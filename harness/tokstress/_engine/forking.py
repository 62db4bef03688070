"""The job of a `Fork`."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any

from tokstress._data.arrivals import Forked, Patience
from tokstress._data.audits import Fork
from tokstress._data.calls import Call, Outcome
from tokstress._data.history import Breakdown
from tokstress._data.plans import Pause
from tokstress._engine import holding, tracing
from tokstress._engine.crossing import ask
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.far_side import PARALLELISM, in_background, lookout, report_stacks_to
from tokstress._engine.idleness import comes_true
from tokstress._engine.invoke import perform
from tokstress._engine.stage import Trap

_CROWD = 8
_QUIET = 0.02
_HEAD_START = 0.003
"""The CPU seconds after which a call that was let go at the backend's door is well inside."""


class _Forking:
    """One fork. It has a thread of its own, because a fork handler may rightly wait for a paused call."""

    def __init__(self, subject: Any, probes: Sequence[Call], patience: Patience) -> None:
        self._forked = threading.Event()
        self._patience = patience
        self.answer: Future[Forked] = in_background(lambda: self._run(subject, probes))

    def wait_for_the_fork(self) -> None:
        comes_true(self._forked.is_set, _QUIET, self._patience.busy)

    def _run(self, subject: Any, probes: Sequence[Call]) -> Forked:
        sys.settrace(None)
        sys.setprofile(None)
        ours, theirs = Pipe(duplex=False)
        with lookout(self._patience) as watching, ours:
            if (pid := os.fork()) == 0:
                try:
                    tracing.hand_over(None)  # its threads are not the ones that were followed
                    report_stacks_to(watching.stacks)
                    theirs.send(ask(probes, subject))
                finally:
                    os._exit(0)
            self._forked.set()
            theirs.close()
            watching.follow(pid)
            result: tuple[Outcome, ...] | Breakdown = watching.wait(in_background(ours.recv))
        os.waitpid(pid, 0)
        return Forked((), result) if isinstance(result, Breakdown) else Forked(result)


def fork(build: Build, emit: Emit, plan: Fork, pauses: Sequence[Pause], patience: Patience) -> None:
    """Emit a `Forked` for each child, until one breaks down, and last one for the parent."""
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, which is the point
    os.environ[PARALLELISM] = str(plan.parallel).lower()
    holding.catch_new_threads() if plan.running or plan.crowded else tracing.follow_new_threads()
    ask(plan.before, subject := build())
    for pause in [*pauses] or (None,):
        if plan.beside is None:
            forked = _Forking(subject, plan.probes, patience).answer.result()
        elif plan.crowded:
            forked = _beside_a_crowd(subject, plan, plan.beside, patience)
        elif pause is None:
            forked = _beside_running(subject, plan, plan.beside, patience)
        else:
            forked = _beside_paused(subject, plan, plan.beside, pause, patience)
        emit(forked)
        if forked.breakdown:
            return
    emit(Forked(ask(plan.probes, subject)))


def _beside_paused(subject: Any, plan: Fork, call: Call, pause: Pause, patience: Patience) -> Forked:
    forks: list[_Forking] = []

    def fork_here() -> None:
        forks.append(_Forking(subject, plan.probes, patience))
        forks[0].wait_for_the_fork()

    def traced() -> None:
        with tracing.listening(Trap(pause, fork_here, None)):
            perform(subject, holding.unseen(call))

    in_background(traced).result()
    return replace(forks[0].answer.result(), beside=True, place=pause.place) if forks else Forked(())


def _beside_a_crowd(subject: Any, plan: Fork, call: Call, patience: Patience) -> Forked:
    with holding.crowd(subject, call, _CROWD, _QUIET, patience.busy) as inside:
        if not inside:
            return Forked(())
        (forking := _Forking(subject, plan.probes, patience)).wait_for_the_fork()
    return replace(forking.answer.result(), beside=True)


def _beside_running(subject: Any, plan: Fork, call: Call, patience: Patience) -> Forked:
    held = holding.Held(subject, call, _QUIET, patience.busy)
    if not held.inside:
        held.finish()
        return Forked(())
    others = time.process_time() - time.thread_time()
    held.hold.release()
    comes_true(lambda: time.process_time() - time.thread_time() > others + _HEAD_START, _QUIET, 1.0)
    forking = _Forking(subject, plan.probes, patience)
    forking.wait_for_the_fork()
    held.finish()
    return replace(forking.answer.result(), beside=True, place=held.hold.place)
