"""Finds the program's processes that have loaded tokenizers and are not watched.

A shell can start a Python in ways that shut our start-up code out, so this looks from the outside, in /proc.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from tokstress._watch.startup._tokstress_watch import VARIABLE

_LIBRARY = re.compile(rb"/tokenizers/[^/\n]*\.so\b")


class Strays:
    def __init__(self, setting: str, marker: str) -> None:
        self.found: dict[int, str] = {}
        """For each process, the name of its executable."""
        self._our_variable, self._marker = os.fsencode(f"{VARIABLE}={setting}"), os.fsencode(marker)
        self._unrelated = _processes() - {os.getpid()}
        self._descendants: dict[int, bytes | None] = {}
        """For each descendant, its command line when we last inspected it. A new one shows an exec."""

    def look(self) -> None:
        """Look through the running processes. Call this often, since one is seen only while it lives."""
        alive = _processes()
        self._unrelated &= alive
        self._descendants = {pid: line for pid, line in self._descendants.items() if pid in alive}
        for pid in sorted(alive - self._unrelated - {os.getpid()}):
            with suppress(OSError):  # it has ended, or is another user's
                if pid in self._descendants or self._classify(pid):
                    self._inspect(pid)

    def _classify(self, pid: int) -> bool:
        """Record a new process as a descendant or as unrelated, and return whether it is a descendant."""
        if self._is_descendant(pid):
            self._descendants[pid] = None
            return True
        if _read(pid, "environ"):  # which is empty in the middle of an exec
            self._unrelated.add(pid)
        return False

    def _is_descendant(self, pid: int) -> bool:
        """Whether we started it, directly or not. One whose parent has ended is known by our variable."""
        parent = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
        if parent == os.getpid() or parent in self._descendants:
            return True
        try:
            return self._our_variable in _read(pid, "environ").split(b"\0")
        except PermissionError:
            self._unrelated.add(pid)
            raise

    def _inspect(self, pid: int) -> None:
        line = _read(pid, "cmdline")
        if line == self._descendants[pid]:
            return
        # The file is read in pieces, so we may see the library and miss the marker. Hence the second read.
        if self._marker in (maps := _read(pid, "maps")):
            self._descendants[pid] = line
        elif (
            _LIBRARY.search(maps) and self._marker not in (maps := _read(pid, "maps")) and _is_complete(maps)
        ):
            if not self._is_left_out_on_purpose(pid) and _read(pid, "cmdline") == line:
                self.found[pid] = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
            self._descendants[pid] = line

    def _is_left_out_on_purpose(self, pid: int) -> bool:
        """Whether it belongs to another watch, or has turned ours off, as the children of a check do."""
        settings = [e for e in _read(pid, "environ").split(b"\0") if e.startswith(f"{VARIABLE}=".encode())]
        return bool(settings) and self._our_variable not in settings


def _is_complete(maps: bytes) -> bool:
    """Whether the memory map reaches the stack, its last entry. It is cut short if the process ends."""
    return bool(_LIBRARY.search(maps)) and b"[stack]" in maps


def _processes() -> set[int]:
    try:
        return {int(each) for each in os.listdir("/proc") if each.isdigit()}
    except OSError:
        return set()


def _read(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()
