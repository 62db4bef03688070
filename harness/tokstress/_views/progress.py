"""A status line that shows a terminal the run is alive. It writes nothing to a file or a pipe."""

import shutil
import time
from typing import TextIO

from tokstress._views.terminal import printable

_REFRESH = 0.1
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream if stream.isatty() else None
        self._started = time.monotonic()
        self._drawn = 0.0
        self._doing = ""

    def show(self, doing: str) -> None:
        self._doing, self._drawn = printable(doing), 0.0
        self.tick()

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._drawn >= _REFRESH:
            self._drawn = now
            self._write(
                f"{now - self._started:5.1f} s  {self._doing}"[: shutil.get_terminal_size().columns - 1]
            )

    def clear(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        if self._stream:
            self._stream.write(_CLEAR_LINE + line)
            self._stream.flush()
