"""A `Performer` makes one actor's call, on a thread or as a task.

The runner says when it starts and stops.
"""

import asyncio
import inspect
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from queue import SimpleQueue
from typing import Any, Protocol

from tokstress._core.calls import Call, Place
from tokstress._core.programs import Ending
from tokstress._runner import stops
from tokstress._subjects import holding, invoke
from tokstress._subjects.invoke import Streamed
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import files, heartbeat, hooks

WORKING_FOR: ContextVar["Performer | None"] = ContextVar("working for", default=None)
"""The performer whose code is running. Tasks and thread-pool jobs inherit it from the code that made them."""


class Director(Protocol):
    """The part of the runner that a performer calls back into."""

    subject: Any

    def enter(self, performer: "Performer") -> None:
        """Prepare the calling thread, which belongs to this performer, to run the subject's code."""

    def stops_at_yield(self, performer: "Performer") -> bool:
        """Return whether the performer's stream is to be suspended after the item that it has just given."""

    def rest(self, performer: "Performer") -> None:
        """Record that the performer has ended, or that its stream is suspended."""


class ActorThread:
    """A thread on which actors make their calls.

    It is kept from one program to the next. Otherwise a subject that keeps a copy for each thread would make
    a new copy for every program.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.submit = self._jobs.put
        thread = threading.Thread(target=self._serve, name=name, daemon=True)
        thread.start()
        self.ident = thread.ident

    def _serve(self) -> None:
        hooks.hook_this_thread(False)
        while True:
            self._jobs.get()()


class Performer:
    """The running state of one actor's call.

    The performer is resting when its call has ended or its stream is suspended. The thread that makes the
    call writes the result, and the runner reads the result only while the performer rests.
    """

    def __init__(self, director: Director, call: Call, name: str, thread: ActorThread | None) -> None:
        """If `thread` is None, the call runs as a task on the event loop."""
        self.name, self.thread = name, thread
        self.has_started = self.is_resting = self.may_fail = False
        self.times_stopped = 0
        self.cancelled_at: Place | None = None
        self._director, self._call = director, call
        self._result: Any = None
        self._is_done = self._is_cut_short = False
        self._started = self._seconds = 0.0
        self._items = Streamed()
        self._stream: Any = None
        self._task: asyncio.Task[None] | None = None
        self._resumed: asyncio.Future[None] | None = None

    @property
    def name_as_a_writer(self) -> str:
        """The name under which its writes are logged, which tells its first three turns apart."""
        if self.times_stopped == 0:
            return self.name
        return f"{self.name}, resumed" if self.times_stopped == 1 else f"{self.name}, resumed again"

    @property
    def has_ended(self) -> bool:
        return self.is_resting and self._is_done

    @property
    def is_suspended(self) -> bool:
        """Whether the call's stream has given an item, and has not yet been asked for the next."""
        return self.is_resting and not self._is_done

    @property
    def has_timed_out(self) -> bool:
        """Whether the call raised `TimeoutError`, or another error that a `TimeoutError` caused."""
        error = self._result.error if isinstance(self._result, Raised) else None
        seen = set[int]()
        while error and not isinstance(error, TimeoutError) and id(error) not in seen:
            seen.add(id(error))
            error = error.__cause__ or error.__context__
        return isinstance(error, TimeoutError)

    def go_on(self) -> None:
        """Start the call, or resume its suspended stream. Do nothing if the call is running or has ended."""
        if self.has_started and not self.is_suspended:
            return
        self._started = self._started or time.perf_counter()
        was_started = self.has_started
        self.has_started = True
        self.is_resting = False
        if self.thread:
            self.thread.submit(self._on_its_thread)
        else:
            invoke.event_loop().call_soon_threadsafe(self._resume_task if was_started else self._start_task)

    def cancel(self) -> bool:
        """Cancel the call's task or close its suspended stream. Return False if it has neither."""
        if self.has_ended or not self.has_started or (self.thread and not self.is_suspended):
            return False
        self.may_fail = True
        self._is_cut_short = self.is_suspended
        self.is_resting = False
        if self.thread:
            self.thread.submit(self._on_its_thread)
        else:
            invoke.event_loop().call_soon_threadsafe(self._cancel_task)
        return True

    def place(self) -> Place | None:
        """Return the line of the subject's code at which the call is waiting.

        The call must not be running.
        """
        if self.thread and not self.is_suspended:
            return holding.place_of(sys._current_frames().get(self.thread.ident or 0))
        routine = getattr(self._stream, "source", self._stream) or (self._task and self._task.get_coro())
        return stops.suspended_at(routine)

    def ending(self) -> Ending:
        if not self.has_ended:
            return Ending(None)
        return Ending(outcome_of(self._result), self.may_fail, self._is_cut_short, self._seconds)

    def _end(self, result: Any) -> None:
        self._result = result
        self._is_done = True
        self._seconds = time.perf_counter() - self._started
        files.record_new_files()
        heartbeat.beat()

    def _on_its_thread(self) -> None:
        WORKING_FOR.set(self)
        self._director.enter(self)
        try:
            if self._stream is None:
                result = invoke.opened(self._director.subject, self._call)
                if isinstance(result, Iterator):
                    self._stream = result
                else:
                    self._end(result)
            if self._stream is not None:
                self._read_stream()
        except BaseException as error:
            self._end(invoke.failure(error))
        sys.setprofile(None)
        hooks.hook_this_thread(False)
        self._director.rest(self)

    def _read_stream(self) -> None:
        if self._is_cut_short:
            self._stream.close()
        else:
            for item in islice(self._stream, invoke.LONGEST_STREAM - len(self._items)):
                if self._suspends_after(item):
                    return
        self._end(self._items)

    def _suspends_after(self, item: Any) -> bool:
        self._items.append(item)
        heartbeat.beat()
        return self._director.stops_at_yield(self)

    def _start_task(self) -> None:
        self._task = asyncio.get_running_loop().create_task(self._as_a_task())
        self._task.add_done_callback(self._task_ended)

    def _cancel_task(self) -> None:
        self.cancelled_at = self.place()
        if self._task:
            self._task.cancel()

    def _resume_task(self) -> None:
        if self._resumed and not self._resumed.done():
            self._resumed.set_result(None)

    def _task_ended(self, _: object) -> None:
        if not self._is_done:  # The task was cancelled before its first step.
            self._end(Raised(asyncio.CancelledError()))
            self._director.rest(self)

    async def _as_a_task(self) -> None:
        WORKING_FOR.set(self)
        try:
            result = invoke.start(self._director.subject, self._call)
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, AsyncIterator):
                self._stream = result
                await self._read_async_stream()
                result = self._items
            elif isinstance(result, Iterator):
                result = Streamed(islice(result, invoke.LONGEST_STREAM))
        except BaseException as error:
            result = invoke.failure(error)
        self._end(result)
        self._director.rest(self)

    async def _read_async_stream(self) -> None:
        async for item in self._stream:
            if self._suspends_after(item):
                self._resumed = asyncio.get_running_loop().create_future()
                self._director.rest(self)
                with suppress(asyncio.CancelledError):
                    await self._resumed
            if self._is_cut_short or len(self._items) == invoke.LONGEST_STREAM:
                break
        if hasattr(self._stream, "aclose"):
            await self._stream.aclose()
