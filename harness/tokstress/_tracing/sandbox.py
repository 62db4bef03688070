"""Keeps a call that we guessed from acting outside its process. This is the part inside that process.

The first guess puts the whole process under a seccomp filter, for good, since a guess may leave work for
another thread or a later call. The harness then decides on each system call that could act outside. It reads
what the calling thread is doing from a table in shared memory, in which each thread writes only its own row.
A thread with no row, such as a native one, is taken for the subject's.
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
"""A real-time signal, which asks one thread for its stack."""
GREETING = 0x7FFFFFF0, errno.EOWNERDEAD
"""A descriptor that cannot exist, and the error with which only the harness answers a write to it."""
MAPPED_WRITE = "sync"
"""A write to a mapped file needs no system call, so we make it fault, and this one is the fault's handler."""
_ROW, _ROWS = struct.Struct("iB251p"), 32_768
LATEST_GUESS, _NATIVE_THREADS = -1, -2
"""In place of a thread: the rows of the latest guess of any thread, and of any thread that has none."""
_SIZE = _ROW.size * (_ROWS + 2)


class Role(IntEnum):
    SUBJECT = 0
    HARNESS = 1
    """It may act outside, unless one of the subject's finalisers or pickling hooks is what acts."""
    FREE = 2
    """It imports, logs, or makes a known or declared call that reaches outside by itself."""


class Row(NamedTuple):
    role: Role = Role.SUBJECT
    doing: str = ""
    """A guess's name and source on two lines, or the method of any other call."""


@dataclass(frozen=True)
class Terms:
    """What each process of a job is told."""

    address: str
    guesses: Guesses
    plumbing: frozenset[str]
    """The packages that work for the harness, and are no part of the subject."""


class LeftAlone(Exception):
    """A guess was not made. The message says why."""


terms: Terms | None = None
is_sealed = False
_table: mmap.mmap | None = None
_table_file = -1
_sealing = threading.Lock()


def _place(thread: int) -> int:
    """Of two threads that share a place, one has no row."""
    return _ROW.size * (2 + (thread if thread < 0 else thread % _ROWS))


def read_row(table: int, thread: int) -> Row:
    return _own_row(table, thread) or (_own_row(table, _NATIVE_THREADS) if thread > 0 else None) or Row()


def _own_row(table: int, thread: int) -> Row | None:
    owner, role, doing = _ROW.unpack(os.pread(table, _ROW.size, _place(thread)))
    return Row(Role(role), doing.decode(errors="replace")) if owner == thread else None


def _write_row(thread: int, row: Row) -> None:
    if _table is not None:
        _ROW.pack_into(_table, _place(thread), thread, row.role, row.doing.encode(errors="replace"))


def _new_table() -> None:
    global _table, _table_file
    _table_file = seccomp.memory_file("tokstress-threads")
    os.ftruncate(_table_file, _SIZE)
    _table = mmap.mmap(_table_file, _SIZE)


class _Acting:
    """For the length of a block, this thread has this row."""

    def __init__(self, row: Row) -> None:
        self._row = row

    def __enter__(self) -> None:
        if _table is not None:
            place = _place(me := threading.get_native_id())
            self._before = _table[place : place + _ROW.size]
            _write_row(me, self._row)

    def __exit__(self, *_: object) -> None:
        if _table is not None and hasattr(self, "_before"):
            me = threading.get_native_id()
            place = _place(me)
            _table[place : place + _ROW.size] = self._before


def as_the_subject(function: Callable[..., Any]) -> Callable[..., Any]:
    return _as(Role.SUBJECT, function)


def freely(function: Callable[..., Any]) -> Callable[..., Any]:
    return _as(Role.FREE, function)


def _set_free(owner: object, name: str) -> None:
    setattr(owner, name, freely(getattr(owner, name)))


