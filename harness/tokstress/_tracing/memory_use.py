"""These functions measure how much memory this process holds, for the leak checks."""

import ctypes
import gc
import sys
from collections.abc import Container
from contextlib import suppress

import psutil

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_usage = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None


def private_bytes(without: Container[int | None]) -> int:
    """Return the resident bytes that no file backs, for this process and its descendants.

    Descendants whose pids are in `without` are left out.
    """
    gc.collect()
    if _trim:  # freed memory that the allocator keeps would be noise, and a leak could hide in it
        _trim(0)
    process = psutil.Process()
    memory = process.memory_info()
    total: int = memory.rss - getattr(memory, "shared", 0)
    for child in process.children(recursive=True):
        if child.pid not in without:
            with suppress(psutil.Error):
                total += child.memory_full_info().uss
    return total


class _Usage(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _names.split())


def live_resident_bytes() -> int:
    """Return this process's resident bytes, less the free gaps in the heap if glibc can report them.

    A full cache that keeps replacing its entries leaves more and more gaps for a long time, and that is no
    leak.
    """
    resident = int(psutil.Process().memory_info().rss)
    if _usage is None:
        return resident
    _usage.restype = _Usage
    return resident - int(_usage().fordblks)
