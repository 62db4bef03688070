"""What the system does to a process: its limits, which say nothing about a subject, and its end."""

import _thread
import ctypes
import os
import resource
import signal
import sys
import threading
from typing import Any

NO_THREADS = 250
"""The exit status of a child that could not start a thread."""
_ROOM = 4 << 30
"""Of address space. A thread reserves some 70 MiB for its stack and its heap, and a check starts dozens."""
_FLAGS = {
    resource.RLIMIT_AS: ("-v", 1024),
    resource.RLIMIT_DATA: ("-d", 1024),
    resource.RLIMIT_NPROC: ("-u", 1),
}
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def exit_if_threads_cannot_start() -> None:
    """Otherwise whoever waits for that thread would look like a hang, or its error like a wrong result."""
    start = threading.Thread.start

    def start_or_exit(thread: Any) -> None:
        try:
            start(thread)
        except _thread.error as error:
            if "start new thread" in str(error):
                os._exit(NO_THREADS)
            raise

    threading.Thread.start = start_or_exit  # type: ignore[method-assign,assignment]


def in_force() -> str:
    limits = ((flag, resource.getrlimit(kind)[0], unit) for kind, (flag, unit) in _FLAGS.items())
    named = [
        f"ulimit {flag} {value // unit}" for flag, value, unit in limits if value != resource.RLIM_INFINITY
    ]
    return ", ".join(named) or "the container's limit on processes or memory"


def is_tight(size: int) -> bool:
    """Whether a process of this size has too little address space left for a breakdown to be its own."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    least = min((each for each in limits if each != resource.RLIM_INFINITY), default=None)
    return least is not None and least - size < _ROOM


_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent() -> None:
    """A second line of defence on Linux, for when the keeper itself is killed."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    """They come to this process and not to init, so a subject's daemons cannot slip away."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
