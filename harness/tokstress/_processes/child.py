"""Supervises one child. The deadline is out here, because no timer fires in a process whose GIL is stuck."""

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

_TICK = 0.05
_QUIET = 0.5
_MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    """When to give up on a child. Time in which it wanted a core and had none counts towards neither."""

    idle: float
    """Seconds of waiting since a call last ended."""
    busy: float
    """Seconds of CPU since a call last ended."""
    memory: int
    """Resident bytes of any one process."""
    cutoff: float = float("inf")
    """The moment at which to stop without a verdict."""
    finish_hangs: bool = False
    """Past the cutoff, go on watching a child that has gone quiet: a hang is worth more than no verdict."""


class BrokeDown(Exception):
    def __init__(self, breakdown: Breakdown) -> None:
        super().__init__(breakdown.what)
        self.breakdown = breakdown


class Child:
    """It is forked at once, and waits for its job."""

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
        self._size = 0
        """Its address space, at the last look."""

    def start(self, job: Callable[..., None], *arguments: Any, terms: Terms | None = None) -> Self:
        with suppress(OSError):  # `items` reports a child that has died
            self.messages.send((self._recipe, terms, job, arguments))
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._reaped:
            # A card is free only once every process that had it has ended, and the next one tries only once.
            family = self._family() if self.has_a_device else []
            self._kill()
            while any(map(_is_ending, family)):
                time.sleep(_TICK / 10)
            self._forker.tell("release", self._pid)
            self._reaped = True
        self._files.close()

    def last_words(self) -> str:
        return tail(self._output)

    def items(self, limits: Limits, tick: Callable[[], None]) -> Iterator[Any]:
        """What the job emits. Raises `BrokeDown` if the child hangs, dies or grows past its limit.

        A value that is sent into the generator goes to the job, which reads it from its channel.
        """
        deadline = _Deadline(limits)
        next_look = time.monotonic() + _TICK
        while True:
            if self.messages.poll(max(0.0, next_look - time.monotonic())):
                try:
                    verb, value = self.messages.recv()
                except (EOFError, OSError):
                    self._died(None)
                if verb != "item":
                    return self._end(verb, value)
                if (order := (yield value)) is not None:
                    with suppress(OSError):  # the next poll reports a child that has died
                        self.messages.send(order)
                    next_look = time.monotonic() + _TICK  # a look would take a core from a timed job
            if time.monotonic() < next_look:
                continue
            tick()
            if time.monotonic() > limits.cutoff and not (limits.finish_hangs and deadline.is_quiet):
                raise OutOfBudget
            family = self._family()
            if not family and not self.messages.poll():  # its own children keep the connection open
                self._died(None)
            with suppress(psutil.Error, IndexError):
                self._size = family[0].memory_info().vms
            if verdict := deadline.look(family, self._pulse()[0]):
                self._dump_stacks(family)
                self._break_down(*verdict)
            next_look = time.monotonic() + _TICK

    def _end(self, verb: str, value: Any) -> None:
        if verb == "usage":
            raise UsageError(value)
        if verb == "died":
            self._died(value)
        if verb == "error":
            raise HarnessError(value)

    def _pulse(self) -> tuple[int, int]:
        return heartbeat.read(os.pread(self._beats, heartbeat.SIZE, 0))

    def _family(self) -> list[psutil.Process]:
        try:
            process = psutil.Process(self._pid)
            return [] if process.status() == psutil.STATUS_ZOMBIE else [process, *process.children(True)]
        except psutil.Error:
            return []

    def _kill(self) -> None:
        with suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)

    def _died(self, status: int | None) -> NoReturn:
        if status is None:
            # Its files close a moment before it can be waited for; a kill then cannot change its status.
            self._kill()
            status, self._reaped = self._forker.wait(self._pid), True
        if status == system.NO_THREADS:
            raise HarnessError(f"a thread could not be started; raise {system.in_force()}")
        if status == OUT_OF_MEMORY:
            self._break_down("unbounded-growth", "ran out of memory")
        if status >= 0:
            self._break_down("crash", f"made its process exit with status {status}")
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        self._break_down("crash", f"killed its process with {name}")

    def _dump_stacks(self, family: list[psutil.Process]) -> None:
        for process in family:  # one at a time, or their lines would mix
            start = size = os.fstat(self._stacks).st_size
            with suppress(psutil.Error):
                process.send_signal(heartbeat.STACKS_SIGNAL)
            for _ in range(40):
                time.sleep(_TICK / 2)
                previous, size = size, os.fstat(self._stacks).st_size
                if start < previous == size:
                    break

    def _break_down(self, kind: Literal["hang", "crash", "unbounded-growth"], what: str) -> NoReturn:
        self._kill()
        if system.is_tight(self._size):
            raise HarnessError(f"it {what}, which may be for lack of room; raise {system.in_force()}")
        stacks = read_stacks(tail(self._stacks, _MIB), self._roots, crashed=kind == "crash")
        raise BrokeDown(Breakdown(kind, what, stacks, self.last_words(), self._pulse()[1]))


def _is_ending(process: psutil.Process) -> bool:
    """A zombie's other threads may still be closing its files."""
    with suppress(psutil.Error):
        process.kill()
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class _Deadline:
    """Adds up, look by look, how long a child has gone without ending a call."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._beat = -1
        self._idle = self._busy = self._cpu = 0.0
        self._looked = time.monotonic()

    @property
    def is_quiet(self) -> bool:
        return self._idle + self._busy > _QUIET

    def look(
        self, family: list[psutil.Process], beat: int
    ) -> tuple[Literal["hang", "unbounded-growth"], str] | None:
        cpu, memory, wants_core = 0.0, 0, False
        for process in family:
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:2])
                memory = max(memory, process.memory_info().rss)
                wants_core |= bool(runnable(process.pid))
        now = time.monotonic()
        # Capped, so that a suspended laptop does not wake up to a finding.
        elapsed, used = min(now - self._looked, 10 * _TICK), max(0.0, cpu - self._cpu)
        self._looked, self._cpu = now, cpu
        if memory > self._limits.memory:
            return "unbounded-growth", f"grew past the limit of {self._limits.memory // _MIB:,} MiB"
        if beat != self._beat:
            self._beat, self._idle, self._busy = beat, 0.0, 0.0
            return None
        self._busy += used
        self._idle += 0.0 if wants_core else max(0.0, elapsed - used)
        if self._idle > self._limits.idle:
            return "hang", f"stood still for {self._limits.idle:.3g} s"
        if self._busy > self._limits.busy:
            return "hang", f"used {self._limits.busy:.3g} s of CPU without returning"
        return None
