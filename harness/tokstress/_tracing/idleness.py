"""This module tells a thread that is blocked from a thread that is only waiting for a free core.

A fixed timeout cannot do that, because on a busy machine a runnable thread may stand still for a long time.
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
"""The original `acquire`, saved before the runner's virtual clock replaces it."""
_POLL, _LONGEST_POLL = 0.0001, 0.002
_JITTER = 1e-5
"""The seconds of CPU that count as noise, since the process's and the thread's clocks are read separately."""
_QUIET_WITHOUT_PROC = 0.01
"""The seconds without CPU use after which threads count as idle, on a system that has no `/proc`."""
_START_WITHOUT_PROC = 1.0
_LONGEST_WAIT = 2.0
_SPINS_TO_BE_SURE = 20


def runnable(pid: int, *, but: int = 0) -> bool | None:
    """Return whether any thread of the process is waiting for a core, the disk or the sandbox, or is running.

    The thread whose native id is `but` is ignored. Return None if the system does not say.
    """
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
        except OSError:  # The thread has just ended.
            continue
        if stat.rpartition(b") ")[2][:1] in (b"R", b"D"):
            return True
        if sandbox.is_sealed and pid == os.getpid() and seccomp.is_held_back(int(thread)):
            return True
    return False


def run_queue_seconds() -> float:
    """Return the total seconds for which this thread has been runnable without a core, or 0 if unknown."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(128).split()[1]) / 1e9
    except OSError:
        return 0.0


def wait_until(condition: Callable[[], bool], quiet: float, longest: float) -> bool:
    """Wait for `condition` to become true, and return whether it did.

    Give up once no other thread has wanted a core for `quiet` seconds, or after `longest` seconds in all.
    """
    started = moved = time.monotonic()
    while not condition():
        time.sleep(2 * _POLL)
        now = time.monotonic()
        busy = runnable(os.getpid(), but=threading.get_native_id())
        if busy or (busy is None and now - started < _START_WITHOUT_PROC):
            moved = now
        if now - moved > quiet or now - started > longest:
            return condition()
        heartbeat.beat()
    return True


def own_cpu_clock() -> Callable[[], float]:
    """Return a function with which any thread can read the calling thread's CPU time.

    The function raises `OSError` once the thread has ended.
    """
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time


class Signal:
    """A wake-up signal for one waiting thread. Two sends before a wait have the same effect as one."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        _acquire(self._lock)

    def send(self) -> None:
        with suppress(RuntimeError):
            self._lock.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait until the signal is sent, and return True. Return False if `seconds` pass first."""
        return _acquire(self._lock, True, -1 if seconds is None else seconds)


def _cpu_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


class WaitDetector:
    """A detector that tells when all other threads are blocked or spinning, and so need the caller to act."""

    def __init__(self, changed: Signal, spin: float) -> None:
        """Threads that use `spin` more seconds of CPU than usual are taken to be spinning on a lock."""
        self._changed = changed
        self._spin = spin
        self._spins = 0

    def is_idle(self) -> bool:
        return not runnable(os.getpid(), but=threading.get_native_id())

    def count_spin(self) -> None:
        """Count one detected spin.

        After enough of them, `watch` no longer waits `spin` seconds to be sure.
        """
        self._spins += 1

    def watch(self, usual: float) -> Literal["changed", "idle", "spinning"]:
        """Wait until the `changed` signal is sent or the other threads are idle or spinning, and say which.

        `usual` is the seconds that a call normally takes.
        """
        started, first = time.perf_counter(), _cpu_of_other_threads()
        last, still = first, 0
        spin = self._spin if self._spins < _SPINS_TO_BE_SURE else 0.0
        # Each poll takes the GIL, so we poll less often beside a long computation.
        while not self._changed.wait(min(max(_POLL, (last - first) / 100), _LONGEST_POLL)):
            waited, cpu = time.perf_counter() - started, _cpu_of_other_threads()
            if cpu - first > spin + 3 * usual or waited > _LONGEST_WAIT + usual:
                return "spinning"
            moved, last = cpu - last > _JITTER, cpu
            if moved:
                still = 0
                continue
            others = runnable(os.getpid(), but=threading.get_native_id())
            idle = waited > _QUIET_WITHOUT_PROC if others is None else not others
            still = still + 1 if idle and _cpu_of_other_threads() - cpu <= _JITTER else 0
            # Threads are read one by one, so a single poll can miss work that passes from one to another.
            if still == 2:
                return "changed" if self._changed.wait(0) else "idle"
        return "changed"
