"""How much memory this process really holds."""

import ctypes

import psutil


class _Usage(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _names.split())


def held() -> int:
    """Resident bytes, less the holes in the heap where glibc can tell them.

    A full cache that swaps its entries leaves ever more holes for a long time, and that is no leak.
    """
    resident = int(psutil.Process().memory_info().rss)
    usage = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if usage is None:
        return resident
    usage.restype = _Usage
    return resident - int(usage().fordblks)
