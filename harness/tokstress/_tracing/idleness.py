"""Tells a thread that waits from one that merely has no core yet.

A fixed timeout cannot: on a busy machine a runnable thread may stand still for a long time.
"""

import os
import threading
import time
from _thread import LockType, allocate_lock
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from tokstress._tracing import heartbeat, sandbox, seccomp

_acquire = LockType.acquire
"""As it is before the runner takes over timed waits."""
_POLL, _LONGEST_POLL = 0.0001, 0.002
_JITTER = 1e-5
"""Two clocks cannot be read at the same moment."""
_BLIND_WAIT = 0.01
"""Where the system does not show which threads are runnable, this much stillness has to do."""
_BLIND_START = 1.0
_LONGEST_WAIT = 2.0
_PLAINLY_SPINS = 20


def runnable(pid: int, *, but: int = 0) -> bool | None:
    """Whether any thread of the process wants a core, the disk or leave from the sandbox. None if unknown."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return None
    for thread in threads:
        if int(thread) == but:
            continue
        try:
            descriptor = os.open(f"/proc/{pid}/task/{thread}/stat", os.O_RDONLY)
            try:
                stat = os.read(descriptor, 128)
            finally:
                os.close(descriptor)
        except OSError:  # it has just ended
            continue
        if stat.rpartition(b") ")[2][:1] in (b"R", b"D"):
            return True
        if sandbox.is_sealed and pid == os.getpid() and seccomp.is_held_back(int(thread)):
            return True
    return False


def wait_for_a_core() -> float:
    """The seconds so far for which this thread was ready to run and had no core; 0 if that is unknown."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(128).split()[1]) / 1e9
    except OSError:
        return 0.0


def comes_true(condition: Callable[[], bool], quiet: float, longest: float) -> bool:
    """Wait for `condition`. False once no other thread has wanted a core for `quiet` seconds."""
    started = moved = time.monotonic()
    while not condition():
        time.sleep(2 * _POLL)
        now = time.monotonic()
        busy = runnable(os.getpid(), but=threading.get_native_id())
        if busy or (busy is None and now - started < _BLIND_START):
            moved = now
        if now - moved > quiet or now - started > longest:
            return condition()
        heartbeat.beat()
    return True


def own_cpu_clock() -> Callable[[], float]:
    """This thread's CPU time, for any thread to read. It raises `OSError` once this one has ended."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time


class Signal:
    """Wakes one thread that waits. Sending twice is the same as sending once."""

    def __init__(self) -> None:
        _acquire(lock := allocate_lock())
        self._lock = lock

    def send(self) -> None:
        with suppress(RuntimeError):
            self._lock.release()

    def wait(self, seconds: float | None = None) -> bool:
        return _acquire(self._lock, True, -1 if seconds is None else seconds)


def _cpu_of_the_others() -> float:
    return time.process_time() - time.thread_time()


class WaitDetector:
    """Tells when all other threads are waiting for the caller to do something."""

    def __init__(self, changed: Signal, spin: float) -> None:
        """A spin lock never looks idle, so threads that compute for `spin` too long are waiting as well."""
        self._changed = changed
        self._spin = spin
        self._spins = 0

    def is_idle(self) -> bool:
        return not runnable(os.getpid(), but=threading.get_native_id())

    def count_spin(self) -> None:
        """Once it is plain that the subject spins, there is no need to find that out at length each time."""
        self._spins += 1

    def watch(self, usual: float) -> Literal["changed", "idle", "spinning"]:
        """Wait for the signal, or until nothing more will come of waiting. `usual` is what a call takes."""
        started, first = time.perf_counter(), _cpu_of_the_others()
        last, still = first, 0
        spin = self._spin if self._spins < _PLAINLY_SPINS else 0.0
        # Each look takes the GIL, so looks grow fewer beside a long computation.
        while not self._changed.wait(min(max(_POLL, (last - first) / 100), _LONGEST_POLL)):
            waited, cpu = time.perf_counter() - started, _cpu_of_the_others()
            if cpu - first > spin + 3 * usual or waited > _LONGEST_WAIT + usual:
                return "spinning"
            moved, last = cpu - last > _JITTER, cpu
            if moved:
                still = 0
                continue
            others = runnable(os.getpid(), but=threading.get_native_id())
            idle = waited > _BLIND_WAIT if others is None else not others
            still = still + 1 if idle and _cpu_of_the_others() - cpu <= _JITTER else 0
            # Threads are read one by one, so one look can miss work that passes from one to another.
            if still == 2:
                return "changed" if self._changed.wait(0) else "idle"
        return "changed"
