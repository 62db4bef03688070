"""Tells a thread that waits from one that merely has no core yet.

A fixed timeout cannot: on a busy machine a runnable thread may stand still for a long time.
"""

import os
import threading
import time

_POLL = 0.0001
_BLIND_WAIT = 0.01
"""Where the system does not show which threads are runnable, this much stillness has to do."""
_SPIN = 0.005
_LONGEST_WAIT = 2.0


def runnable(pid: int, *, but: int = 0) -> bool | None:
    """Whether any thread of the process wants a core or the disk. None where /proc cannot tell."""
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
    return False


def _cpu_seconds(thread: threading.Thread) -> float:
    if hasattr(time, "pthread_getcpuclockid") and thread.ident is not None:
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return round(time.process_time() - time.thread_time(), 3)


def finishes(thread: threading.Thread, done: "threading.Lock", patience: float) -> bool:
    """Wait until `thread` releases `done` (True), or cannot go on until the caller does (False)."""
    started, first = time.monotonic(), _cpu_seconds(thread)
    last, still = first, 0
    while not done.acquire(timeout=_POLL):
        waited, cpu = time.monotonic() - started, _cpu_seconds(thread)
        if cpu - first > _SPIN + 4 * patience or waited > _LONGEST_WAIT + patience:
            return False  # a spin lock never looks idle
        moved, last = cpu != last, cpu
        if moved or waited < patience:
            still = 0
            continue
        others = runnable(os.getpid(), but=threading.get_native_id())
        idle = waited > _BLIND_WAIT if others is None else not others
        still = still + 1 if idle and _cpu_seconds(thread) == cpu else 0
        # Threads are read one by one, so one look can miss work that passes from one to another.
        if still == 2:
            return done.acquire(blocking=False)
    return True
