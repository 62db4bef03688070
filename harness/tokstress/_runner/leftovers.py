"""Removes the files that a subject's calls have made, so that each job meets a first use."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokstress._data.subject import Recipe


class Leftovers:
    """A job that touches a file takes `_lock`, so another check of the subject never sees one come or go."""

    def __init__(self, recipe: Recipe) -> None:
        name = hashlib.sha256(f"{os.getuid()} {recipe.target}".encode(errors="replace")).hexdigest()[:2]
        self._journal = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        path = os.path.join(tempfile.gettempdir(), f"tokstress-{os.getuid()}-{name}.lock")
        self._lock = os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
        self._jobs = 0
        self.were_seen = False

    @property
    def descriptors(self) -> tuple[int, int]:
        return self._journal.fileno(), self._lock.fileno()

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
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        if not self._journal.closed:
            self._remove()
        self._journal.close()
        self._lock.close()
