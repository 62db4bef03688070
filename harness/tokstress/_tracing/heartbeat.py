"""A child process shows its supervisor that it is making progress by writing a heartbeat to shared memory.

The heartbeat is one word, so it needs no lock and no thread, and pool workers inherit it. Any change counts
as progress, so racing writers do no harm.
"""

import mmap
import signal
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STACKS_SIGNAL = signal.SIGUSR2
"""The signal with which the supervisor asks a child that has stopped making progress for its stacks."""
_WORD = struct.Struct("q")
SIZE = 2 * _WORD.size
_memory: mmap.mmap | bytearray = bytearray(SIZE)
_muted: set[int] = set()


def attach(descriptor: int) -> None:
    """Write this process's heartbeats to the file that the supervisor reads."""
    global _memory
    _memory = mmap.mmap(descriptor, SIZE)


def beat() -> None:
    """Tell the supervisor that the job has made progress, which restarts its timeouts."""
    if not _muted or threading.get_ident() not in _muted:
        _WORD.pack_into(_memory, 0, time.monotonic_ns())


@contextmanager
def muted() -> Iterator[None]:
    """Ignore this thread's heartbeats within the block, so that background calls cannot hide a hang."""
    _muted.add(threading.get_ident())
    try:
        yield
    finally:
        _muted.discard(threading.get_ident())


class ImportsAreProgress:
    """An import hook that counts each new import as progress, and never finds a module itself.

    A call's lazy imports can take longer than the timeout for a call.
    """

    def __init__(self) -> None:
        self._sought: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        # Only a first attempt counts, or a loop that retries an import would never be reported as hung.
        if name not in self._sought:
            self._sought.add(name)
            beat()


def mark(step: int) -> None:
    """Record which step of the plan starts now, so that a hang or a crash can be traced to that step."""
    _WORD.pack_into(_memory, _WORD.size, step)


def read(data: bytes) -> tuple[int, int]:
    """Decode the shared memory's bytes into the latest heartbeat and the latest marked step."""
    return _WORD.unpack_from(data, 0)[0], _WORD.unpack_from(data, _WORD.size)[0]
