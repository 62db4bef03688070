"""The sandbox keeps a guessed call from acting outside its process. This is the part inside the process.

The first guessed call puts the whole process under a seccomp filter, for good, since a call may leave work
for another thread or a later call. The harness's guard then decides on each system call that could act
outside. It reads what the calling thread is doing from a table in shared memory, in which each thread writes
only its own row. A thread with no row, such as a native one, is taken to be the subject's.
"""

import asyncio
import atexit
import ctypes
import errno
import faulthandler
import gc
import importlib
import io
import logging
import mmap
import os
import signal
import socket
import struct
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, wraps
from typing import Any, NamedTuple

from tokstress._core.calls import Call
from tokstress._core.guesses import Guess, Guesses
from tokstress._tracing import seccomp

STACK_SIGNAL = 50
"""The real-time signal with which the guard asks one thread for its stack."""
GREETING = 0x7FFFFFF0, errno.EOWNERDEAD
"""A file descriptor that cannot exist, and the error with which the guard answers a write to it.

A process makes that write to confirm that our guard, and no other program, is listening to its filter.
"""
MAPPED_WRITE = "sync"
"""The system call that stands for a write to a memory-mapped file.

Such a write needs no system call. So we make the mapping read-only, and install this call as the handler of
the segmentation fault, where the guard sees it.
"""
_ROW, _ROWS = struct.Struct("iB251p"), 32_768
LATEST_GUESS, _NATIVE_THREADS = -1, -2
"""The keys of two special rows: the latest guessed call, and the default for a thread that has no row."""
_SIZE = _ROW.size * (_ROWS + 2)


class Role(IntEnum):
    """The party that a thread is working for, which decides whether it may act outside the process."""

    SUBJECT = 0
    """The thread runs the subject's code, and may not act outside."""
    HARNESS = 1
    """The thread runs our code. It may act outside, except in a subject's finaliser or pickling hook."""
    FREE = 2
    """The thread may act outside: it imports, logs, or makes a known or declared call that does so."""


class Row(NamedTuple):
    """One thread's entry in the shared table, which tells the guard what the thread is doing."""

    role: Role = Role.SUBJECT
    doing: str = ""
    """For a guessed call, its name and its source on two lines. For any other call, the method's name."""


@dataclass(frozen=True)
class Terms:
    """The sandbox settings that the guard gives to each process of a job."""

    address: str
    """The address of the guard's Unix socket."""
    guesses: Guesses
    plumbing: frozenset[str]
    """The packages that work for the harness, and are no part of the subject."""


class LeftAlone(Exception):
    """A guessed call was refused, and so was not made. The message says why."""


terms: Terms | None = None
is_sealed = False
_table: mmap.mmap | None = None
_table_file = -1
_sealing = threading.Lock()


def _row_offset(thread: int) -> int:
    """Return the offset of a thread's row.

    If two threads get the same offset, the earlier one loses its row.
    """
    return _ROW.size * (2 + (thread if thread < 0 else thread % _ROWS))


def read_row(table: int, thread: int) -> Row:
    """Return a thread's row from the table whose file descriptor is `table`, or the default row."""
    return _own_row(table, thread) or (_own_row(table, _NATIVE_THREADS) if thread > 0 else None) or Row()


def _own_row(table: int, thread: int) -> Row | None:
    owner, role, doing = _ROW.unpack(os.pread(table, _ROW.size, _row_offset(thread)))
    return Row(Role(role), doing.decode(errors="replace")) if owner == thread else None


def _write_row(thread: int, row: Row) -> None:
    if _table is not None:
        _ROW.pack_into(_table, _row_offset(thread), thread, row.role, row.doing.encode(errors="replace"))


def _new_table() -> None:
    global _table, _table_file
    _table_file = seccomp.memory_file("tokstress-threads")
    os.ftruncate(_table_file, _SIZE)
    _table = mmap.mmap(_table_file, _SIZE)


