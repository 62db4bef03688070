"""The cache remembers the ids of pieces of text, such as the messages of a chat, in bounded memory."""

import sys
import threading
from array import array
from collections.abc import Iterable

_ENTRY = 200
"""An entry takes this many bytes beyond its text and ids, for its row in a dict and for the allocator."""


class Cache:
    """It has two generations, each of half the bound. An entry that is used again moves to the young one.

    Readers take no lock, since an entry never changes. `lock` guards writes, and `_used`.
    """

    def __init__(self, most_bytes: int) -> None:
        self.lock = threading.RLock()
        self._half, self._used = most_bytes // 2, 0
        self._young: dict[str, array[int]] = {}
        self._old: dict[str, array[int]] = {}

    def get(self, piece: str) -> "array[int] | None":
        if (ids := self._young.get(piece)) is None and (ids := self._old.get(piece)) is not None:
            self.put(piece, ids)
        return ids

    def put(self, piece: str, ids: Iterable[int]) -> None:
        packed = array("I", ids)
        # The size of a text includes its UTF-8, which Python keeps once native code has asked for it.
        size = sys.getsizeof(piece) + sys.getsizeof(packed) + _ENTRY
        if size <= self._half:
            with self.lock:
                if self._used + size > self._half:
                    self._old, self._young, self._used = self._young, {}, 0
                self._used += size
                self._young[piece] = packed
