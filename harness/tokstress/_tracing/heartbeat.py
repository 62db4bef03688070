"""The sign of life that a child gives its supervisor.

It is a word of shared memory, so it needs no lock and no thread, and pool workers inherit it.
Any change counts as progress, so racing writers do no harm.
"""

import mmap
import signal
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STACKS_SIGNAL = signal.SIGUSR2
"""Asks a child that has gone quiet for its stacks."""
_WORD = struct.Struct("q")
SIZE = 2 * _WORD.size
_memory: mmap.mmap | bytearray = bytearray(SIZE)
_muted: set[int] = set()


def attach(descriptor: int) -> None:
    global _memory
    _memory = mmap.mmap(descriptor, SIZE)


def beat() -> None:
    if not _muted or threading.get_ident() not in _muted:
        _WORD.pack_into(_memory, 0, time.monotonic_ns())


@contextmanager
def muted() -> Iterator[None]:
    """This thread's calls are only background, and no sign of progress."""
    _muted.add(threading.get_ident())
    try:
        yield
    finally:
        _muted.discard(threading.get_ident())


class ImportsAreProgress:
    """A finder that finds nothing. A call's lazy imports can take longer than a call may."""

    def __init__(self) -> None:
        self._sought: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        if name not in self._sought:  # or a loop that retries an import would never count as hung
            self._sought.add(name)
            beat()


def mark(step: int) -> None:
    """Say which step of the plan starts now."""
    _WORD.pack_into(_memory, _WORD.size, step)


def read(data: bytes) -> tuple[int, int]:
    """The last beat and the last mark."""
    return _WORD.unpack_from(data, 0)[0], _WORD.unpack_from(data, _WORD.size)[0]