class _WithRow:
    """A context manager that sets the calling thread's row, and restores the previous row afterwards."""

    def __init__(self, row: Row) -> None:
        self._row = row

    def __enter__(self) -> None:
        if _table is not None:
            me = threading.get_native_id()
            place = _row_offset(me)
            self._before = _table[place : place + _ROW.size]
            _write_row(me, self._row)

    def __exit__(self, *_: object) -> None:
        if _table is not None and hasattr(self, "_before"):
            me = threading.get_native_id()
            place = _row_offset(me)
            _table[place : place + _ROW.size] = self._before


def as_the_subject(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that the sandbox treats what it does as the subject's doing."""
    return _with_role(Role.SUBJECT, function)


def unsandboxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that the sandbox lets it act outside the process."""
    return _with_role(Role.FREE, function)


def _set_free(owner: object, name: str) -> None:
    setattr(owner, name, unsandboxed(getattr(owner, name)))


def _with_role(role: Role, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def acting(*args: Any, **options: Any) -> Any:
        with _WithRow(Row(role)):
            return function(*args, **options)

    return acting


def begin(given: Terms | None) -> None:
    """Start keeping the table of threads' roles, without yet installing the filter.

    Call this before the subject is built or loaded, because the threads that exist now are taken to be the
    harness's.
    """
    global terms
    terms = given
    if given is None or _table is not None or sys.platform != "linux":
        return
    _new_table()
    for thread in os.listdir("/proc/self/task"):
        _write_row(int(thread), Row(Role.HARNESS))
    # An event loop wakes itself through a pair of sockets. It binds one of these methods when it is created,
    # so they must be wrapped now, and not when the sandbox is sealed.
    _set_free(asyncio.SelectorEventLoop, "_write_to_self")
    _set_free(asyncio.SelectorEventLoop, "_read_from_self")
    start = threading.Thread.start

    def start_with_a_role(thread: threading.Thread) -> None:
        stack = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        is_ours = read_row(_table_file, threading.get_native_id()).role == Role.HARNESS
        is_ours = is_ours and all(_is_plumbing(module, given) for module in stack)
        thread.run = _with_role(Role.HARNESS if is_ours else Role.SUBJECT, thread.run)  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_with_a_role  # type: ignore[method-assign,assignment]
    forking = threading.local()
    os.register_at_fork(
        before=lambda: setattr(forking, "row", read_row(_table_file, threading.get_native_id())),
        after_in_child=lambda: _after_a_fork(forking.row),
    )


def trust_native_threads() -> None:
    """Treat threads that have no row as the harness's.

    Ray starts native threads at any time, and nothing tells them from the subject's.
    """
    _write_row(_NATIVE_THREADS, Row(Role.HARNESS))


def _is_plumbing(module: str, given: Terms) -> bool:
    package = module.partition(".")[0]
    is_shipped = module.startswith(("tokstress.wrappers", "tokstress.offload"))
    return not is_shipped and (package in sys.stdlib_module_names or package in given.plumbing)


def _after_a_fork(row: Row) -> None:
    global _sealing
    _sealing = threading.Lock()
    latest = read_row(_table_file, LATEST_GUESS)
    parents = _table_file
    _new_table()
    os.close(parents)
    _write_row(LATEST_GUESS, latest)
    _write_row(threading.get_native_id(), row)
    if is_sealed:
        try:
            _register()
        except OSError:  # the check is over
            os._exit(1)


@lru_cache(maxsize=1024)
def _guess_in(call: Call) -> Guess | None:
    return terms.guesses.guess_in(call) if terms else None


def context_for(call: Call) -> AbstractContextManager[None]:
    """Return the context in which to make the call and read its stream.

    Raise `LeftAlone` if it is refused.
    """
    if terms is None:
        return nullcontext()
    if guess := _guess_in(call):
        return guessing(guess)
    is_free = call.method in terms.guesses.reaching_out
    return _WithRow(Row(Role.FREE if is_free else Role.SUBJECT, call.method))


def guessing(guess: Guess) -> AbstractContextManager[None]:
    """Seal the sandbox, and return the context in which to make a guessed call. May raise `LeftAlone`."""
    if terms is None:
        return nullcontext()
    if reason := terms.guesses.refusal(guess):
        raise LeftAlone(reason)
    try:
        seal()
    except OSError as error:
        raise LeftAlone(guess.told(f"guesses need a sandbox, and {error}")) from None
    row = Row(Role.SUBJECT, f"{guess.name}\n{guess.source}")
    _write_row(LATEST_GUESS, row)
    return _WithRow(row)


@contextmanager
def buffers_flushed(call: Call) -> Iterator[None]:
    """Flush all open files before and after a guessed call, so that its buffered writes are blamed on it."""
    guess = _guess_in(call)
    if guess:
        unsandboxed(_flush)()
    yield
    if guess and is_sealed:
        as_the_subject(_flush)()


def _flush() -> None:
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


def seal() -> None:
    """Put this process under the seccomp filter for good. Raise `OSError` if this system cannot do that."""
    global is_sealed
    if is_sealed:
        return
    with _sealing:
        if is_sealed:
            return
        seccomp.program()
        if os.path.exists(f"/proc/self/fd/{seccomp.OWN_DESCRIPTOR}"):
            raise OSError("the process has too many files open")
        tempfile.gettempdir()  # Its first call writes a test file, which must happen before the filter is on.
        _let_loading_and_logging_through()
        unsandboxed(_register)()
        _protect_mapped_files()
        # This exit handler runs first, so no other handler or buffer can finish a guessed call's work.
        atexit.register(os._exit, 0)
        is_sealed = True


def _register() -> None:
    """Install the filter if there is none yet, and send the guard what it needs to watch this process."""
    assert terms is not None
    own, stack = seccomp.OWN_DESCRIPTOR, seccomp.memory_file("tokstress-stack")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(terms.address)
        os.dup2(connection.fileno(), own, inheritable=False)
    with socket.socket(fileno=own) as harness:
        new_listener = None if is_sealed else seccomp.install()
        listener = [] if new_listener is None else [new_listener]
        socket.send_fds(harness, [b"."], [_table_file, stack, *listener])
        for each in listener:
            os.close(each)
        is_known = os.read(own, 1)
        os.dup2(stack, harness.detach(), inheritable=False)
    os.close(stack)
    faulthandler.register(STACK_SIGNAL, own, all_threads=False)
    seccomp.libc.write(GREETING[0], None, 0)
    if not is_known or ctypes.get_errno() != GREETING[1]:
        os.close(own)
        raise OSError("another program already filters this one's system calls")


def _let_loading_and_logging_through() -> None:
    """Let imports and the `logging` module act outside the process.

    The guard also lets a library's model loader through, which it recognises by the thread's stack.
    """
    _set_free(importlib.import_module("importlib._bootstrap"), "_find_and_load")
    _set_free(logging.Handler, "handle")
    # tqdm makes such a lock for its first progress bar. The lock is a new file, whose name nobody else knows.
    _set_free(importlib.import_module("multiprocessing.synchronize").SemLock, "__init__")
    # Xet downloads run on native threads, which have no Python stack by which the guard could recognise them.
    os.environ["HF_HUB_DISABLE_XET"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants)["HF_HUB_DISABLE_XET"] = True


def _protect_mapped_files() -> None:
    """Make shared file mappings read-only, so that the guard hears of any write to one.

    See `MAPPED_WRITE`.
    """
    with open("/proc/self/maps", errors="replace") as maps:
        shared = [line.rstrip("\n").split(maxsplit=5) for line in maps if line.find(" rw-s ", 0, 40) > 0]
    for span, *_, path in shared:
        if os.path.isfile(path) and not path.startswith(("/dev/shm/sem.", "/dev/shm/__KMP_")):
            start, end = (int(each, 16) for each in span.split("-"))
            seccomp.libc.signal(int(signal.SIGSEGV), getattr(seccomp.libc, MAPPED_WRITE))
            seccomp.libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)
