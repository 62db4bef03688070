"""Removes the files that a job's calls have made, so that the next job meets a first use.

A file goes only if the journal proves that a call created it, and that it is as a call left it.
Any other stays, and is named in the report.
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
    """What all the jobs on one subject have left. Threads only add to it."""

    called: set[str] = field(default_factory=set)
    kept: set[str] = field(default_factory=set)
    """The files that calls made, or may have made, and that were not removed."""


class Leftovers:
    """A job that touches a file takes `_lock`, so that another check in this folder sees none come or go."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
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
        events: dict[str, list[list[str]]] = defaultdict(list)
        for event, *details in map(json.loads, self._journal.read().split(b"\n")[:-1]):
            events[event].append(details)
        self._journal.truncate(0)
        self._traces.called.update(name for [name] in events["called"])
        versions = _versions_of_our_own(events)
        new = {(path, file) for path, file, _ in (*events["made"], *events["named"])}
        paths = {path for path, *_ in (*new, *events["appeared"])}
        for path in sorted(paths, reverse=True):  # what is in a folder comes before the folder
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


def _versions_of_our_own(events: dict[str, list[list[str]]]) -> dict[str, set[str]]:
    """For each file that calls made, the versions of it that hold nobody else's data."""
    made = {(path, file) for path, file, _ in events["made"]}
    versions = {file: {""} for _, file in made}
    for _, file, version in events["wrote"]:
        versions.get(file, set()).add(version)
    # A file's number is used again once it is gone, so the path must be one that a call gave it too.
    ours = made | {(path, file) for path, file, _ in events["named"] if file in versions}
    if any((path, file) not in ours for path, file, _ in events["took"]):
        return {}  # the data of that file may now be in any of the new ones, as when a log is compressed
    for _, file, version in events["reopened"]:
        if version not in versions.get(file, ()):
            versions.pop(file, None)
    return versions
