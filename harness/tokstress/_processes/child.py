"""This module supervises one child process, and notices when the child hangs, dies or uses too much memory.

The deadlines are kept in the supervisor, because no timer fires in a process whose GIL is stuck.
"""

import fcntl
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal, NoReturn, Self

import psutil

from tokstress._core.errors import HarnessError, OutOfBudget, UsageError
from tokstress._core.history import Breakdown
from tokstress._core.subject import Recipe
from tokstress._processes import system
from tokstress._processes.leftovers import Leftovers
from tokstress._processes.server import Forker, tail
from tokstress._subjects.invoke import OUT_OF_MEMORY
from tokstress._tracing import heartbeat
from tokstress._tracing.frames import read_stacks
from tokstress._tracing.idleness import runnable
from tokstress._tracing.sandbox import Terms

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 0.5
_MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    """The limits at which the supervisor gives up on a child.

    Time that the child spends waiting for a free core counts towards neither `idle` nor `busy`.
    """

    idle: float
    """The seconds for which the child may wait without finishing a call."""
    busy: float
    """The seconds of CPU that the child may use without finishing a call."""
    memory: int
    """The most resident bytes that the child, or any one of its descendants, may have."""
    cutoff: float = float("inf")
    """The time, by the monotonic clock, at which the supervisor stops the job without a verdict."""
    finish_hangs: bool = False
    """If true, a child that has stopped making progress is watched past the cutoff, to confirm a hang."""


class BrokeDown(Exception):
    """A job gave no result, because its process hung, crashed or grew too large, or a rebuild failed."""

    def __init__(self, breakdown: Breakdown) -> None:
        super().__init__(breakdown.what)
        self.breakdown = breakdown


class Child:
    """A supervised child process that runs one job.

    It is forked when this object is made, and waits for `start`.
    """

    def __init__(self, forker: Forker, recipe: Recipe, leftovers: Leftovers) -> None:
        self._forker = forker
        self._recipe = recipe
        self.has_a_device = recipe.device != "cpu"
        self._roots = (os.getcwd(), *recipe.roots, os.path.dirname(recipe.target.rpartition(":")[0]))
        self._files = ExitStack()
        ours, theirs = socket.socketpair()
        self.messages = self._files.enter_context(Connection(ours.detach()))
        self._beats, self._stacks, self._output = (
            self._files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
            for _ in range(3)
        )
        os.ftruncate(self._beats, heartbeat.SIZE)
        for descriptor in (self._stacks, self._output):  # pool workers write to them too
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
        with theirs:
            descriptors = (theirs.fileno(), self._beats, self._stacks, self._output, *leftovers.descriptors)
            self._pid = forker.fork(descriptors)
        self._reaped = False
        self._address_space = 0
        """The size of the child's address space in bytes, at the latest poll."""

    def start(self, job: Callable[..., None], *arguments: Any, terms: Terms | None = None) -> Self:
        """Send the child its job. `terms` tells it how to sandbox guessed calls."""
        with suppress(OSError):  # `items` reports a child that has died
            self.messages.send((self._recipe, terms, job, arguments))
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the child's process group, and close the files that we share with it."""
        if not self._reaped:
            # An accelerator is free only once every process that used it has ended, and the next job tries to
            # open it only once. So we wait.
            processes = self._process_tree() if self.has_a_device else []
            self._kill()
            while any(map(_kill_and_see_if_alive, processes)):
                time.sleep(_POLL_SECONDS / 10)
            self._forker.tell("release", self._pid)
            self._reaped = True
        self._files.close()

    def last_words(self) -> str:
        """Return the end of what the child has printed, for use in an error message."""
        return tail(self._output)

    def items(self, limits: Limits, tick: Callable[[], None]) -> Iterator[Any]:
        """Yield each item that the job emits. Raise `BrokeDown` if the child hangs, dies or grows too large.

        A value that is sent into this generator is passed to the job, which reads it from its channel. `tick`
        is called at each poll, and may raise to stop the job.
        """
        deadline = _Deadline(limits)
        next_poll = time.monotonic() + _POLL_SECONDS
        while True:
            if self.messages.poll(max(0.0, next_poll - time.monotonic())):
                try:
                    verb, value = self.messages.recv()
                except (EOFError, OSError):
                    self._raise_for_exit(None)
                if verb != "item":
                    return self._raise_unless_done(verb, value)
                if (order := (yield value)) is not None:
                    with suppress(OSError):  # the next poll reports a child that has died
                        self.messages.send(order)
                    # Put the next poll off: it would take a core from a job that is being timed.
                    next_poll = time.monotonic() + _POLL_SECONDS
            if time.monotonic() < next_poll:
                continue
            tick()
            if time.monotonic() > limits.cutoff and not (limits.finish_hangs and deadline.is_quiet):
                raise OutOfBudget
            processes = self._process_tree()
            # The connection does not close when the child dies, if the child's own children hold it open.
            if not processes and not self.messages.poll():
                self._raise_for_exit(None)
            with suppress(psutil.Error, IndexError):
                self._address_space = processes[0].memory_info().vms
            if verdict := deadline.update(processes, self._read_heartbeat()[0]):
                self._dump_stacks(processes)
                self._break_down(*verdict)
            next_poll = time.monotonic() + _POLL_SECONDS

    def _raise_unless_done(self, verb: str, value: Any) -> None:
        if verb == "usage":
            raise UsageError(value)
        if verb == "died":
            self._raise_for_exit(value)
        if verb == "error":
            raise HarnessError(value)

    def _read_heartbeat(self) -> tuple[int, int]:
        return heartbeat.read(os.pread(self._beats, heartbeat.SIZE, 0))

    def _process_tree(self) -> list[psutil.Process]:
        """Return the child and all its descendants, or an empty list if the child has died."""
        try:
            process = psutil.Process(self._pid)
            return [] if process.status() == psutil.STATUS_ZOMBIE else [process, *process.children(True)]
        except psutil.Error:
            return []

    def _kill(self) -> None:
        with suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)

    def _raise_for_exit(self, status: int | None) -> NoReturn:
        """Raise the error that explains this exit status. If it is None, fetch it from the fork server."""
        if status is None:
            # A process closes its files a moment before it can be waited for. Killing it during that moment
            # cannot change its exit status.
            self._kill()
            status, self._reaped = self._forker.wait(self._pid), True
        if status == system.NO_THREADS:
            raise HarnessError(f"a thread could not be started; raise {system.describe_limits()}")
        if status == OUT_OF_MEMORY:
            self._break_down("unbounded-growth", "ran out of memory")
        if status >= 0:
            self._break_down("crash", f"made its process exit with status {status}")
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        self._break_down("crash", f"killed its process with {name}")

    def _dump_stacks(self, processes: list[psutil.Process]) -> None:
        """Ask each process to write its threads' stacks, and wait until its output stops growing."""
        for process in processes:  # one at a time, or their lines would mix
            start = size = os.fstat(self._stacks).st_size
            with suppress(psutil.Error):
                process.send_signal(heartbeat.STACKS_SIGNAL)
            for _ in range(40):
                time.sleep(_POLL_SECONDS / 2)
                previous, size = size, os.fstat(self._stacks).st_size
                if start < previous == size:
                    break

    def _break_down(self, kind: Literal["hang", "crash", "unbounded-growth"], what: str) -> NoReturn:
        """Kill the child and raise `BrokeDown`, or `HarnessError` if a `ulimit` may be to blame."""
        self._kill()
        if system.is_near_address_limit(self._address_space):
            raise HarnessError(f"it {what}, which may be for lack of room; raise {system.describe_limits()}")
        stacks = read_stacks(tail(self._stacks, _MIB), self._roots, crashed=kind == "crash")
        raise BrokeDown(Breakdown(kind, what, stacks, self.last_words(), self._read_heartbeat()[1]))


