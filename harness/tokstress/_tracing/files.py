"""This module hooks Python's file functions, to record in the journal what a subject's calls do to files."""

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
"""The file descriptor that a job locks, so that other checks in the same folder wait to touch files."""
is_watching = False
"""Whether calls have begun.

Files that the factory makes before then are the subject's, and are not recorded.
"""
found: dict[str, None] = {}
"""The paths of the files that calls have read but did not make, as an ordered set."""
written: dict[str, int] = {}
"""Maps each path to the number of times that calls have opened it for writing."""
on_write: Callable[[FrameType], None] = lambda _: None  # noqa: E731
"""A callback that gets the subject's frame just after a file is opened for writing, while it may be empty."""

_missing: set[str] = set()
"""The paths that calls have looked for and not found."""
_being_written: dict[int, str] = {}
"""Maps each descriptor that a call has opened for writing with `os.open` to its path."""
_hidden: tuple[str, Callable[[], None]] | None = None
"""The arguments of `hide`, once it has been called."""
_hidden_was_sought = False
_real_stat, _real_open = os.stat, os.open


def install() -> None:
    """Replace Python's file functions with hooks. Call this before any subject is imported."""
    builtins.open = io.open = _hook_open(io.open, _flags_of_mode)
    os.open = _hook_open(os.open, lambda flags, *_, **__: flags)
    os.stat, os.mkdir = _hook_stat(os.stat), _hook_mkdir(os.mkdir)
    os.rename, os.replace = _hook_rename(os.rename), _hook_rename(os.replace)
    os.remove, os.unlink, os.truncate = (
        _hook_removal(os.remove),
        _hook_removal(os.unlink),
        _hook_removal(os.truncate),
    )
    hooks: Any = (os.open, os.stat, os.mkdir, os.rename, os.replace, os.remove, os.unlink, os.truncate)
    for supporting in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        supporting.update(each for each in hooks if inspect.unwrap(each) in supporting)
    keep_logs_from_rotating()


def keep_logs_from_rotating() -> None:
    """Turn off log rotation in `logging`, or our thousands of calls would push the user's old logs out."""
    logging.handlers.BaseRotatingHandler.emit = logging.FileHandler.emit  # type: ignore[method-assign]


def _flags_of_mode(mode: str = "r", *_: Any, **__: Any) -> int:
    """Return the flags of `os.open` that a mode of the built-in `open` stands for."""
    making = os.O_WRONLY | os.O_CREAT
    flags = {"w": making | os.O_TRUNC, "x": making | os.O_EXCL, "a": making, "+": os.O_RDWR}
    return reduce(operator.or_, (flags.get(letter, 0) for letter in str(mode)), 0)


def _subjects_frame(path: Any) -> FrameType | None:
    """Return the subject's innermost frame if this access to `path` should be recorded, and otherwise None.

    An access is not recorded if it is part of an import, a download or a library's loading of a model.
    """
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


def _hook_open(original: Callable[..., Any], flags_of: Callable[..., int]) -> Any:
    """Wrap a function that opens files. `flags_of` turns its other arguments into the flags of `os.open`."""

    @wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        given: Any = args[0] if args else options.get("file", options.get("path"))
        if options.get("dir_fd") is not None or (frame := _subjects_frame(given)) is None:
            result = original(*args, **options)
            if is_watching and type(given) is int and given in _being_written:  # as `os.fdopen` does
                _note_when_closed(result, _being_written.pop(given))
            return result
        path, flags = os.path.abspath(given), flags_of(*args[1:], **options)
        _before_access(path, is_write=bool(flags & _WRITING))
        if not flags & _WRITING:
            result = original(*args, **options)
            if path not in written and path not in _missing:
                found[path] = None
            return result
        # An opener may open any file. It does so through `os.open`, whose hook records that.
        if "opener" not in options:
            if original is not _real_open:
                mode = 0o666
            elif len(args) > 2:
                mode = args[2]
            else:
                mode = options.get("mode", 0o777)
            _before_writing(path, flags, mode)
        result = original(*args, **options)
        if flags & os.O_EXCL and flags & os.O_CREAT and "opener" not in options:
            _note("made", path)
        if type(result) is int:
            _being_written[result] = path
        else:
            _note_when_closed(result, path)
        written[path] = written.get(path, 0) + 1
        record_new_files()
        on_write(frame)
        return result

    # Like the built-in that it replaces, the hook must not become a method when it is stored on a class.
    return staticmethod(hook)


