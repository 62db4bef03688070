"""This module removes the files that a job's calls created, so that each job sees the subject's first use.

A file is removed only if the journal proves that a call created it, and that nobody else has written to it
since. Any other file stays, and the report names it.
"""

import fcntl
import json
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tokstress._tracing.journal import state_of


@dataclass
class Traces:
    """A record of what all the jobs on one subject have done. Threads share it, and only ever add to it."""

    called: set[str] = field(default_factory=set)
    """The names of the methods that the jobs have called."""
    kept: set[str] = field(default_factory=set)
    """The files that calls made, or may have made, and that were not removed."""


class Leftovers:
    """The journal that a series of jobs writes, and the clean-up of the files that it records.

    A job that touches a file first locks the current folder through `_lock`. The lock is released after the
    clean-up, so another check in the same folder never sees our files come or go.
    """

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._journal = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        self._lock = os.open(os.curdir, os.O_RDONLY)
        self._jobs = 0
        self.were_seen = False

    @property
    def descriptors(self) -> tuple[int, int]:
        """The file descriptors of the journal and of the folder's lock, which each child inherits."""
        return self._journal.fileno(), self._lock

    @contextmanager
    def removed_after(self) -> Iterator[None]:
        """Run jobs within this block. Their files are removed once no such block is open."""
        self._jobs += 1
        try:
            yield
        finally:
            self._jobs -= 1
            if not self._jobs and not self._journal.closed:
                self._remove()

    def _remove(self) -> None:
        self._journal.seek(0)
        events: dict[str, list[list[str]]] = defaultdict(list)
        for event, *details in map(json.loads, self._journal.read().split(b"\n")[:-1]):
            events[event].append(details)
        self._journal.truncate(0)
        self._traces.called.update(name for [name] in events["called"])
        versions = _removable_versions(events)
        new = {(path, file) for path, file, _ in (*events["made"], *events["named"])}
        paths = {path for path, *_ in (*new, *events["appeared"])}
        # In reverse order, a folder's contents come before the folder.
        for path in sorted(paths, reverse=True):
            with suppress(OSError):
                file, version = state_of(about := os.lstat(path))
                self.were_seen = True
                if (path, file) in new and stat.S_ISDIR(about.st_mode) and file in versions:
                    os.rmdir(path)  # only if it is empty
                elif (path, file) in new and version in versions.get(file, ()):
                    os.unlink(path)
        self._traces.kept.update(filter(os.path.lexists, paths))
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        if not self._journal.closed:
            self._remove()
            self._journal.close()
            os.close(self._lock)


def _removable_versions(events: dict[str, list[list[str]]]) -> dict[str, set[str]]:
    """Map each file that our calls created to the versions of that file which hold nobody else's data."""
    made = {(path, file) for path, file, _ in events["made"]}
    versions = {file: {""} for _, file in made}
    for _, file, version in events["wrote"]:
        versions.get(file, set()).add(version)
    # An inode number is reused once its file is gone, so the path must also be one that a call gave the file.
    ours = made | {(path, file) for path, file, _ in events["named"] if file in versions}
    if any((path, file) not in ours for path, file, _ in events["took"]):
        # A call removed or overwrote an older file, whose data may now be in any of the new ones. That
        # happens when a log is compressed, for example.
        return {}
    for _, file, version in events["reopened"]:
        if version not in versions.get(file, ()):
            versions.pop(file, None)
    return versions
