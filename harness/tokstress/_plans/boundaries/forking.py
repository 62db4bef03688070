"""The job of a `Fork`."""

from __future__ import annotations

import os
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from typing import TYPE_CHECKING, Any

from tokstress._core.calls import DECODE, Call, Outcome, Place
from tokstress._core.history import Breakdown
from tokstress._core.jobs import Build, Emit
from tokstress._core.schedules import Pause
from tokstress._plans.boundaries.sending import running
from tokstress._plans.race.stage import Trap
from tokstress._subjects import holding
from tokstress._subjects.invoke import ask, perform
from tokstress._tracing import hooks
from tokstress._tracing.idleness import comes_true
from tokstress._transports.arrival import Timeouts
from tokstress._transports.remote import PARALLELISM, in_background, report_stacks_to, watchdog

if TYPE_CHECKING:
    from tokstress._plans.boundaries.fork import Fork

_CROWD = 8
_QUIET = 0.02
_CHANCES = 12
_HEAD_START = 0.003
"""The CPU seconds after which a call that was let go at the backend's door is well inside."""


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

    def __init__(self, subject: Any, probes: Sequence[Call], patience: Timeouts) -> None:
        self._forked = threading.Event()
        self._patience = patience
        self.answer: Future[Forked] = in_background(lambda: self._run(subject, probes))

    def wait_for_the_fork(self) -> None:
        comes_true(self._forked.is_set, _QUIET, self._patience.busy)

    def _run(self, subject: Any, probes: Sequence[Call]) -> Forked:
        sys.settrace(None)
        sys.setprofile(None)
        ours, theirs = Pipe(duplex=False)
        with watchdog(self._patience) as watching, ours:
            if (pid := os.fork()) == 0:
                try:
                    hooks.hand_over(None)  # its threads are not the ones that were followed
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


def fork(build: Build, emit: Emit[Forked], plan: Fork, pauses: Sequence[Pause], patience: Timeouts) -> None:
    """Emit a `Forked` for each child, until one breaks down, and last one for the parent."""
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, which is the point
    os.environ[PARALLELISM] = str(plan.parallel).lower()
    holding.catch_new_threads() if plan.running or plan.crowded else hooks.follow_new_threads()
    ask(plan.before, subject := build())
    for pause in [*pauses] or (None,):
        if plan.beside is None:
            forked = _Forking(subject, plan.probes, patience).answer.result()
        elif plan.crowded:
            forked = _beside_a_crowd(subject, plan, plan.beside, patience)
        elif plan.running and plan.beside.method == DECODE:
            forked = _beside_decoding(subject, plan, plan.beside, patience)
        elif pause is None:
            forked = _beside_running(subject, plan, plan.beside, patience)
        else:
            forked = _beside_paused(subject, plan, plan.beside, pause, patience)
        emit(forked)
        if forked.breakdown:
            return
    emit(Forked(ask(plan.probes, subject)))


def _beside_paused(subject: Any, plan: Fork, call: Call, pause: Pause, patience: Timeouts) -> Forked:
    forks: list[_Forking] = []

    def fork_here() -> None:
        forks.append(_Forking(subject, plan.probes, patience))
        forks[0].wait_for_the_fork()

    def traced() -> None:
        with hooks.listening(Trap(pause, fork_here, None)):
            perform(subject, holding.unseen(call))

    in_background(traced).result()
    return replace(forks[0].answer.result(), beside=True, place=pause.place) if forks else Forked(())


def _beside_a_crowd(subject: Any, plan: Fork, call: Call, patience: Timeouts) -> Forked:
    with holding.crowd(subject, call, _CROWD, _QUIET, patience.busy) as inside:
        if not inside:
            return Forked(())
        (forking := _Forking(subject, plan.probes, patience)).wait_for_the_fork()
    return replace(forking.answer.result(), beside=True)


def _beside_running(subject: Any, plan: Fork, call: Call, patience: Timeouts) -> Forked:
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


def _beside_decoding(subject: Any, plan: Fork, call: Call, patience: Timeouts) -> Forked:
    """No line stops inside a native engine. But one lets go of the GIL, so that is where a fork finds it."""
    threading.setprofile(None)
    with running(subject, call):
        for _ in range(_CHANCES):
            if (forked := _Forking(subject, plan.probes, patience).answer.result()).breakdown:
                break
    return replace(forked, beside=True)