def _kill_and_see_if_alive(process: psutil.Process) -> bool:
    """Kill the process, and return whether it may still have files open.

    A process that shows as a zombie may have other threads that are still closing its files.
    """
    with suppress(psutil.Error):
        process.kill()
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class _Deadline:
    """A running total of the idle time and CPU time that a child has spent since its last heartbeat."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._beat = -1
        self._idle = self._busy = self._cpu = 0.0
        self._updated_at = time.monotonic()

    @property
    def is_quiet(self) -> bool:
        return self._idle + self._busy > _QUIET_SECONDS

    def update(
        self, processes: list[psutil.Process], beat: int
    ) -> tuple[Literal["hang", "unbounded-growth"], str] | None:
        """Add the time since the last update.

        If a limit is now passed, return the fault and its description.
        """
        cpu, memory, wants_core = 0.0, 0, False
        for process in processes:
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:2])
                memory = max(memory, process.memory_info().rss)
                wants_core |= bool(runnable(process.pid))
        now = time.monotonic()
        # The elapsed time is capped, so that suspending a laptop is not reported as a hang.
        elapsed, used = min(now - self._updated_at, 10 * _POLL_SECONDS), max(0.0, cpu - self._cpu)
        self._updated_at, self._cpu = now, cpu
        if memory > self._limits.memory:
            return "unbounded-growth", f"grew past the limit of {self._limits.memory // _MIB:,} MiB"
        if beat != self._beat:
            self._beat, self._idle, self._busy = beat, 0.0, 0.0
            return None
        self._busy += used
        if not wants_core:
            self._idle += max(0.0, elapsed - used)
        if self._idle > self._limits.idle:
            return "hang", f"stood still for {self._limits.idle:.3g} s"
        if self._busy > self._limits.busy:
            return "hang", f"used {self._limits.busy:.3g} s of CPU without returning"
        return None
