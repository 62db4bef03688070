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
    def __init__(self, setting: str, seal: str) -> None:
        self.found: dict[int, str] = {}
        """For each process, the name of its executable."""
        self._ours, self._seal = os.fsencode(f"{VARIABLE}={setting}"), os.fsencode(seal)
        self._strangers = _processes() - {os.getpid()}
        self._family: dict[int, bytes | None] = {}
        """For each descendant, its command line when it was last judged. An exec changes that."""

    def look(self) -> None:
        """Call this often: a process is seen only while it lives."""
        alive = _processes()
        self._strangers &= alive
        self._family = {pid: line for pid, line in self._family.items() if pid in alive}
        for pid in sorted(alive - self._strangers - {os.getpid()}):
            with suppress(OSError):  # it has ended, or is another user's
                if pid in self._family or self._adopt(pid):
                    self._judge(pid)

    def _adopt(self, pid: int) -> bool:
        if self._is_descendant(pid):
            self._family[pid] = None
            return True
        if _read(pid, "environ"):  # which is empty in the middle of an exec
            self._strangers.add(pid)
        return False

    def _is_descendant(self, pid: int) -> bool:
        """One whose parent has ended is known by our variable."""
        parent = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
        if parent == os.getpid() or parent in self._family:
            return True
        try:
            return self._ours in _read(pid, "environ").split(b"\0")
        except PermissionError:
            self._strangers.add(pid)
            raise

    def _judge(self, pid: int) -> None:
        line = _read(pid, "cmdline")
        if line == self._family[pid]:
            return
        # The file is read in pieces, so the library may show and the seal, which was mapped before it, not.
        if self._seal in (maps := _read(pid, "maps")):
            self._family[pid] = line
        elif _LIBRARY.search(maps) and self._seal not in (maps := _read(pid, "maps")) and _is_whole(maps):
            if not self._is_left_out_on_purpose(pid) and _read(pid, "cmdline") == line:
                self.found[pid] = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
            self._family[pid] = line

    def _is_left_out_on_purpose(self, pid: int) -> bool:
        """It has another watch, or an empty value: the checks of tokstress race on purpose."""
        settings = [e for e in _read(pid, "environ").split(b"\0") if e.startswith(f"{VARIABLE}=".encode())]
        return bool(settings) and self._ours not in settings


def _is_whole(maps: bytes) -> bool:
    """The stack comes last. A process that ends while it is read gives only the first part."""
    return bool(_LIBRARY.search(maps)) and b"[stack]" in maps


def _processes() -> set[int]:
    try:
        return {int(each) for each in os.listdir("/proc") if each.isdigit()}
    except OSError:
        return set()


def _read(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()
