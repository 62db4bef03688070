"""Runs one schedule: pauses call A at a line, runs call B whole, resumes A."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cached_property
from types import FrameType
from typing import Any, TypeVar

from tokstress._core.calls import Call, Outcome
from tokstress._core.history import Trial
from tokstress._core.schedules import Pause, Schedule
from tokstress._subjects.invoke import perform
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import hooks
from tokstress._tracing.frames import file_of, subject_file
from tokstress._tracing.idleness import WaitDetector

T = TypeVar("T")


def on_thread_a(play: Callable[[], T]) -> T:
    """Neither call runs on the thread that built the subject, just as in a server."""

    def unhooked() -> T:
        hooks.hook_this_thread(False)
        return play()

    return ThreadPoolExecutor(1).submit(unhooked).result()


class _Actor:
    """A thread that makes one call whenever it is told to.

    It lives across schedules, or a thread-local subject would pay for a copy each time.
    `_go` and `stopped` pass the turn: its call and result belong to whoever has it.
    """

    def __init__(self, name: str, subject: Any, spin: float) -> None:
        self.result: Any = None
        self.seconds = 0.0
        self._go, self.stopped = _taken(), _taken()
        self._order: tuple[Call, bool]
        thread = threading.Thread(target=self._serve, args=(subject,), name=name, daemon=True)
        thread.start()
        self._detector = WaitDetector(thread, spin)

    def _serve(self, subject: Any) -> None:
        while self._go.acquire():
            call, hooked = self._order
            hooks.hook_this_thread(hooked)
            started = time.perf_counter()
            self.result = perform(subject, call)
            self.seconds = time.perf_counter() - started
            self.stopped.release()

    def start(self, call: Call, *, hooked: bool = False) -> None:
        self._order = call, hooked
        self._go.release()

    def stops(self, patience: float) -> bool:
        """False if it waits for something that another call holds."""
        return self._detector.finishes(self.stopped, patience)


def _taken() -> "threading.Lock":
    (lock := threading.Lock()).acquire()
    return lock


class Stage:
    """A subject, and threads B and C. The thread that calls `run` is A."""

    def __init__(self, subject: Any, spin: float) -> None:
        self.subject = subject
        self._spin = spin
        self._b = _Actor("B", subject, spin)
        self._known: dict[Outcome, Outcome] = {}

    @cached_property
    def _c(self) -> _Actor:
        return _Actor("C", self.subject, self._spin)

    @cached_property
    def _a(self) -> WaitDetector:
        return WaitDetector(threading.current_thread(), self._spin)

    @property
    def b_seconds(self) -> float:
        return self._b.seconds

    def run(self, schedule: Schedule, *, watch: bool = False, survey: hooks.Tracer | None = None) -> Trial:
        """`watch` records who wrote what; `survey` listens to A in place of pausing it."""
        outcomes = [outcome_of(perform(self.subject, call)) for call in schedule.before]
        log = hooks.WriteLog(self.subject) if watch else None
        others = [(self._b, schedule.b), *([(self._c, schedule.c)] if schedule.c else [])]
        second = _SecondPause(schedule, self._b, self._a, log) if schedule.b_pause else None
        waiting: list[_Actor] | None = None  # None until the others have been let go

        def run_others() -> None:
            nonlocal waiting
            waiting, resume_at = [], log.turn_to("B", None) if log else None
            for actor, call in others:
                if log and actor is not self._b:
                    log.turn_to("C", None)
                if second and actor is self._b:
                    stops = second.run_b()
                else:
                    actor.start(call, hooked=watch)
                    stops = actor.stops(schedule.patience)
                waiting += [actor] * (not stops)
            if log:
                log.turn_to("A, resumed", resume_at)
            if second and schedule.again:
                hooks.hand_over(Trap(schedule.again, second.let_b_finish, log))
            if second:
                second.a_goes_on.set()

        if survey:
            survey.open()
        trap = schedule.pause and Trap(schedule.pause, run_others, log, everywhere=bool(schedule.again))
        with hooks.listening(listener) if (listener := survey or trap or log) else nullcontext():
            a_result = perform(self.subject, schedule.a)
            paused = waiting is not None
            if log and not paused:
                run_others()
        if survey:
            survey.close()
        if second:
            second.finish()
        for actor, call in others:
            if waiting is None:
                actor.start(call)
            if waiting is None or actor in waiting:
                actor.stopped.acquire()
        # Read only now: a result that shares a buffer with the other call is spoilt after it returns.
        outcomes += [outcome_of(result) for result in (a_result, *(actor.result for actor, _ in others))]
        outcomes += [outcome_of(perform(self.subject, call)) for call in schedule.after]
        # Equal outcomes become one object, which is then sent once for a whole batch.
        shared = tuple(self._known.setdefault(outcome, outcome) for outcome in outcomes)
        return Trial(shared, paused, paused and bool(waiting), tuple(log.writes) if log else ())


class _SecondPause:
    """Stops B at a line, until A has finished or waits for it.

    B may reach that line just as it is given up for blocked. Whoever takes `_decided` first settles it.
    """

    def __init__(self, schedule: Schedule, b: _Actor, a: WaitDetector, log: hooks.WriteLog | None) -> None:
        assert schedule.b_pause
        self.a_goes_on = threading.Event()
        self._schedule, self._b, self._a = schedule, b, a
        self._trap = Trap(schedule.b_pause, self._hold, log)
        self._decided, self._a_done = threading.Lock(), _taken()
        self._is_held = False

    def run_b(self) -> bool:
        """Whether B stopped, at its line or at its end."""
        listener = hooks.hand_over(self._trap)
        self._b.start(self._schedule.b, hooked=True)
        stops = self._b.stops(self._schedule.patience)
        self._is_held = not self._decided.acquire(blocking=False)
        if self._is_held and not stops:
            self._b.stopped.acquire()
        hooks.hand_over(listener)
        return stops or self._is_held

    def _hold(self) -> None:
        if self._decided.acquire(blocking=False):
            self._b.stopped.release()
            self.a_goes_on.wait()
            self._a.finishes(self._a_done, self._schedule.patience)

    def let_b_finish(self) -> None:
        """While A stands at its second pause, unless B then waits for it."""
        hooks.hand_over(None)
        self._a_done.release()
        self._is_held = self._is_held and not self._b.stops(self._schedule.patience)

    def finish(self) -> None:
        with suppress(RuntimeError):
            self._a_done.release()
        if self._is_held:
            self._b.stopped.acquire()


class Trap:
    """Springs once, in whichever thread reaches the line."""

    def __init__(
        self,
        pause: Pause,
        interrupt: Callable[[], None],
        log: hooks.WriteLog | None,
        *,
        everywhere: bool = False,
    ) -> None:
        """With `everywhere`, it follows all of the subject's frames, for a trap that takes over from it."""
        self._everywhere = everywhere
        self._place = pause.place
        self._offset = pause.offset
        self._left = pause.visit
        self._interrupt = interrupt
        self._log = log
        if pause.offset is not None:  # Python 3.12 reports instructions only if a frame asked beforehand
            sys._getframe().f_trace_opcodes = True

    def wants(self, frame: FrameType) -> bool:
        if self._log or self._everywhere:
            return file_of(frame) is not None
        return self._left > 0 and self._is_home(frame)

    def _is_home(self, frame: FrameType) -> bool:
        code = frame.f_code
        return code.co_name == self._place.function and subject_file(code.co_filename) == self._place.file

    def hear(self, frame: FrameType, event: str) -> None:
        if self._log and event != "opcode":
            self._log.hear(frame, event)
        if frame.f_lineno != self._place.line or not self._is_home(frame):
            return
        if self._offset is not None:
            frame.f_trace_opcodes = True
        if event == "line" if self._offset is None else event == "opcode" and frame.f_lasti == self._offset:
            self._left -= 1
            if self._left == 0:
                self._interrupt()