def _as(role: Role, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def acting(*args: Any, **options: Any) -> Any:
        with _Acting(Row(role)):
            return function(*args, **options)

    return acting


def begin(given: Terms | None) -> None:
    """Call before the subject is built or loaded: the threads that exist now are taken for the harness's."""
    global terms
    terms = given
    if given is None or _table is not None or sys.platform != "linux":
        return
    _new_table()
    for thread in os.listdir("/proc/self/task"):
        _write_row(int(thread), Row(Role.HARNESS))
    # A loop wakes itself through a pair of sockets. It binds one of these as it is made, so they cannot wait.
    _set_free(asyncio.SelectorEventLoop, "_write_to_self")
    _set_free(asyncio.SelectorEventLoop, "_read_from_self")
    start = threading.Thread.start

    def start_with_a_role(thread: threading.Thread) -> None:
        stack = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        is_ours = read_row(_table_file, threading.get_native_id()).role == Role.HARNESS
        is_ours = is_ours and all(_is_plumbing(module, given) for module in stack)
        thread.run = _as(Role.HARNESS if is_ours else Role.SUBJECT, thread.run)  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_with_a_role  # type: ignore[method-assign,assignment]
    forking = threading.local()
    os.register_at_fork(
        before=lambda: setattr(forking, "row", read_row(_table_file, threading.get_native_id())),
        after_in_child=lambda: _after_a_fork(forking.row),
    )


def trust_native_threads() -> None:
    """Ray starts such threads at any time, and nothing tells them from the subject's."""
    _write_row(_NATIVE_THREADS, Row(Role.HARNESS))


def _is_plumbing(module: str, given: Terms) -> bool:
    package = module.partition(".")[0]
    is_shipped = module.startswith(("tokstress.wrappers", "tokstress.offload"))
    return not is_shipped and (package in sys.stdlib_module_names or package in given.plumbing)


def _after_a_fork(row: Row) -> None:
    global _sealing
    _sealing, latest, parents = threading.Lock(), read_row(_table_file, LATEST_GUESS), _table_file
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


def around(call: Call) -> AbstractContextManager[None]:
    """Make the call, and read its stream, within this. Raises `LeftAlone` if it is not to be made."""
    if terms is None:
        return nullcontext()
    if guess := _guess_in(call):
        return guessing(guess)
    is_free = call.method in terms.guesses.reaching_out
    return _Acting(Row(Role.FREE if is_free else Role.SUBJECT, call.method))


def guessing(guess: Guess) -> AbstractContextManager[None]:
    if terms is None:
        return nullcontext()
    if reason := terms.guesses.refusal(guess):
        raise LeftAlone(reason)
    try:
        seal()
    except OSError as error:
        raise LeftAlone(guess.told(f"guesses need a sandbox, and {error}")) from None
    _write_row(LATEST_GUESS, row := Row(Role.SUBJECT, f"{guess.name}\n{guess.source}"))
    return _Acting(row)


@contextmanager
def buffers_flushed(call: Call) -> Iterator[None]:
    """What a guess has written to an open file may lie in a buffer. This makes it show while we know who."""
    guess = _guess_in(call)
    if guess:
        freely(_flush)()
    yield
    if guess and is_sealed:
        as_the_subject(_flush)()


def _flush() -> None:
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


def seal() -> None:
    """Raises `OSError` where there can be no sandbox."""
    global is_sealed
    if is_sealed:
        return
    with _sealing:
        if is_sealed:
            return
        seccomp.program()
        if os.path.exists(f"/proc/self/fd/{seccomp.OWN_DESCRIPTOR}"):
            raise OSError("the process has too many files open")
        tempfile.gettempdir()  # which tries the folder out, once
        _let_loading_and_logging_through()
        freely(_register)()
        _protect_mapped_files()
        atexit.register(os._exit, 0)  # it runs first, so that no exit handler or buffer delivers a guess
        is_sealed = True


def _register() -> None:
    assert terms is not None
    own, stack = seccomp.OWN_DESCRIPTOR, seccomp.memory_file("tokstress-stack")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(terms.address)
        os.dup2(connection.fileno(), own, inheritable=False)
    with socket.socket(fileno=own) as harness:
        listener = [] if is_sealed or (new := seccomp.install()) is None else [new]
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
    """The harness also lets a library's loader through, which it knows by the thread's stack."""
    _set_free(importlib.import_module("importlib._bootstrap"), "_find_and_load")
    _set_free(logging.Handler, "handle")
    # tqdm makes such a lock for its first bar. It is a new file, whose name nobody else knows.
    _set_free(importlib.import_module("multiprocessing.synchronize").SemLock, "__init__")
    # Its downloads run on native threads, which have no stack to show.
    os.environ["HF_HUB_DISABLE_XET"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants)["HF_HUB_DISABLE_XET"] = True


def _protect_mapped_files() -> None:
    with open("/proc/self/maps", errors="replace") as maps:
        shared = [line.rstrip("\n").split(maxsplit=5) for line in maps if line.find(" rw-s ", 0, 40) > 0]
    for span, *_, path in shared:
        if os.path.isfile(path) and not path.startswith(("/dev/shm/sem.", "/dev/shm/__KMP_")):
            start, end = (int(each, 16) for each in span.split("-"))
            seccomp.libc.signal(int(signal.SIGSEGV), getattr(seccomp.libc, MAPPED_WRITE))
            seccomp.libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)
