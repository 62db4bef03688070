"""Runs programs on one subject, turn by turn. It records what happens, and never judges.

There is one way to stop an actor: whichever thread comes to the turn's stop waits there, in `_visit`. That
may be the actor's own thread, the event loop's, or one that was handed its work.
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
"""Seconds of CPU. On a fresh subject a call may have real work to do first, such as copying the tokenizer."""
_ENDED = TurnEnd("ended")


@dataclass(eq=False)
class _Held:
    """A thread that waits at a stop."""

    performer: Performer
    thread: int
    is_between_rounds: bool
    released: Signal = field(default_factory=Signal)
    interrupt: bool = False


@dataclass
class _Going:
    """The turn that is under way."""

    performer: Performer
    until: Stop | None = None
    visits: int = 0
    end: TurnEnd | None = None

    def counts_a_visit(self) -> bool:
        """Whether it is the one to stop at."""
        self.visits += 1
        return self.end is None and self.until is not None and self.visits == self.until.visit


class Runner:
    """A process has at most one, since it takes over the clock and the event loop.

    The thread that makes it runs the programs, and runs none of the subject's calls itself.
    `_mutex` guards the end of `_going`, so that a turn is not given up just as it comes to its stop.
    """

    def __init__(self, build: Build, *, exact: bool = True, spin: float = COLD_SPIN) -> None:
        """If it is `exact`, threads run one at a time. That is slower, and a schedule then always replays.

        An actor that computes for `spin` seconds too long is taken to spin on a lock.
        """
        self.points = dict[str, int]()
        """How often the last program's actors came to each kind of `Point`."""
        self._changed, self._mutex = Signal(), allocate_lock()
        self._baton = Baton(self._changed, in_use=exact)
        self._clock = Clock(self._baton, self._changed)
        self.progress = Progress(self._baton, self._clock, self._changed, spin)
        self._threads: dict[str, ActorThread] = {}
        self._loop: SteppedLoop | None = None
        self._loop_thread: int | None = None
        self._resting_tasks: list[Performer] = []
        self._errors: list[BaseException] = []
        self._held: list[_Held] = []
        self._cast: Sequence[Performer] = ()
        self._going: _Going | None = None
        self._pauses: Sequence[tuple[Performer, Pause]] = ()
        self._listener: hooks.Listener | None = None
        self._log: hooks.WriteLog | None = None
        self._paused_functions: set[str] = set()
        self._known: dict[Outcome, Outcome] = {}
        self._take_over()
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
        """`log` notes who writes what, and `listener` hears the lines that the `actors` run.

        `while_stopped` is called once the schedule has ended, if an actor then stands at a stop. It may fork.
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
                self._play([performer], (), [])
                endings.append(self._ending(performer))
            self._listener, self.points = listener, {}
            self._play(everyone[first:last], program.schedule, turns, while_stopped)
            self._listener, points = None, dict(self.points)
            # Read only now: a result that shares a buffer with another call is spoilt after it returns.
            endings += map(self._ending, everyone[first:last])
            for performer in everyone[last:]:
                self._play([performer], (), [])
                endings.append(self._ending(performer))
            self.points = points
        except Stuck:
            assert self._going
            stuck = self._going.performer
            endings += map(self._ending, everyone[len(endings) : everyone.index(stuck) + 1])
            stuck_at = stuck.place()
            requests.skip_teardown()
        if log:
            log.look()
        self._listener = self._log = None
        return Run(tuple(endings), tuple(turns), stuck_at, self._stray_errors())

    def set_up(self) -> None:
        """Run the user's `setup`, if there is one and it has not run."""
        if not self._is_set_up:
            self._is_set_up = True
            if requests.module:
                self.run(Program((Actor(requests.SETUP),)))

    def close(self) -> None:
        """Hand threads and time back, so that the subject may be called as usual."""
        hooks.hand_over(None)
        self._clock.hand_back()
        self._baton.put_away()

    # The runner's own thread.

    def _performer(self, actor: Actor, name: str) -> Performer:
        if actor.thread != LOOP and actor.thread not in self._threads:
            self._threads[actor.thread] = ActorThread(actor.thread)
        return Performer(self, actor.call, name, self._threads.get(actor.thread))

    def _ending(self, performer: Performer) -> Ending:
        """Equal outcomes become one object, which is then sent once for many programs."""
        ending = performer.ending()
        outcome = ending.outcome and self._known.setdefault(ending.outcome, ending.outcome)
        return Ending(outcome, ending.may_fail, ending.is_cut_short, ending.seconds)

    def _stray_errors(self) -> tuple[Outcome, ...]:
        errors, self._errors = [*self._errors, *(self._loop.stray_errors() if self._loop else ())], []
        return tuple(outcome_of(Raised(each)) for each in errors)

    def _play(
        self,
        cast: Sequence[Performer],
        schedule: Sequence[Turn],
        ends: list[TurnEnd],
        while_stopped: Callable[[], None] | None = None,
    ) -> None:
        self._cast = cast
        self._pauses = [(cast[each.actor], each.until) for each in schedule if isinstance(each.until, Pause)]
        self._paused_functions = {pause.place.function for _, pause in self._pauses}
        self._clock.ran_out.clear()
        started = self._clock.now
        for turn in schedule:
            ends.append(self._turn(cast[turn.actor], turn.until, turn.action))
        if while_stopped and self._held:
            while_stopped()
        while unfinished := [each for each in cast if not each.has_ended or self._holds(each)]:
            for performer in unfinished:
                self._turn(performer, None, "run")
        # A short timeout may rightly run out behind the other calls. After a long one, an answer was lost.
        if len(cast) > 1 and self._clock.now - started <= len(cast) * self.progress.patience:
            for each in cast:
                ran_out = each.thread is not None and each.thread.ident in self._clock.ran_out
                each.may_fail |= ran_out or each.has_timed_out
        if cast and self._baton.in_use and threading.active_count() > len(self._threads) + 1:
            self._turn(cast[-1], None, "delay")  # what they left to the background comes before the next call

    def _holds(self, performer: Performer) -> list[_Held]:
        return [each for each in self._held if each.performer is performer]

    def _turn(self, performer: Performer, until: Stop | None, action: str) -> TurnEnd:
        self._going = going = _Going(performer, until)
        has_own_end = action != "delay" and not performer.has_ended
        if not (has_own_end or action == "delay" or self._holds(performer)):
            return self._end_turn(going, _ENDED)
        if action == "cancel":
            if not performer.cancel():
                return self._end_turn(going, TurnEnd("ended" if performer.has_ended else "waits"))
        elif action != "delay":
            if performer.thread and (performer.is_suspended or not performer.has_started):
                self._baton.give(performer.thread.ident)
            performer.go_on()
        if until == Point("await", 0):
            return self._end_turn(going, TurnEnd("stopped"))
        for held in list(self._held) if action != "delay" else ():
            is_its_own = held.performer is performer and action != "cancel"
            if is_its_own or (held.is_between_rounds and not performer.thread):
                held.interrupt = action == "interrupt" and is_its_own
                performer.may_fail |= held.interrupt
                self._held.remove(held)
                self._baton.give(held.thread)
                held.released.send()
        end = self._end_turn(going, self._run_on(going, has_own_end, expire=action == "expire"))
        return (
            replace(end, place=performer.cancelled_at) if action == "cancel" and end.how == "ended" else end
        )

    def _end_turn(self, going: _Going, end: TurnEnd) -> TurnEnd:
        with self._mutex:
            going.end, self._going = going.end or end, None
        self._baton.give(None)
        going.performer.has_stopped_before |= going.end.how == "stopped"
        return going.end

    def _run_on(self, going: _Going, has_own_end: bool, *, expire: bool) -> TurnEnd:
        """Until the turn ends, or nothing more can happen."""
        performer = going.performer

        def is_over() -> bool:
            return going.end is not None or (has_own_end and performer.is_resting)

        def own_thread() -> int | None:
            return performer.thread.ident if performer.thread else self._loop_thread

        if (
            expire
            or not has_own_end
            or self._held
            or any(each.is_suspended for each in self._cast if each is not performer)
        ):
            under_way = [each for each in self._cast if each.has_started and not each.has_ended]
            if self.progress.until_all_is_still(is_over, own_thread, is_patient=has_own_end, expire=expire):
                for each in under_way:
                    each.may_fail = True
        else:
            self.progress.until_it_is_over(is_over, own_thread)
        if going.end or performer.has_ended:
            return going.end or _ENDED
        if has_own_end and performer.is_suspended:
            return TurnEnd("stopped", performer.place())
        return TurnEnd("waits", performer.place(), can_time_out=has_own_end and bool(self._clock.waits))

    # The threads that run the subject's code.

    def enter(self, performer: Performer) -> None:
        self._baton.take()
        is_followed = self._baton.in_use or self._log or self._listener
        own = [pause for each, pause in self._pauses if each is performer]
        if any(each.offset is not None for each in own):
            sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if a frame asked
        hooks.hook_this_thread(bool(is_followed or own))
        if (going := self._going) and isinstance(going.until, Point) and going.until.kind in stops.WORK:
            sys.setprofile(partial(self._hear_call, going.until.kind))

    def wants(self, frame: FrameType) -> bool:
        if self._baton.in_use or self._log:
            return file_of(frame) is not None
        if self._listener:
            return self._listener.wants(frame)
        return frame.f_code.co_name in self._paused_functions and file_of(frame) is not None

    def hear(self, frame: FrameType, event: str) -> None:
        if self._baton.in_use:
            self._baton.take()
        if event != "opcode":
            if (listener := self._listener) and listener.wants(frame):
                listener.hear(frame, event)
            if log := self._log:
                self._name_the_writer(log, frame)
                log.hear(frame, event)
        going = self._going
        is_at_a_pause = going and isinstance(going.until, Pause) and stops.is_at(going.until, frame, event)
        if going and is_at_a_pause and self._may_stop(going):
            self._visit(going, Place(*line) if (line := hooks.line_of(frame)) else None)
            if log := self._log:
                self._name_the_writer(log, frame)

    def _name_the_writer(self, log: hooks.WriteLog, frame: FrameType) -> None:
        """A background task serves whoever has the turn, and not the request that happened to start it."""
        performer = WORKING_FOR.get()
        if performer not in self._cast and (going := self._going):
            performer = going.performer
        if performer:
            name = performer.name + ", resumed" * performer.has_stopped_before
            if name != log.by:
                log.turn_to(name, hooks.line_of(frame))

    def _may_stop(self, going: _Going) -> bool:
        """Any thread may be doing the actor's work, except the thread of another actor."""
        me = threading.get_ident()
        return all(each.ident != me or each is going.performer.thread for each in self._threads.values())

    def _visit(self, going: _Going, place: Place | None) -> None:
        """Count a visit to the turn's stop. If it is the one, the turn ends, and this thread waits here."""
        with self._mutex:
            if not going.counts_a_visit():
                return
            is_between_rounds = going.until == Point("await", going.visits)
            self._held.append(held := _Held(going.performer, threading.get_ident(), is_between_rounds))
            self._baton.drop()
            going.end = TurnEnd("stopped", place)
        self._changed.send()
        held.released.wait()
        self._baton.take()
        if held.interrupt:
            raise KeyboardInterrupt

    def _is_awaited_point(self, kind: str) -> _Going | None:
        """Count a visit to a point. Gives the turn, if it is to stop at such a point."""
        self.points[kind] = self.points.get(kind, 0) + 1
        going = self._going
        return going if going and isinstance(going.until, Point) and going.until.kind == kind else None

    def _hear_call(self, point: str, frame: FrameType, event: str, arg: Any) -> None:
        if stops.is_at_work(point, frame, event, arg):
            sys.setprofile(None)
            if going := self._is_awaited_point(point):
                self._visit(going, holding.place_of(frame))

    def stops_at_yield(self, performer: Performer) -> bool:
        going = self._is_awaited_point("yield")
        return going is not None and going.performer is performer and going.counts_a_visit()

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
        ends_turn = (going := self._going) and going.performer in resting
        if ends_turn:
            self._baton.drop()
        for each in resting:
            each.is_resting = True
            self._changed.send()
        if not ends_turn and self._baton.is_held_here and (going := self._is_awaited_point("await")):
            self._visit(going, going.performer.place())

    def _job(self, work: Callable[[], Any], number: int, owner: Performer | None, place: Place) -> Any:
        me = threading.get_ident()
        self._baton.jobs[me] = number
        self._baton.drop()
        self._baton.take()
        WORKING_FOR.set(owner)
        if going := self._is_awaited_point("job"):
            self._visit(going, place)
        return work()

    def _take_over(self) -> None:
        real_submit, numbers = ThreadPoolExecutor.submit, itertools.count(1)

        def submit(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **options: Any) -> Future[Any]:
            work: Callable[[], Any] = partial(function, *args, **options)
            if self._baton.in_use and (place := holding.place_of(sys._getframe(1))):
                work = partial(self._job, work, next(numbers), WORKING_FOR.get(), place)
            return real_submit(pool, work)

        def new_loop() -> SteppedLoop:
            self._loop = SteppedLoop(self._baton, self._clock, self._between_rounds)
            return self._loop

        def note_error(failure: threading.ExceptHookArgs) -> None:
            self._errors += filter(None, [failure.exc_value])

        ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]
        invoke.new_event_loop, threading.excepthook = new_loop, note_error
        hooks.follow_new_threads()
        hooks.hand_over(self)
        requests.before_teardown(self.close)
