"""The runner runs programs on one subject, turn by turn. It records what happens, and never judges it.

There is one way to stop an actor: whichever thread reaches the turn's stop waits there, in `_visit`. That may
be the actor's own thread, the event loop's thread, or a thread to which the actor handed its work.
"""

import itertools
import sys
import threading
from _thread import allocate_lock
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any

from tokstress._core.calls import Outcome, Place
from tokstress._core.jobs import Build
from tokstress._core.programs import LOOP, Actor, Ending, Point, Program, Run, Stop, Turn, TurnEnd
from tokstress._core.schedules import Pause
from tokstress._runner import stops
from tokstress._runner.actors import WORKING_FOR, ActorThread, Performer
from tokstress._runner.baton import Baton
from tokstress._runner.clock import Clock
from tokstress._runner.loop import SteppedLoop
from tokstress._runner.progress import Progress, Stuck
from tokstress._subjects import holding, invoke, requests
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import hooks
from tokstress._tracing.frames import file_of
from tokstress._tracing.idleness import Signal

COLD_SPIN = 0.1
"""The seconds of CPU after which a call on a fresh subject is taken to be spinning on a lock.

The value is generous, because such a call may have real work to do first, such as copying the tokenizer.
"""
_ENDED = TurnEnd("ended")


@dataclass(eq=False)
class _PausedThread:
    """A thread that is paused at a stop, until the runner sends `released`."""

    performer: Performer
    thread: int
    is_between_rounds: bool
    released: Signal = field(default_factory=Signal)
    interrupt: bool = False


@dataclass
class _CurrentTurn:
    """The turn that is under way."""

    performer: Performer
    until: Stop | None = None
    visits: int = 0
    end: TurnEnd | None = None

    def count_visit(self) -> bool:
        """Count one visit to the turn's stop, and return whether this is the visit at which to stop."""
        self.visits += 1
        return self.end is None and self.until is not None and self.visits == self.until.visit


