"""This module sets up a process that receives a copy of the subject, and waits for that process's answer."""

import faulthandler
import gc
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psutil

from tokstress._core.calls import Outcome
from tokstress._core.history import Breakdown
from tokstress._subjects import by_value, invoke
from tokstress._tracing import files, heartbeat, sandbox
from tokstress._tracing.frames import read_stacks
from tokstress._tracing.idleness import runnable
from tokstress._transports.arrival import Timeouts

T = TypeVar("T")
PARALLELISM = "TOKENIZERS_PARALLELISM"
_POLL_SECONDS = 0.02
_IDLE_BEFORE_FULL_SCAN = 0.1
"""The idle seconds after which we also poll every descendant process, which is too slow to do each time."""


@dataclass(frozen=True)
class RemoteTask:
    """The instructions for a process that receives copies of the subject. Plain pickle can send them."""

    path: Sequence[str]
    prepare: bytes
    """A serialised function that loads into the receiver the code that a real worker would have."""
    ask: bytes
    """A serialised function that makes the test calls on a copy, and returns their outcomes."""
    terms: sandbox.Terms | None = field(default_factory=lambda: sandbox.terms, kw_only=True)

    def start(self) -> Callable[[Any], tuple[Outcome, ...]]:
        """Prepare this process to receive copies, and return the function that calls each copy."""
        sandbox.begin(self.terms)
        files.keep_logs_from_rotating()
        sys.path[:] = self.path
        # Collection takes a third of the time of importing and loading, and this process is short-lived.
        gc.disable()
        # A fork inherits the thread pool of neither tokenizers nor torch. That hazard has a scenario of its
        # own, so both pools are turned off here.
        os.environ[PARALLELISM] = "false"
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        with suppress(Exception):  # If this fails, loading the copy fails too, and reports why.
            by_value.receive(self.prepare)()
        ask: Callable[[Any], tuple[Outcome, ...]] = by_value.receive(self.ask)
        return ask


def report_stacks_to(path: str) -> None:
    """Make this process write its threads' stacks to `path` when it crashes, or when the watchdog asks."""
    invoke.stacks_descriptor = descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(descriptor, all_threads=True)
    faulthandler.register(heartbeat.STACKS_SIGNAL, descriptor, all_threads=True)


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread, which can be abandoned if it never ends."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _a_descendant_wants_a_core() -> bool:
    """Return whether any descendant process is running or waiting for a core.

    That may be the fork server that has yet to start the worker, or a program that one of the worker's
    imports runs.
    """
    with suppress(psutil.Error):
        return any(runnable(each.pid) for each in psutil.Process().children(recursive=True))
    return False


class Watchdog:
    """A watchdog waits for the answer of one receiving process, and notices if that process hangs or dies.

    It tells a hang from a slow machine by whether any thread wants a core.
    """

    def __init__(self, stacks: str, patience: Timeouts) -> None:
        self.stacks = stacks
        self.process: psutil.Process | None = None
        self._patience = patience

    def follow(self, pid: int) -> None:
        with suppress(psutil.Error):
            self.process = psutil.Process(pid)

    def wait(self, answer: Future[T]) -> T | Breakdown:
        idle = 0.0
        cpu_at_start = self._cpu()
        looked = time.monotonic()
        latest = looked + self._patience.idle + self._patience.busy
        while True:
            with suppress(TimeoutError):
                if answer.exception(_POLL_SECONDS) is None:
                    return answer.result()
                return self._report_crash(answer.exception())
            heartbeat.beat()
            now, ours = time.monotonic(), runnable(os.getpid(), but=threading.get_native_id())
            if ours or (self.process and runnable(self.process.pid)) or ours is None:
                idle = 0.0
            else:
                idle += min(now - looked, 10 * _POLL_SECONDS)
            if idle > _IDLE_BEFORE_FULL_SCAN and now < latest and _a_descendant_wants_a_core():
                idle = 0.0
            looked = now
            if idle > self._patience.idle:
                return self._report_hang(f"stood still for {self._patience.idle:.2g} s")
            if self._cpu() - cpu_at_start > self._patience.busy:
                return self._report_hang(f"used {self._patience.busy:.3g} s of CPU without answering")

    def _cpu(self) -> float:
        """Return the CPU seconds of both processes, or the wall clock on a system that has no `/proc`."""
        if runnable(os.getpid()) is None:
            return time.monotonic()
        with suppress(psutil.Error):
            return time.process_time() + (sum(self.process.cpu_times()[:2]) if self.process else 0.0)
        return time.process_time()

    def _report_crash(self, error: BaseException | None) -> Breakdown:
        # These are the errors by which queues, pipes and pools report that the other process has gone.
        if not isinstance(error, EOFError | OSError | RuntimeError):
            assert error is not None
            raise error
        return Breakdown("crash", "ended its process", self._read_stacks(crashed=True))

    def _report_hang(self, what: str) -> Breakdown:
        with suppress(psutil.Error):
            if self.process:
                self.process.send_signal(heartbeat.STACKS_SIGNAL)
                size = 0
                for _ in range(50):
                    time.sleep(_POLL_SECONDS)
                    previous, size = size, os.path.getsize(self.stacks)
                    if 0 < previous == size:
                        break
        return Breakdown("hang", what, self._read_stacks(crashed=False))

    def _read_stacks(self, *, crashed: bool) -> Any:
        with open(self.stacks, errors="replace") as file:
            return read_stacks(file.read(), (), crashed=crashed)


@contextmanager
def watchdog(patience: Timeouts) -> Iterator[Watchdog]:
    """Yield a watchdog, and kill the process that it follows when the block ends."""
    with tempfile.NamedTemporaryFile(prefix="tokstress-stacks-") as stacks:
        watching = Watchdog(stacks.name, patience)
        try:
            yield watching
        finally:
            with suppress(psutil.Error):
                if watching.process:
                    watching.process.kill()
