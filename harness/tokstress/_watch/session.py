"""One watch: the environment that starts it in every Python, and the notes that those processes leave."""

import json
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tokstress._watch.startup._tokstress_watch import VARIABLE

STARTUP = str(Path(__file__).with_name("startup"))
Note = dict[str, Any]


class Session:
    def __init__(self, *, passive: bool, keep_text: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="tokstress-watch-"))
        # A server's workers may run as another user, who can then add to the file if told its name.
        self._folder.chmod(0o711)
        (path := self._folder / secrets.token_hex()).touch()
        path.chmod(0o622)
        self._file = path.open("rb")
        self.passive = passive
        self.environment = {
            VARIABLE: "passive:" * passive + "text:" * keep_text + str(path),
            "PYTHONPATH": os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")])),
        }
        self.notes: list[Note] = []
        """Each has its `event`. Of `totals` there is one for each process."""
        self._kept: dict[str, Note] = {}

    def collect(self) -> bool:
        """Read what is new. Returns whether that is more than totals."""
        before = len(self.notes)
        while (line := self._file.readline()).endswith(b"\n"):
            self._keep(json.loads(line))
        self._file.seek(-len(line), os.SEEK_CUR)  # it is still being written
        return any(each["event"] != "totals" for each in self.notes[before:])

    def _keep(self, note: Note) -> None:
        """Workers come and go, and each tells the same again."""
        lines = [each["line"] for each in note.get("calls", ())] or note.get("process")
        key = json.dumps([note["event"], note.get("made", {}).get("line"), lines, note.get("states")])
        if self._kept.setdefault(key, note) is note:
            self.notes.append(note)
        elif note["event"] == "totals":
            self._kept[key].update(note)

    def close(self) -> None:
        self._file.close()
        shutil.rmtree(self._folder, ignore_errors=True)