class Runner:
    """The scheduler that runs programs on one subject.

    A process can have only one runner, since it takes over the clock and the event loop. The thread that
    creates the runner runs the programs, and makes none of the subject's calls itself. `_mutex` guards
    `_current.end`, so that a turn is not given up just as it reaches its stop.
    """

    def __init__(self, build: Build, *, exact: bool = True, spin: float = COLD_SPIN) -> None:
        """Take over the process's clock and threads, and build the subject.

        With `exact`, threads run one at a time. That is slower, but a schedule then always replays the same
        way. An actor that computes for `spin` seconds longer than usual is taken to be spinning on a lock.
        """
        self.points = dict[str, int]()
        """How many times the latest program's actors reached each kind of `Point`."""
        self._changed, self._mutex = Signal(), allocate_lock()
        self._baton = Baton(self._changed, in_use=exact)
        self._clock = Clock(self._baton, self._changed)
        self.progress = Progress(self._baton, self._clock, self._changed, spin)
        self._threads: dict[str, ActorThread] = {}
        self._loop: SteppedLoop | None = None
        self._loop_thread: int | None = None
        self._resting_tasks: list[Performer] = []
        self._errors: list[BaseException] = []
        self._paused_threads: list[_PausedThread] = []
        self._performers: Sequence[Performer] = ()
        self._current: _CurrentTurn | None = None
        self._pauses: Sequence[tuple[Performer, Pause]] = ()
        self._listener: hooks.Listener | None = None
        self._log: hooks.WriteLog | None = None
        self._paused_functions: set[str] = set()
        self._interned_outcomes: dict[Outcome, Outcome] = {}
        self._install_hooks()
        self.subject = build()
        self._is_set_up = False

    def run(
        self,
        program: Program,
        *,
        log: hooks.WriteLog | None = None,
        listener: hooks.Listener | None = None,
        while_stopped: Callable[[], None] | None = None,
    ) -> Run:
        """Run the program, and return how each call and each turn ended.

        `log` records which call writes what. `listener` is told of each line that the program's `actors` run.
        `while_stopped` is called at the end of the schedule if an actor is still paused, and may fork.
        """
        self.set_up()
        everyone = [self._performer(each, program.name_of(n)) for n, each in enumerate(program.everyone)]
        first, last = len(program.before), len(program.before) + len(program.actors)
        self.progress.patience, self._log = program.patience, log
        endings: list[Ending] = []
        turns: list[TurnEnd] = []
        stuck_at = None
        try:
            for performer in everyone[:first]:
                self._run_schedule([performer], (), [])
                endings.append(self._ending(performer))
            self._listener, self.points = listener, {}
            self._run_schedule(everyone[first:last], program.schedule, turns, while_stopped)
            self._listener, points = None, dict(self.points)
            # Results are read only now, because one that shares a buffer with another call is corrupted after
            # its own call returns.
            endings += map(self._ending, everyone[first:last])
            for performer in everyone[last:]:
                self._run_schedule([performer], (), [])
                endings.append(self._ending(performer))
            self.points = points
        except Stuck:
            assert self._current
            stuck = self._current.performer
            endings += map(self._ending, everyone[len(endings) : everyone.index(stuck) + 1])
            stuck_at = stuck.place()
            requests.skip_teardown()
        if log:
            log.record_changes()
        self._listener = self._log = None
        return Run(tuple(endings), tuple(turns), stuck_at, self._stray_errors())

    def set_up(self) -> None:
        """Run the user's `setup`, if there is one and it has not run."""
        if not self._is_set_up:
            self._is_set_up = True
            if requests.module:
                self.run(Program((Actor(requests.SETUP),)))

    def close(self) -> None:
        """Give up control of threads and time, so that the subject can be called in the usual way."""
        hooks.set_listener(None)
        self._clock.hand_back()
        self._baton.put_away()

    # The methods in this section run on the runner's own thread.

    def _performer(self, actor: Actor, name: str) -> Performer:
        if actor.thread != LOOP and actor.thread not in self._threads:
            self._threads[actor.thread] = ActorThread(actor.thread)
        return Performer(self, actor.call, name, self._threads.get(actor.thread))

    def _ending(self, performer: Performer) -> Ending:
        """Return how the performer's call ended.

        Equal outcomes share one object, so pickle sends it only once.
        """
        ending = performer.ending()
        outcome = ending.outcome and self._interned_outcomes.setdefault(ending.outcome, ending.outcome)
        return Ending(outcome, ending.may_fail, ending.is_cut_short, ending.seconds)

    def _stray_errors(self) -> tuple[Outcome, ...]:
        errors, self._errors = self._errors, []
        if self._loop:
            errors.extend(self._loop.stray_errors())
        return tuple(outcome_of(Raised(each)) for each in errors)

    def _run_schedule(
        self,
        performers: Sequence[Performer],
        schedule: Sequence[Turn],
        ends: list[TurnEnd],
        while_stopped: Callable[[], None] | None = None,
    ) -> None:
        """Run the schedule's turns and then finish every call. Each turn's end is appended to `ends`."""
        self._performers = performers
        self._pauses = [
            (performers[each.actor], each.until) for each in schedule if isinstance(each.until, Pause)
        ]
        self._paused_functions = {pause.place.function for _, pause in self._pauses}
        self._clock.ran_out.clear()
        started = self._clock.now
        for turn in schedule:
            ends.append(self._turn(performers[turn.actor], turn.until, turn.action))
        if while_stopped and self._paused_threads:
            while_stopped()
        while unfinished := [
            each for each in performers if not each.has_ended or self._paused_threads_of(each)
        ]:
            for performer in unfinished:
                self._turn(performer, None, "run")
        # A short timeout may rightly run out while a call queues behind the others. If a long one runs out,
        # the subject has lost an answer, and that is not excused.
        if len(performers) > 1 and self._clock.now - started <= len(performers) * self.progress.patience:
            for each in performers:
                ran_out = each.thread is not None and each.thread.ident in self._clock.ran_out
                each.may_fail |= ran_out or each.has_timed_out
        if performers and self._baton.in_use and threading.active_count() > len(self._threads) + 1:
            # Let the background work that the calls left behind finish before the next call starts.
            self._turn(performers[-1], None, "delay")

    def _paused_threads_of(self, performer: Performer) -> list[_PausedThread]:
        return [each for each in self._paused_threads if each.performer is performer]

    def _turn(self, performer: Performer, until: Stop | None, action: str) -> TurnEnd:
        """Apply the action of one `Turn` to the performer, and wait until the turn ends."""
        self._current = current = _CurrentTurn(performer, until)
        waits_for_performer = action != "delay" and not performer.has_ended
        if not (waits_for_performer or action == "delay" or self._paused_threads_of(performer)):
            return self._end_turn(current, _ENDED)
        if action == "cancel":
            if not performer.cancel():
                return self._end_turn(current, TurnEnd("ended" if performer.has_ended else "waits"))
        elif action != "delay":
            if performer.thread and (performer.is_suspended or not performer.has_started):
                self._baton.give(performer.thread.ident)
            performer.go_on()
        if until == Point("await", 0):
            return self._end_turn(current, TurnEnd("stopped"))
        if action != "delay":
            self._resume_paused_threads(performer, action)
        end = self._end_turn(
            current, self._wait_for_turn(current, waits_for_performer, expire=action == "expire")
        )
        if action == "cancel" and end.how == "ended":
            return replace(end, place=performer.cancelled_at)
        return end

    def _resume_paused_threads(self, performer: Performer, action: str) -> None:
        """Resume the threads that are paused in the performer's work, and the event loop if it is a task."""
        for paused in list(self._paused_threads):
            is_its_own = paused.performer is performer and action != "cancel"
            if is_its_own or (paused.is_between_rounds and not performer.thread):
                paused.interrupt = action == "interrupt" and is_its_own
                performer.may_fail |= paused.interrupt
                self._paused_threads.remove(paused)
                self._baton.give(paused.thread)
                paused.released.send()

    def _end_turn(self, current: _CurrentTurn, end: TurnEnd) -> TurnEnd:
        """End the turn with `end`, unless a thread has just reached the stop and so ended it first."""
        with self._mutex:
            current.end, self._current = current.end or end, None
        self._baton.give(None)
        if current.end.how == "stopped":
            current.performer.times_stopped += 1
        return current.end

    def _wait_for_turn(self, current: _CurrentTurn, waits_for_performer: bool, *, expire: bool) -> TurnEnd:
        """Let threads run until the turn ends or nothing more can happen, and return how the turn ended."""
        performer = current.performer

        def is_over() -> bool:
            return current.end is not None or (waits_for_performer and performer.is_resting)

        def own_thread() -> int | None:
            return performer.thread.ident if performer.thread else self._loop_thread

        if (
            expire
            or not waits_for_performer
            or self._paused_threads
            or any(each.is_suspended for each in self._performers if each is not performer)
        ):
            under_way = [each for each in self._performers if each.has_started and not each.has_ended]
            if self.progress.run_until_blocked(
                is_over, own_thread, is_patient=waits_for_performer, expire=expire
            ):
                for each in under_way:
                    each.may_fail = True
        else:
            self.progress.run_until_over(is_over, own_thread)
        if current.end or performer.has_ended:
            return current.end or _ENDED
        if waits_for_performer and performer.is_suspended:
            return TurnEnd("stopped", performer.place())
        return TurnEnd(
            "waits", performer.place(), can_time_out=waits_for_performer and bool(self._clock.waits)
        )

    # The methods in this section run on the threads that run the subject's code.

    def enter(self, performer: Performer) -> None:
        """Wait for the baton, and install on this actor's thread the hooks that its stops need."""
        self._baton.take()
        is_followed = self._baton.in_use or self._log or self._listener
        own = [pause for each, pause in self._pauses if each is performer]
        if any(each.offset is not None for each in own):
            sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if a frame asked
        hooks.hook_this_thread(bool(is_followed or own))
        current = self._current
        if current and isinstance(current.until, Point) and current.until.kind in stops.WORK:
            sys.setprofile(partial(self._hear_call, current.until.kind))

    def wants(self, frame: FrameType) -> bool:
        """Return whether the trace hook should report the lines of this frame to `hear`."""
        if self._baton.in_use or self._log:
            return file_of(frame) is not None
        if self._listener:
            return self._listener.wants(frame)
        return frame.f_code.co_name in self._paused_functions and file_of(frame) is not None

    def hear(self, frame: FrameType, event: str) -> None:
        """Handle one trace event: wait for the baton, log writes, and pause if this is the turn's stop."""
        if self._baton.in_use:
            self._baton.take()
        if event != "opcode":
            if (listener := self._listener) and listener.wants(frame):
                listener.hear(frame, event)
            if log := self._log:
                self._name_the_writer(log, frame)
                log.hear(frame, event)
        current = self._current
        is_at_a_pause = (
            current and isinstance(current.until, Pause) and stops.is_at(current.until, frame, event)
        )
        if current and is_at_a_pause and self._may_stop(current):
            self._visit(current, Place(*line) if (line := hooks.line_of(frame)) else None)
            if log := self._log:
                self._name_the_writer(log, frame)

    def _name_the_writer(self, log: hooks.WriteLog, frame: FrameType) -> None:
        """Tell the log which actor is responsible for the writes that follow.

        A background task that an earlier call started counts as working for the actor whose turn it is.
        """
        performer = WORKING_FOR.get()
        if performer not in self._performers and (current := self._current):
            performer = current.performer
        if performer:
            name = performer.name_as_a_writer
            if name != log.by:
                log.switch_writer(name, hooks.line_of(frame))

    def _may_stop(self, current: _CurrentTurn) -> bool:
        """Return whether this turn may pause the calling thread, which must not be another actor's."""
        me = threading.get_ident()
        return all(each.ident != me or each is current.performer.thread for each in self._threads.values())

    def _visit(self, current: _CurrentTurn, place: Place | None) -> None:
        """Count a visit to the turn's stop.

        At the chosen visit, end the turn and pause the calling thread.
        """
        with self._mutex:
            if not current.count_visit():
                return
            is_between_rounds = current.until == Point("await", current.visits)
            paused = _PausedThread(current.performer, threading.get_ident(), is_between_rounds)
            self._paused_threads.append(paused)
            self._baton.drop()
            current.end = TurnEnd("stopped", place)
        self._changed.send()
        paused.released.wait()
        self._baton.take()
        if paused.interrupt:
            raise KeyboardInterrupt

    def _reach_point(self, kind: str) -> _CurrentTurn | None:
        """Count a visit to a `Point` of this kind.

        Return the current turn if it stops at that kind of point.
        """
        self.points[kind] = self.points.get(kind, 0) + 1
        current = self._current
        if current and isinstance(current.until, Point) and current.until.kind == kind:
            return current
        return None

    def _hear_call(self, point: str, frame: FrameType, event: str, arg: Any) -> None:
        if stops.is_at_work(point, frame, event, arg):
            sys.setprofile(None)
            if current := self._reach_point(point):
                self._visit(current, holding.place_of(frame))

    def stops_at_yield(self, performer: Performer) -> bool:
        current = self._reach_point("yield")
        return current is not None and current.performer is performer and current.count_visit()

    def rest(self, performer: Performer) -> None:
        if performer.thread:
            self._baton.drop()
            performer.is_resting = True
            self._changed.send()
        else:  # the loop must finish its round first
            self._resting_tasks.append(performer)

    def _between_rounds(self) -> None:
        self._loop_thread = threading.get_ident()
        resting, self._resting_tasks = self._resting_tasks, []
        current = self._current
        ends_turn = current is not None and current.performer in resting
        if ends_turn:
            self._baton.drop()
        for each in resting:
            each.is_resting = True
            self._changed.send()
        if not ends_turn and self._baton.is_held_here and (current := self._reach_point("await")):
            self._visit(current, current.performer.place())

    def _run_pool_job(
        self, work: Callable[[], Any], number: int, owner: Performer | None, place: Place
    ) -> Any:
        """Run a job that the subject gave to a thread pool, after taking the baton and offering a stop."""
        me = threading.get_ident()
        self._baton.jobs[me] = number
        self._baton.drop()
        self._baton.take()
        WORKING_FOR.set(owner)
        if current := self._reach_point("job"):
            self._visit(current, place)
        return work()

    def _install_hooks(self) -> None:
        real_submit, numbers = ThreadPoolExecutor.submit, itertools.count(1)

        def submit(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **options: Any) -> Future[Any]:
            work: Callable[[], Any] = partial(function, *args, **options)
            if self._baton.in_use and (place := holding.place_of(sys._getframe(1))):
                work = partial(self._run_pool_job, work, next(numbers), WORKING_FOR.get(), place)
            return real_submit(pool, work)

        def new_loop() -> SteppedLoop:
            self._loop = SteppedLoop(self._baton, self._clock, self._between_rounds)
            return self._loop

        def note_error(failure: threading.ExceptHookArgs) -> None:
            if failure.exc_value:
                self._errors.append(failure.exc_value)

        ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]
        invoke.new_event_loop, threading.excepthook = new_loop, note_error
        hooks.follow_new_threads()
        hooks.set_listener(self)
        requests.before_teardown(self.close)
