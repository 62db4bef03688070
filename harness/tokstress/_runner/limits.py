"""The system's limits on a process. A child that meets one says nothing about its subject."""

import _thread
import os
import resource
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
