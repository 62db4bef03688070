"""This module deals with the operating system's resource limits, and with ending orphaned processes.

A process that runs into a `ulimit` says nothing about its subject, so that must not become a finding.
"""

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
_ADDRESS_SPACE_NEEDED = 4 << 30
"""The spare address space that a check needs. Each of its dozens of threads reserves some 70 MiB."""
_ULIMIT_FLAGS = {
    resource.RLIMIT_AS: ("-v", 1024),
    resource.RLIMIT_DATA: ("-d", 1024),
    resource.RLIMIT_NPROC: ("-u", 1),
}
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def exit_if_threads_cannot_start() -> None:
    """Make this process exit with the status `NO_THREADS` whenever it cannot start a thread.

    Otherwise, code that waits for the thread would look like a hang, or the error would look like a wrong
    result.
    """
    start = threading.Thread.start

    def start_or_exit(thread: Any) -> None:
        try:
            start(thread)
        except _thread.error as error:
            if "start new thread" in str(error):
                os._exit(NO_THREADS)
            raise

    threading.Thread.start = start_or_exit  # type: ignore[method-assign,assignment]


def describe_limits() -> str:
    """Name the resource limits that are in force, for a message that asks the user to raise them."""
    limits = ((flag, resource.getrlimit(kind)[0], unit) for kind, (flag, unit) in _ULIMIT_FLAGS.items())
    named = [
        f"ulimit {flag} {value // unit}" for flag, value, unit in limits if value != resource.RLIM_INFINITY
    ]
    return ", ".join(named) or "the container's limit on processes or memory"


def is_near_address_limit(size: int) -> bool:
    """Return whether a process with `size` bytes of address space is close enough to its limit to fail."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    least = min((each for each in limits if each != resource.RLIM_INFINITY), default=None)
    return least is not None and least - size < _ADDRESS_SPACE_NEEDED


_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent() -> None:
    """Have Linux kill this process when its parent dies.

    This covers the case that the keeper itself is killed.
    """
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    """Make this process the parent of its orphaned descendants, so that no daemon escapes to init."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
