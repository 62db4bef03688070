"""How much memory this process holds on to."""

import ctypes
import gc
import sys
from collections.abc import Container
from contextlib import suppress

import psutil

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def private_bytes(without: Container[int | None]) -> int:
    """Resident and not backed by a file, with that of its children, except those whose pids are given."""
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
