"""Removes the files that a subject's calls have made, so that each job meets a first use."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Leftovers:
    """A job that touches a file takes `_lock`, so that another check in this folder sees none come or go."""

    def __init__(self) -> None:
        self._journal = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        self._lock = os.open(os.curdir, os.O_RDONLY)
        self._jobs = 0
        self.were_seen = False

    @property
    def descriptors(self) -> tuple[int, int]:
        return self._journal.fileno(), self._lock

    @contextmanager
    def removed_after(self) -> Iterator[None]:
        self._jobs += 1
        try:
            yield
        finally:
            self._jobs -= 1
            if not self._jobs and not self._journal.closed:
                self._remove()

    def _remove(self) -> None:
        self._journal.seek(0)
        for path in sorted(set(self._journal.read().split(b"\0")[:-1]), reverse=True):
            with suppress(OSError):  # a folder goes only if it is empty
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)
                self.were_seen = True
        self._journal.truncate(0)
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        if not self._journal.closed:
            self._remove()
            self._journal.close()
            os.close(self._lock)
