"""Files are state too. This notes in the journal what a subject's calls do to them."""

import builtins
import fcntl
import inspect
import io
import logging.handlers
import operator
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import reduce, wraps
from types import FrameType
from typing import Any

from tokstress._tracing import heartbeat, journal
from tokstress._tracing.frames import file_of, is_loading

_WRITING = os.O_WRONLY | os.O_RDWR
_NOT_STATE = ("/proc/", "/sys/", "/dev/")
_NATIVE_WRITES = re.compile(
    r"save|export|write_|to_?file|connect|remove|unlink|rmdir|system|fork|posix_spawn"
)

lock = -1
"""The descriptor of the lock that keeps other checks out."""
is_watching = False
"""Calls have begun. What a factory makes, the subject needs."""
found: dict[str, None] = {}
"""What calls read without having made it."""
written: dict[str, int] = {}
"""How often each was opened for writing."""
on_write: Callable[[FrameType], None] = lambda _: None  # noqa: E731
"""Called with the subject's frame once a file is open for writing, and so empty."""

_missing: set[str] = set()
_being_written: dict[int, str] = {}
"""By descriptor, the paths that calls have opened with `os.open`."""
_hidden: tuple[str, Callable[[], None]] | None = None
_was_missed = False
_stat, _open = os.stat, os.open


def install() -> None:
    """Call before any subject is imported."""
    builtins.open = io.open = _opening(io.open, _flags_of_mode)
    os.open = _opening(os.open, lambda flags, *_, **__: flags)
    os.stat, os.mkdir = _looking(os.stat), _making_a_folder(os.mkdir)
    os.rename, os.replace = _renaming(os.rename), _renaming(os.replace)
    os.remove, os.unlink, os.truncate = _taking(os.remove), _taking(os.unlink), _taking(os.truncate)
    hooks: Any = (os.open, os.stat, os.mkdir, os.rename, os.replace, os.remove, os.unlink, os.truncate)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        able.update(each for each in hooks if inspect.unwrap(each) in able)
    keep_logs_from_rotating()


def keep_logs_from_rotating() -> None:
    """Our thousands of calls, in many processes, would rotate the user's old logs out of existence."""
    logging.handlers.BaseRotatingHandler.emit = logging.FileHandler.emit  # type: ignore[method-assign]


def _flags_of_mode(mode: str = "r", *_: Any, **__: Any) -> int:
    making = os.O_WRONLY | os.O_CREAT
    flags = {"w": making | os.O_TRUNC, "x": making | os.O_EXCL, "a": making, "+": os.O_RDWR}
    return reduce(operator.or_, (flags.get(letter, 0) for letter in str(mode)), 0)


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


def _opening(original: Callable[..., Any], flags_of: Callable[..., int]) -> Any:
    """`flags_of` gives the flags of `os.open` that the other arguments stand for."""

    @wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        given: Any = args[0] if args else options.get("file", options.get("path"))
        if options.get("dir_fd") is not None or (frame := _subjects_frame(given)) is None:
            result = original(*args, **options)
            if is_watching and type(given) is int and given in _being_written:  # as `os.fdopen` does
                _note_when_closed(result, _being_written.pop(given))
            return result
        path, flags = os.path.abspath(given), flags_of(*args[1:], **options)
        _touch(path, is_write=bool(flags & _WRITING))
        if not flags & _WRITING:
            result = original(*args, **options)
            if path not in written and path not in _missing:
                found[path] = None
            return result
        if "opener" not in options:  # that may open any file, and does it through `os.open`
            mode = (*args[2:], options.get("mode", 0o777))[0] if original is _open else 0o666
            _before_writing(path, flags, mode)
        result = original(*args, **options)
        if flags & os.O_EXCL and flags & os.O_CREAT and "opener" not in options:
            _note("made", path)
        if type(result) is int:
            _being_written[result] = path
        else:
            _note_when_closed(result, path)
        written[path] = written.get(path, 0) + 1
        settle()
        on_write(frame)
        return result

    return staticmethod(hook)  # like the original, it must not bind if a class holds it


def _before_writing(path: str, flags: int, mode: int) -> None:
    """Only an exclusive creation proves that a file is new, so we make one just ahead of the call's own."""
    if flags & os.O_EXCL:
        return
    if flags & os.O_CREAT and mode & stat.S_IWUSR:
        with suppress(OSError):
            os.close(_open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
            _note("made", path)
            return
    _note("took" if flags & os.O_TRUNC else "reopened", path)


def _note(event: journal.Event, path: str) -> None:
    with suppress(OSError, ValueError):
        journal.note(event, path, _stat(path, follow_symlinks=False))


def _note_when_closed(file: Any, path: str) -> None:
    """A buffer closes the raw file beneath it last of all, so by then the file holds what was written."""
    raw = getattr(getattr(file, "buffer", file), "raw", file)

    def close() -> None:
        vars(raw).pop("close", None)
        with suppress(OSError, ValueError):
            journal.note("wrote", path, os.fstat(raw.fileno()))
        raw.close()

    raw.close = close


def _looking(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(path: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None and _subjects_frame(path):
            _touch(os.path.abspath(path), is_write=False)
        return original(path, **options)

    return staticmethod(hook)


def _making_a_folder(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(path: Any, *args: Any, **options: Any) -> None:
        if options.get("dir_fd") is not None or not _subjects_frame(path):
            return original(path, *args, **options)  # type: ignore[no-any-return]
        _touch(os.path.abspath(path), is_write=False)
        original(path, *args, **options)
        return _note("made", os.path.abspath(path))

    return staticmethod(hook)


def _renaming(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(src: Any, dst: Any, **options: Any) -> None:
        if any(each is not None for each in options.values()) or not _subjects_frame(dst):
            return original(src, dst, **options)  # type: ignore[no-any-return]
        _touch(os.path.abspath(dst), is_write=True)
        _note("took", os.path.abspath(src))
        _note("took", os.path.abspath(dst))
        original(src, dst)
        return _note("named", os.path.abspath(dst))

    return staticmethod(hook)


def _taking(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(path: Any, *args: Any, **options: Any) -> Any:
        if _subjects_frame(path):
            with suppress(OSError, ValueError):
                about = _stat(path, dir_fd=options.get("dir_fd"), follow_symlinks=False)
                journal.note("took", os.path.abspath(path), about)
        return original(path, *args, **options)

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
    """What a call found missing, and is there now, it may have made in native code. So may anyone else."""
    for path in sorted(filter(_exists, list(_missing))) if _missing else ():
        _missing.discard(path)
        written.setdefault(path, 0)
        journal.note("appeared", path)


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
