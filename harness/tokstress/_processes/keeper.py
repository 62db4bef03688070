"""The keeper is the ancestor of all our child processes, and kills them when the harness ends.

It runs no subject, so a subject cannot hang it. It waits on a pipe, the lifeline, whose other end only the
harness holds. However the harness ends, even by SIGKILL, the pipe closes, and the keeper kills every
descendant.
"""

import os
import select
import signal
import sys
from contextlib import suppress

from tokstress._processes import system


def main(requests: int, lifeline: int) -> None:
    harness = os.getppid()
    system.adopt_orphans()
    if os.fork() == 0:
        system.die_with_parent()
        os.close(lifeline)
        from tokstress._processes import forkserver

        forkserver.main(requests)
    os.close(requests)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    try:
        # A fork of the harness may hold the pipe open after the harness has gone.
        while not select.select([lifeline], [], [], 0.25)[0] and os.getppid() == harness:
            _reap()
    finally:
        _kill_descendants()


def _reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _kill_descendants() -> None:
    import psutil

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()
        _reap()