def _before_writing(path: str, flags: int, mode: int) -> None:
    """Record whether the file that a call is about to open is new, overwritten or added to.

    Only an exclusive creation proves that a file is new, so we try one just before the call's own `open`.
    """
    if flags & os.O_EXCL:
        return
    if flags & os.O_CREAT and mode & stat.S_IWUSR:
        with suppress(OSError):
            os.close(_real_open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
            _note("made", path)
            return
    _note("took" if flags & os.O_TRUNC else "reopened", path)


def _note(event: journal.Event, path: str) -> None:
    with suppress(OSError, ValueError):
        journal.note(event, path, _real_stat(path, follow_symlinks=False))


def _note_when_closed(file: Any, path: str) -> None:
    """Arrange for the file's size and modification time to be recorded when it is closed.

    The hook goes on the raw file, which is closed after the buffers above it have been flushed.
    """
    raw = getattr(getattr(file, "buffer", file), "raw", file)

    def close() -> None:
        vars(raw).pop("close", None)
        with suppress(OSError, ValueError):
            journal.note("wrote", path, os.fstat(raw.fileno()))
        raw.close()

    raw.close = close


def _hook_stat(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(path: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None and _subjects_frame(path):
            _before_access(os.path.abspath(path), is_write=False)
        return original(path, **options)

    return staticmethod(hook)


def _hook_mkdir(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(path: Any, *args: Any, **options: Any) -> None:
        if options.get("dir_fd") is not None or not _subjects_frame(path):
            return original(path, *args, **options)  # type: ignore[no-any-return]
        _before_access(os.path.abspath(path), is_write=False)
        original(path, *args, **options)
        return _note("made", os.path.abspath(path))

    return staticmethod(hook)


def _hook_rename(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(src: Any, dst: Any, **options: Any) -> None:
        if any(each is not None for each in options.values()) or not _subjects_frame(dst):
            return original(src, dst, **options)  # type: ignore[no-any-return]
        _before_access(os.path.abspath(dst), is_write=True)
        _note("took", os.path.abspath(src))
        _note("took", os.path.abspath(dst))
        original(src, dst)
        return _note("named", os.path.abspath(dst))

    return staticmethod(hook)


def _hook_removal(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def hook(path: Any, *args: Any, **options: Any) -> Any:
        if _subjects_frame(path):
            with suppress(OSError, ValueError):
                about = _real_stat(path, dir_fd=options.get("dir_fd"), follow_symlinks=False)
                journal.note("took", os.path.abspath(path), about)
        return original(path, *args, **options)

    return staticmethod(hook)


def _before_access(path: str, *, is_write: bool) -> None:
    """Take the folder's lock, make a hidden file seem missing, and remember the path if it is missing."""
    global _hidden_was_sought
    while lock >= 0 and not _try_lock():
        heartbeat.beat()
        time.sleep(0.01)
    if _hidden:
        hidden_path, would_make = _hidden
        if is_write and _hidden_was_sought and os.path.dirname(path) == os.path.dirname(hidden_path):
            would_make()
        if not is_write and path == hidden_path:
            _hidden_was_sought = True
            raise FileNotFoundError(2, os.strerror(2), path)
    if not _exists(path):
        _missing.add(path)


def _try_lock() -> bool:
    """Try to lock the folder. Return False only if another check holds the lock."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


def _exists(path: str) -> bool:
    with suppress(OSError, ValueError):
        return bool(_real_stat(path, follow_symlinks=False))
    return False


def record_new_files() -> None:
    """Record the files that a call found missing and that exist now.

    The call may have made them in native code, which our hooks cannot see, but so may any other process.
    """
    if not _missing:
        return
    for path in sorted(filter(_exists, list(_missing))):
        _missing.discard(path)
        written.setdefault(path, 0)
        journal.note("appeared", path)


def hide(path: str, would_make: Callable[[], None]) -> None:
    """Make the file seem missing from now on, to learn whether the subject would create it.

    Once the subject has looked for the file, `would_make` is called just before a write that may create it.
    """
    global _hidden
    _hidden = path, would_make

    def before_native_writes(frame: FrameType, event: str, function: Any) -> None:
        is_method = isinstance(getattr(function, "__self__", None), str | list | set)
        is_write = event == "c_call" and not is_method and _NATIVE_WRITES.match(function.__name__)
        if _hidden_was_sought and (is_write or frame.f_code.co_name == "save"):
            would_make()

    sys.setprofile(before_native_writes)
