"""This module builds a seccomp filter, which holds back each system call that could act outside a process.

The filter lists the calls that cannot. Any other call, including one that is newer than this list, waits
until the holder of the filter's listener lets it go on. The filter covers all threads and descendants, and
cannot be removed.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

OWN_DESCRIPTOR = 1023
"""The file descriptor that the sandbox reserves for itself.

Writes to it, stdout and stderr are not held back.
"""

_HARMLESS_CALLS = """
    read readv pread64 preadv preadv2 lseek readahead fadvise64 fsync fdatasync flock fcntl getdents
    getdents64 stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink
    readlinkat getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr getcwd chdir fchdir umask
    close close_range dup dup2 dup3 pipe pipe2 eventfd eventfd2 memfd_create signalfd signalfd4
    socket socketpair getsockname getpeername getsockopt setsockopt
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    brk munmap mremap mprotect madvise mincore msync mlock mlock2 munlock mlockall munlockall membarrier
    mbind get_mempolicy set_mempolicy futex futex_waitv rseq set_robust_list set_tid_address arch_prctl prctl
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
    restart_syscall pause alarm getitimer setitimer timer_create timer_settime timer_gettime timer_delete
    timerfd_create timerfd_settime timerfd_gettime nanosleep clock_nanosleep clock_gettime clock_getres
    gettimeofday time times sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_getattr
    sched_get_priority_max sched_get_priority_min getcpu getpriority getrlimit getrusage sysinfo uname
    getpid getppid gettid getpgid getpgrp getsid getuid geteuid getgid getegid getresuid getresgid getgroups
    capget getrandom pidfd_open wait4 waitid exit exit_group seccomp sched_setaffinity
"""
_ALL_BITS = 0xFFFFFFFF
_CLOSE_ON_EXEC = 1
_CLONE_THREAD = 0x10000
_TCGETS2 = 0x802C542A
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_MASKED_EQUAL = 7
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_ALL_THREADS_AND_A_LISTENER = 1 | 4 | 8 | 16  # TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH: Linux 5.7
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x80082102
_REQUEST, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")

libc: Any = ctypes.CDLL(None, use_errno=True)


class Request(NamedTuple):
    """A system call that is being held back."""

    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]


def _harmless_with_arguments() -> Iterator[tuple[str, int, int, int]]:
    """Yield the rules for system calls that are harmless only with certain arguments.

    A rule is the call's name, the position of an argument, a mask, and the value that the masked argument
    must have.
    """
    changing = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
    yield from (("open", 1, changing, 0), ("openat", 2, changing, 0))
    yield from ((name, 0, _ALL_BITS, n) for name in ("write", "writev") for n in (1, 2, OWN_DESCRIPTOR))
    yield "sendmsg", 0, _ALL_BITS, OWN_DESCRIPTOR
    yield "mmap", 2, mmap.PROT_WRITE, 0
    yield "mmap", 3, mmap.MAP_SHARED, 0
    yield "mmap", 3, mmap.MAP_ANONYMOUS, mmap.MAP_ANONYMOUS
    yield "clone", 0, _CLONE_THREAD, _CLONE_THREAD
    yield "prlimit64", 0, _ALL_BITS, 0  # A pid of 0 means the calling process.
    own = (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, termios.FIONCLEX)
    yield from (
        ("ioctl", 1, _ALL_BITS, each) for each in (*own, termios.TCGETS, _TCGETS2, termios.TIOCGWINSZ)
    )


@cache
def _library() -> Any:
    if sys.platform != "linux":
        raise OSError("it needs Linux")
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    library.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
    return library


def number_of(name: str) -> int:
    """Return the number of a system call, which is negative if this CPU architecture has no such call."""
    return int(_library().seccomp_syscall_resolve_name(name.encode()))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(error := ctypes.get_errno(), os.strerror(error))
    return result


# `os` and `signal` offer the next three functions, but not in a Python that was built for old systems, as
# conda's is.


def memory_file(name: str) -> int:
    return _checked(libc.memfd_create(name.encode(), _CLOSE_ON_EXEC))


def handle_of(pid: int) -> int:
    """Return a pidfd: a file descriptor that still means this process after its pid has been reused."""
    return _checked(libc.syscall(number_of("pidfd_open"), pid, 0))


def kill(handle: int) -> None:
    _checked(libc.syscall(number_of("pidfd_send_signal"), handle, int(signal.SIGKILL), None, 0))


@cache
def name_of(number: int) -> str:
    name = _library().seccomp_syscall_resolve_num_arch(0, number)
    return str(name.decode()) if name else f"number {number}"


@cache
def program() -> bytes:
    """Return the filter as compiled BPF code. Raise `OSError` if this system cannot have such a filter."""
    library = _library()
    if not (context := ctypes.c_void_p(library.seccomp_init(_NOTIFY))):
        raise OSError("the kernel or libseccomp is too old")

    def add(action: int, name: str, *condition: int) -> None:
        if (number := number_of(name)) >= 0:
            packed = condition and struct.pack("IIQQ", condition[0], _MASKED_EQUAL, *condition[1:])
            library.seccomp_rule_add_array(context, action, number, bool(packed), packed or None)

    for name in _HARMLESS_CALLS.split():
        add(_ALLOW, name)
    for rule in _harmless_with_arguments():
        add(_ALLOW, *rule)
    # A filter cannot see whether `clone3` makes a thread or a process. When it fails, the C library falls
    # back on `clone`, whose flags a filter can see.
    add(_ERRNO | errno.ENOSYS, "clone3")
    with open(memory_file("filter"), "rb") as compiled:
        library.seccomp_export_bpf(context, compiled.fileno())
        library.seccomp_release(context)
        compiled.seek(0)
        return compiled.read()


def install() -> int | None:
    """Put this process under the filter, and return the listener's file descriptor.

    Return None if the process has inherited a filter that already has a listener.
    """
    code = ctypes.create_string_buffer(program(), len(program()))
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listener = libc.syscall(number_of("seccomp"), _SET_MODE_FILTER, _ALL_THREADS_AND_A_LISTENER, header)
    if listener >= 0:
        return int(listener)
    if (error := ctypes.get_errno()) != errno.EBUSY:
        raise OSError(f"the kernel refuses its seccomp filter: {os.strerror(error)}")
    return None


def is_held_back(thread: int) -> bool:
    """Return whether a sleeping thread of this process may be waiting for the guard's answer."""
    with suppress(OSError, ValueError), open(f"/proc/self/task/{thread}/syscall", "rb", buffering=0) as file:
        return name_of(int(file.read(16).split()[0])) not in _HARMLESS_CALLS.split()
    return False


def receive(listener: int) -> Request | None:
    """Read the next held-back system call from the listener.

    Return None if a signal has interrupted the call.
    """
    try:
        fcntl.ioctl(listener, _RECEIVE, packed := bytearray(_REQUEST.size))
    except FileNotFoundError:
        return None
    request, thread, _, number, _, _, *arguments = _REQUEST.unpack(packed)
    return Request(request, thread, name_of(number), tuple(arguments))


def still_waits(listener: int, request: Request) -> bool:
    """Return whether the system call is still waiting for an answer."""
    with suppress(OSError):
        return bool(fcntl.ioctl(listener, _IS_VALID, struct.pack("Q", request.id)))
    return False


def answer(listener: int, request: Request, error: int = 0) -> None:
    """Let the system call go on, or make it fail with `error` if that is not 0."""
    with suppress(FileNotFoundError):
        fcntl.ioctl(listener, _SEND, _ANSWER.pack(request.id, 0, -error, not error))
