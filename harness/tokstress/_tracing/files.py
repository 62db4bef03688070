"""Files are state too. This notes those that a subject's calls make, so that the next job can start without.

A file that was there before the check is never moved or removed.
"""

import builtins
import fcntl
import inspect
import io
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any

from tokstress._tracing import heartbeat
from tokstress._tracing.frames import file_of, is_loading

_WRITING = os.O_WRONLY | os.O_RDWR
_NOT_STATE = ("/proc/", "/sys/", "/dev/")
_NATIVE_WRITES = re.compile(
    r"save|export|write_|to_?file|connect|remove|unlink|rmdir|system|fork|posix_spawn"
)

journal = lock = -1
"""Descriptors: the paths that calls have made, and the lock that keeps other checks out."""
is_watching = False
"""Calls have begun. What a factory makes, the subject needs."""
found: dict[str, None] = {}
"""What calls read without having made it."""
written: dict[str, int] = {}
"""How often each was opened for writing."""
on_write: Callable[[FrameType], None] = lambda _: None  # noqa: E731
"""Called with the subject's frame once a file is open for writing, and so empty."""

_missing: set[str] = set()
_hidden: tuple[str, Callable[[], None]] | None = None
_was_missed = False
_stat = os.stat


def install() -> None:
    """Call before any subject is imported."""
    builtins.open = io.open = _hooked(io.open, lambda mode="r", *_, **__: not set(mode).isdisjoint("wxa+"))
    os.open = _hooked(os.open, lambda flags, *_, **__: bool(flags & _WRITING))
    os.stat = _hooked(os.stat, lambda *_, **__: None)
    os.mkdir, os.rename, os.replace = _making(os.mkdir, 0), _making(os.rename, 1), _making(os.replace, 1)
    hooks: Any = (os.open, os.stat, os.mkdir, os.rename, os.replace)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        able.update(each for each in hooks if inspect.unwrap(each) in able)


def _subjects_frame(path: Any) -> FrameType | None:
    """The innermost frame of the subject, if this is its own doing and not a library's loading."""
    if not is_watching or not isinstance(path, str | os.PathLike) or str(path).startswith(_NOT_STATE):
        return None
    own = None
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if is_loading(frame.f_code):
            return None
        if own is None and (file := file_of(frame)) and not file.startswith(("tokstress/", "transformers/")):
            own = frame
        frame = frame.f_back
    return own


def _hooked(original: Callable[..., Any], writes: Callable[..., bool | None]) -> Any:
    """`writes` says, from the other arguments, whether it writes or reads. None is for only looking."""

    @wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        path: Any = args[0] if args else options.get("file", options.get("path"))
        if options.get("dir_fd") is not None or (frame := _subjects_frame(path)) is None:
            return original(*args, **options)
        path, is_write = os.path.abspath(path), writes(*args[1:], **options)
        _touch(path, is_write=bool(is_write))
        result = original(*args, **options)
        if is_write:
            written[path] = written.get(path, 0) + 1
            settle()
            on_write(frame)
        elif is_write is False and path not in written and path not in _missing:
            found[path] = None
        return result

    return staticmethod(hook)  # like the original, it must not bind if a class holds it


def _making(original: Callable[..., Any], position: int) -> Any:
    """The argument at `position` is the path that it makes."""

    @wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        if args[position:] and options.keys() <= {"mode"} and _subjects_frame(args[position]):
            _touch(os.path.abspath(args[position]), is_write=bool(position))
        return original(*args, **options)

    return staticmethod(hook)


def _touch(path: str, *, is_write: bool) -> None:
    global _was_missed
    while lock >= 0 and not _locked():
        heartbeat.beat()
        time.sleep(0.01)
    if _hidden and is_write and _was_missed and os.path.dirname(path) == os.path.dirname(_hidden[0]):
        _hidden[1]()
    if _hidden and not is_write and path == _hidden[0]:
        _was_missed = True
        raise FileNotFoundError(2, os.strerror(2), path)
    if not _exists(path):
        _missing.add(path)


def _locked() -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


def _exists(path: str) -> bool:
    with suppress(OSError, ValueError):
        return bool(_stat(path, follow_symlinks=False))
    return False


def settle() -> None:
    """What a call found missing, and is there now, it has made; if need be, in native code."""
    for path in sorted(filter(_exists, list(_missing))) if _missing and journal >= 0 else ():
        _missing.discard(path)
        written.setdefault(path, 0)
        os.write(journal, os.fsencode(path) + b"\0")


def hide(path: str, would_make: Callable[[], None]) -> None:
    """From now on the file seems to be missing. `would_make` is called just before anything is written."""
    global _hidden
    _hidden = path, would_make

    def before_native_writes(frame: FrameType, event: str, function: Any) -> None:
        is_method = isinstance(getattr(function, "__self__", None), str | list | set)
        is_write = event == "c_call" and not is_method and _NATIVE_WRITES.match(function.__name__)
        if _was_missed and (is_write or frame.f_code.co_name == "save"):
            would_make()

    sys.setprofile(before_native_writes)
