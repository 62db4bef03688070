"""The journal is a file that records which methods a job calls, and what those calls do to files.

Each event is written as it happens, since a job may be killed at any moment.
"""

import json
import os
from functools import cache
from typing import Literal

Event = Literal["called", "made", "named", "wrote", "reopened", "took", "appeared"]
"""The kinds of event in the journal.

- `called`: a method was called
- `made`: a call created a file that did not exist
- `named`: a call has just renamed a file to this path
- `wrote`: a call closed a file that it had opened for writing
- `reopened`: a call opened an existing file in order to add to it
- `took`: a call is about to remove, rename, replace or overwrite a file
- `appeared`: a file that a call found missing exists now
"""

descriptor = -1


def note(event: Event, name: str, about: os.stat_result | None = None) -> None:
    if descriptor >= 0:
        os.write(descriptor, json.dumps([event, name, *(state_of(about) if about else ())]).encode() + b"\n")


@cache
def note_call(method: str) -> None:
    note("called", method)


def state_of(about: os.stat_result) -> tuple[str, str]:
    """Return a file's identity (device and inode) and its version (size and modification time).

    An empty file has the version "", since it holds no data whenever it was written.
    """
    version = f"{about.st_size}:{about.st_mtime_ns}" if about.st_size else ""
    return f"{about.st_dev}:{about.st_ino}", version
