"""Sets up the environment that turns watching on in every Python, and reads the notes that they write."""

import json
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tokstress import _startup
from tokstress._core.errors import UsageError
from tokstress._watch.startup._tokstress_watch import MARKER_SUFFIX, VARIABLE
from tokstress._watch.strays import Strays

STARTUP = str(Path(__file__).with_name("startup"))
Note = dict[str, Any]


class Session:
    def __init__(self, *, passive: bool, keep_text: bool) -> None:
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="tokstress-watch-")).resolve()
            # A server's workers may run as another user, who can then add to the file if told its name.
            self._folder.chmod(0o711)
            (path := self._folder / secrets.token_hex()).touch()
            path.chmod(0o622)
            self._marker = path.with_suffix(MARKER_SUFFIX)
            self._marker.write_bytes(b"1")
            self._marker.chmod(0o666)
        except OSError as error:
            raise UsageError(
                f"watch cannot write to the temporary folder: {error.strerror}; set TMPDIR"
            ) from None
        self._file = path.open("rb")
        self._is_garbled = False
        self.passive, self.keep_text = passive, keep_text
        flags = [flag for flag, is_set in (("passive:", passive), ("text:", keep_text)) if is_set]
        setting = "".join([*flags, str(path)])
        self.environment = _startup.environment(VARIABLE, setting, STARTUP)
        self.strays = Strays(setting, str(self._marker))
        self.notes: list[Note] = []
        """Each note has an `event`. Only the latest `totals` of each process is kept."""
        self._by_key: dict[str, Note] = {}

    def collect(self) -> bool:
        """Read the new notes, and return whether any of them may change the findings."""
        before = len(self.notes)
        while (line := self._file.readline()).endswith(b"\n"):
            try:
                self._keep(json.loads(line))
            except ValueError:  # a write was cut short
                self._is_garbled = True
        self._file.seek(-len(line), os.SEEK_CUR)  # it is still being written
        return any(each["event"] not in ("totals", "exiting") for each in self.notes[before:])

    def unwatched(self) -> list[str]:
        """The names of the executables that loaded tokenizers and were not watched."""
        exiting = {each["process"] for each in self.notes if each["event"] == "exiting"}
        return sorted({name for pid, name in self.strays.found.items() if pid not in exiting})

    def has_lost_notes(self) -> bool:
        try:
            return self._is_garbled or not self._marker.stat().st_size
        except OSError:
            return True

    def _keep(self, note: Note) -> None:
        """Keep a note unless it repeats an earlier one, as each new worker of a server will."""
        lines = [each["line"] for each in note.get("calls", ())]
        about = [note.get(name) for name in ("process", "states", "is_own", "flag", "error")]
        key = json.dumps([note["event"], note.get("made", {}).get("line"), lines, about])
        if self._by_key.setdefault(key, note) is note:
            self.notes.append(note)
        elif note["event"] == "totals":
            self._by_key[key].update(note)

    def close(self) -> None:
        self._file.close()
        shutil.rmtree(self._folder, ignore_errors=True)
