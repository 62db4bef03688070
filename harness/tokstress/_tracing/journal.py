"""What a job's calls have done, written down as it happens, since a job may be ended at any moment."""

import json
import os
from functools import cache
from typing import Literal

Event = Literal["called", "made", "named", "wrote", "reopened", "took", "appeared"]
"""
- `called`, a method
- `made`, a file that did not exist until a call created it
- `named`, a file that a call has just renamed
- `wrote`, a file as it was when a call closed it
- `reopened`, a file as it was when a call opened it in order to add to it
- `took`, a file that a call is about to remove, rename, replace or overwrite
- `appeared`, a file that a call found missing, and that is there now
"""

descriptor = -1


def note(event: Event, name: str, about: os.stat_result | None = None) -> None:
    if descriptor >= 0:
        os.write(descriptor, json.dumps([event, name, *(state_of(about) if about else ())]).encode() + b"\n")


@cache
def note_call(method: str) -> None:
    note("called", method)


def state_of(about: os.stat_result) -> tuple[str, str]:
    """Which file it is, and which version of it. All empty files are alike, since none holds any data."""
    return f"{about.st_dev}:{about.st_ino}", f"{about.st_size}:{about.st_mtime_ns}" if about.st_size else ""
