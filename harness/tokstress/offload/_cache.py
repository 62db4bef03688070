"""`Cache` is a bounded, process-wide cache that is safe under threads and `fork`."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Cache(Generic[V]):
    """A least-recently-used cache, bounded both in entries and in bytes.

    Create one only at module level, because its fork hook keeps it alive for ever. `_lock` guards `_entries`
    and `size`. Values are built outside the lock, so two threads may build the same value.
    """

    def __init__(self, *, most_entries: int, most_bytes: int) -> None:
        self.most_entries, self.most_bytes = most_entries, most_bytes
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._recount()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._recount)

    def _recount(self) -> None:
        """Make a new lock, and recompute the size.

        This also runs after a fork, where a thread that held the lock is gone and may have left the size
        wrong.
        """
        self._lock = threading.Lock()
        self.size = sum(size for _, size in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: V, size: int) -> V:
        """Store the value unless it is larger than the whole cache, and return it. `size` is in bytes."""
        if size <= self.most_bytes:
            with self._lock:
                self.size -= self._entries.pop(key, (None, 0))[1]
                while self._entries and (
                    self.size + size > self.most_bytes or len(self) >= self.most_entries
                ):
                    self.size -= self._entries.popitem(last=False)[1][1]
                self._entries[key] = value, size
                self.size += size
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.size = 0
