"""Tells a thread that waits from one that merely has no core yet.

A fixed timeout cannot: on a busy machine a runnable thread may stand still for a long time.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial

from tokstress._tracing import heartbeat, sandbox, seccomp

_POLL = 0.0001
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


def _cpu_seconds(thread: threading.Thread) -> float:
    if hasattr(time, "pthread_getcpuclockid") and thread.ident is not None:
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return round(time.process_time() - time.thread_time(), 3)


class WaitDetector:
    """Decides, schedule after schedule, whether a thread has finished or is waiting for the caller."""

    def __init__(self, thread: threading.Thread, spin: float) -> None:
        """A spin lock never looks idle, so a thread that computes for `spin` too long is waiting as well."""
        self._thread = thread
        self._spin = spin
        self._spins = 0

    def finishes(self, done: "threading.Lock", patience: float) -> bool:
        """Wait until the thread releases `done` (True), or cannot until the caller goes on (False).

        For `patience` seconds, an idle thread is only asleep.
        """
        started, first = time.monotonic(), _cpu_seconds(self._thread)
        last, still = first, 0
        # Once it is plain that the subject spins, there is no need to find that out at length each time.
        spin = self._spin if self._spins < _PLAINLY_SPINS else 0.0
        while not done.acquire(timeout=_POLL):
            waited, cpu = time.monotonic() - started, _cpu_seconds(self._thread)
            if cpu - first > spin + 3 * patience or waited > _LONGEST_WAIT + patience:
                self._spins += 1
                return False
            moved, last = cpu != last, cpu
            if moved or waited < patience:
                still = 0
                continue
            others = runnable(os.getpid(), but=threading.get_native_id())
            idle = waited > _BLIND_WAIT if others is None else not others
            still = still + 1 if idle and _cpu_seconds(self._thread) == cpu else 0
            # Threads are read one by one, so one look can miss work that passes from one to another.
            if still == 2:
                return done.acquire(blocking=False)
        return True
