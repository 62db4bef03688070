"""This module prints in colour and with a status line on a terminal. A file or a pipe gets plain text."""

import sys
import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tokstress._views.terminal import printable

_REFRESH = 0.1
_STYLES = {
    r"FAIL(ED)?|ERROR": "bold red",
    r"PASS(ED)?|THIS SHARD PASSED": "green",
    r"UNSURE|ADVISORY|NO PASS EARNED|NOTHING FAILED": "yellow",
    r"  Cure|Next": "bold",
}


def say(words: str) -> None:
    """Print the text, and colour the verdicts in it if the output is a terminal."""
    text, console = Text(printable(words)), Console(soft_wrap=True)
    for label, style in _STYLES.items():
        text.highlight_regex(rf"(?m)^({label})\b", style)
    # We print the text ourselves, because on a closed pipe rich exits with status 1, which here means a
    # fault.
    with console.capture() as drawn:
        console.print(text)
    print(drawn.get(), end="", flush=True)


class Progress:
    """A status line on stderr that shows the elapsed time and the current step.

    It shows only on a terminal.
    """

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._is_shown = sys.stderr.isatty() and console.is_interactive
        self._live = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._started, self._drawn, self._doing = time.monotonic(), 0.0, ""

    def show(self, doing: str) -> None:
        self._doing, self._drawn = printable(doing), 0.0
        self.tick()

    def tick(self) -> None:
        now = time.monotonic()
        if self._is_shown and now - self._drawn >= _REFRESH:
            self._drawn = now
            self._live.start()
            self._live.update(Text(f"{now - self._started:5.1f} s  {self._doing}"), refresh=True)

    def clear(self) -> None:
        self._live.stop()
