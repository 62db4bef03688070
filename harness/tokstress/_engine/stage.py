"""Runs one schedule: pauses call A at a line, runs call B whole, resumes A."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import FrameType
from typing import Any, TypeVar

from tokstress._data.calls import Call, Outcome
from tokstress._data.history import Trial
from tokstress._data.plans import Pause, Schedule
from tokstress._engine import tracing
from tokstress._engine.frames import subject_file
from tokstress._engine.idleness import Referee
from tokstress._engine.invoke import perform
from tokstress._engine.outcomes import outcome_of

T = TypeVar("T")


def on_thread_a(play: Callable[[], T]) -> T:
    """Neither call runs on the thread that built the subject, just as in a server."""

    def unhooked() -> T:
        tracing.hook_this_thread(False)
        return play()

    return ThreadPoolExecutor(1).submit(unhooked).result()


class Stage:
    """A subject and thread B. The thread that calls `run` is A.

    B lives across schedules, or a thread-local subject would pay for a copy each time.
    `_go` and `_done` pass the turn: B's call and result belong to whoever has it.
    """

    def __init__(self, subject: Any, spin: float) -> None:
        self.subject = subject
        self.b_seconds = 0.0
        self._go, self._done = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._done.acquire()
        self._b_call: Call | None = None
        self._b_hooked = False
        self._b_result: Any = None
        self._b = threading.Thread(target=self._serve_b, name="B", daemon=True)
        self._b.start()
        self._referee = Referee(self._b, spin)
        self._known: dict[Outcome, Outcome] = {}

    def _serve_b(self) -> None:
        while self._go.acquire():
            assert self._b_call is not None
            tracing.hook_this_thread(self._b_hooked)
            started = time.perf_counter()
            self._b_result = perform(self.subject, self._b_call)
            self.b_seconds = time.perf_counter() - started
            self._done.release()

    def run(
        self, schedule: Schedule, *, watch: bool = False, survey: tracing.Surveyor | None = None
    ) -> Trial:
        """`watch` records who wrote what; `survey` listens to A in place of pausing it."""
        outcomes = [outcome_of(perform(self.subject, call)) for call in schedule.before]
        scribe = tracing.Scribe(self.subject) if watch else None
        self._b_call, self._b_hooked = schedule.b, watch
        finished: bool | None = None  # None until B has been let go

        def run_b() -> None:
            nonlocal finished
            resume_at = scribe.turn_to("B", None) if scribe else None
            self._go.release()
            finished = self._referee.finishes(self._done, schedule.patience)
            if scribe:
                scribe.turn_to("A, resumed", resume_at)

        if survey:
            survey.open()
        trap = schedule.pause and Trap(schedule.pause, run_b, scribe)
        with tracing.listening(listener) if (listener := survey or trap or scribe) else nullcontext():
            a_result = perform(self.subject, schedule.a)
            paused = finished is not None
            if scribe and not paused:
                run_b()
        if survey:
            survey.close()
        if finished is None:
            self._go.release()
        if not finished:
            self._done.acquire()
        # Read only now: a result that shares a buffer with the other call is spoilt after it returns.
        outcomes += [outcome_of(a_result), outcome_of(self._b_result)]
        outcomes += [outcome_of(perform(self.subject, call)) for call in schedule.after]
        # Equal outcomes become one object, which is then sent once for a whole batch.
        shared = tuple(self._known.setdefault(outcome, outcome) for outcome in outcomes)
        return Trial(shared, paused, paused and not finished, tuple(scribe.writes) if scribe else ())


class Trap:
    """Springs once, in whichever thread reaches the line."""

    def __init__(self, pause: Pause, interrupt: Callable[[], None], scribe: tracing.Scribe | None) -> None:
        self._place = pause.place
        self._left = pause.visit
        self._interrupt = interrupt
        self._scribe = scribe

    def wants(self, frame: FrameType) -> bool:
        if self._scribe:
            return self._scribe.wants(frame)
        return self._left > 0 and self._is_home(frame)

    def _is_home(self, frame: FrameType) -> bool:
        code = frame.f_code
        return code.co_name == self._place.function and subject_file(code.co_filename) == self._place.file

    def hear(self, frame: FrameType, event: str) -> None:
        if self._scribe:
            self._scribe.hear(frame, event)
        if frame.f_lineno == self._place.line and event == "line" and self._is_home(frame):
            self._left -= 1
            if self._left == 0:
                self._interrupt()
