"""This package runs inside a watched program. It needs only the standard library, and not tokstress.

Until a tokenizer is imported, it loads no other file of this package.
"""

from __future__ import annotations

import _thread
import mmap
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    AfterImport = Callable[[Callable[[str], bool], Callable[[Any], None]], None]

VARIABLE = "TOKSTRESS_WATCH"
"""Its value is the path of the file for notes, optionally preceded by the flags `passive:` and `text:`."""
MARKER_SUFFIX = ".marker"
"""The suffix of the marker, a file of one byte beside the notes. It has two uses.

Each watched process maps the marker into its memory, so the watcher can tell it from an unwatched one.
A process that fails to write a note empties the marker, which takes neither disk space nor a descriptor.
"""

# These are bound as Python starts, before gevent or a test can replace them. Only real threads can meet
# inside a tokenizer, and a pause that let another greenlet in would make a race that the program lacks.
ThreadLocal, allocate_lock, get_ident = _thread._local, _thread.allocate_lock, _thread.get_ident
monotonic, sleep = time.monotonic, time.sleep
main_thread = [get_ident()]

setting = ""
_markers: list[mmap.mmap] = []


def start(after_import: AfterImport) -> None:
    global setting
    setting = os.environ[VARIABLE]
    try:
        with open(_notes_path() + MARKER_SUFFIX, "rb") as marker:
            _markers.append(mmap.mmap(marker.fileno(), 1, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # the watch has ended, or notes have been lost already
        _mark_notes_as_lost()
    os.register_at_fork(after_in_child=lambda: main_thread.__setitem__(0, get_ident()))
    note("started")

    def hook_module(module: Any) -> None:
        try:
            from . import hooks

            hooks.install(module, after_import)
        except Exception as error:
            note_error(error)

    after_import(
        lambda name: name == "tokenizers" or name.startswith("transformers.tokenization_"), hook_module
    )


def on_child(_: list[str], flag: str) -> None:
    if flag:
        note("unwatched", flag=flag)


def note(event: str, **fields: object) -> None:
    """Append an event to the notes, unbuffered, so that a process which is killed loses nothing."""
    text = f'{{"event": "{event}"}}'
    if fields:
        import json

        text = json.dumps({"event": event, **fields}, default=lambda value: type(value).__name__)
    line = f"{text}\n".encode()
    try:
        file = os.open(_notes_path(), os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(file, line) < len(line):
                _mark_notes_as_lost()
        finally:
            os.close(file)
    except OSError:  # a failure of ours must not reach the program
        _mark_notes_as_lost()


_errors: set[str] = set()


def note_error(error: BaseException) -> None:
    """Note an error of ours, once. Its message is left out, since that may quote the program's data."""
    trace, place = error.__traceback__, ""
    while trace is not None:
        if os.path.dirname(file := trace.tb_frame.f_code.co_filename) == os.path.dirname(__file__):
            place = f" at {os.path.basename(file)}:{trace.tb_lineno}"
        trace = trace.tb_next
    if (words := type(error).__name__ + place) not in _errors:
        _errors.add(words)
        note("broken", error=words)


def _notes_path() -> str:
    return setting[setting.index(os.sep) :]


def _mark_notes_as_lost() -> None:
    try:  # noqa: SIM105 - contextlib is not loaded yet
        os.truncate(_notes_path() + MARKER_SUFFIX, 0)
    except OSError:  # the watcher has gone, or will find the file missing
        pass
