"""Another process that gets a copy of the subject: setting it up, and waiting for its answer."""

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
_TICK = 0.02
_BRIEF = 0.1
"""Idle seconds. Only after these is it worth looking at every process."""


@dataclass(frozen=True)
class RemoteTask:
    """What a far side is to do with each copy. It pickles plainly."""

    path: Sequence[str]
    prepare: bytes
    """A function that gives the process the code that a real worker would have."""
    ask: bytes
    """A function from a copy to its outcomes."""
    terms: sandbox.Terms | None = field(default_factory=lambda: sandbox.terms, kw_only=True)

    def start(self) -> Callable[[Any], tuple[Outcome, ...]]:
        sandbox.begin(self.terms)
        files.keep_logs_from_rotating()
        sys.path[:] = self.path
        gc.disable()  # it takes a third of the time of importing and loading, and this process is short-lived
        # A fork inherits neither pool of threads, and that hazard has a scenario of its own.
        os.environ[PARALLELISM] = "false"
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        with suppress(Exception):  # loading then fails too, and says why
            by_value.receive(self.prepare)()
        ask: Callable[[Any], tuple[Outcome, ...]] = by_value.receive(self.ask)
        return ask


def report_stacks_to(path: str) -> None:
    invoke.stacks_descriptor = descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(descriptor, all_threads=True)
    faulthandler.register(heartbeat.STACKS_SIGNAL, descriptor, all_threads=True)


def in_background(work: Callable[[], T]) -> Future[T]:
    """On a thread that may be left behind, should it never end."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _a_descendant_wants_a_core() -> bool:
    """Such as the fork server that has yet to start the worker, or a program that one of its imports runs."""
    with suppress(psutil.Error):
        return any(runnable(each.pid) for each in psutil.Process().children(recursive=True))
    return False


class Watchdog:
    """Watches one far side. Silence is told from slowness by whether anything wants a core."""

    def __init__(self, stacks: str, patience: Timeouts) -> None:
        self.stacks = stacks
        self.process: psutil.Process | None = None
        self._patience = patience

    def follow(self, pid: int) -> None:
        with suppress(psutil.Error):
            self.process = psutil.Process(pid)

    def wait(self, answer: Future[T]) -> T | Breakdown:
        idle, first, looked = 0.0, self._cpu(), time.monotonic()
        latest = looked + self._patience.idle + self._patience.busy
        while True:
            with suppress(TimeoutError):
                if answer.exception(_TICK) is None:
                    return answer.result()
                return self._lost(answer.exception())
            heartbeat.beat()
            now, ours = time.monotonic(), runnable(os.getpid(), but=threading.get_native_id())
            if ours or (self.process and runnable(self.process.pid)) or ours is None:
                idle = 0.0
            else:
                idle += min(now - looked, 10 * _TICK)
            if idle > _BRIEF and now < latest and _a_descendant_wants_a_core():
                idle = 0.0
            looked = now
            if idle > self._patience.idle:
                return self._stuck(f"stood still for {self._patience.idle:.2g} s")
            if self._cpu() - first > self._patience.busy:
                return self._stuck(f"used {self._patience.busy:.3g} s of CPU without answering")

    def _cpu(self) -> float:
        """Where nothing shows who wants a core, the wall clock has to do."""
        if runnable(os.getpid()) is None:
            return time.monotonic()
        with suppress(psutil.Error):
            return time.process_time() + (sum(self.process.cpu_times()[:2]) if self.process else 0.0)
        return time.process_time()

    def _lost(self, error: BaseException | None) -> Breakdown:
        # Each way of talking to a process has its own error for one that has gone.
        if not isinstance(error, EOFError | OSError | RuntimeError):
            assert error is not None
            raise error
        return Breakdown("crash", "ended its process", self._read(crashed=True))

    def _stuck(self, what: str) -> Breakdown:
        with suppress(psutil.Error):
            if self.process:
                self.process.send_signal(heartbeat.STACKS_SIGNAL)
                size = 0
                for _ in range(50):
                    time.sleep(_TICK)
                    previous, size = size, os.path.getsize(self.stacks)
                    if 0 < previous == size:
                        break
        return Breakdown("hang", what, self._read(crashed=False))

    def _read(self, *, crashed: bool) -> Any:
        with open(self.stacks, errors="replace") as file:
            return read_stacks(file.read(), (), crashed=crashed)


@contextmanager
def watchdog(patience: Timeouts) -> Iterator[Watchdog]:
    """The process that it follows ends with the block."""
    with tempfile.NamedTemporaryFile(prefix="tokstress-stacks-") as stacks:
        watching = Watchdog(stacks.name, patience)
        try:
            yield watching
        finally:
            with suppress(psutil.Error):
                if watching.process:
                    watching.process.kill()
