"""The guard is the harness's side of the sandbox.

For each system call that the sandbox holds back, it either lets the call go on or kills the process before
the call takes effect.
"""

import os
import select
import socket
import struct
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path

from tokstress._core.guesses import Guess, Guesses
from tokstress._processes import effects
from tokstress._tracing import sandbox, seccomp
from tokstress._tracing.sandbox import Role, Terms
from tokstress._tracing.seccomp import Request

_TRANSPORTS = ("ray", "dask", "distributed", "tornado", "joblib", "datasets", "multiprocess", "dill", "torch")
_HARNESS = ("tokstress", "__main__", "__mp_main__", "cloudpickle", "psutil", "tqdm")
_LONGEST_DUMP = 1 << 17


@cache
def _plumbing() -> frozenset[str]:
    """Return the names of the packages that work for the harness, and so are no part of any subject."""
    plugins = [each for group in ("plans", "transports") for each in entry_points(group=f"tokstress.{group}")]
    return frozenset([*_HARNESS, *_TRANSPORTS, *(each.module.partition(".")[0] for each in plugins)])


@dataclass
class _Process:
    """A sandboxed process: one that has made a guessed call, or a fork of one that has."""

    pid: int
    handle: int
    """A pidfd, which still means this process after its pid has been reused."""
    table: int
    """The descriptor of the table in which each thread says what it is doing."""
    stack: int
    """The descriptor of the file to which a thread writes its stack when asked."""
    asked: int = 0
    """The id of the thread that we have asked for its stack, or 0.

    That thread writes its stack, and then makes its system call again.
    """
    waiting: deque[tuple[int, Request]] = field(default_factory=deque)
    """The requests, each with its listener, that wait for the stack file.

    Only one thread can use it at a time.
    """


class Guard:
    """A guard allows or refuses the system calls that one subject's sandboxed processes make.

    The subject's copies and references share its guard. Only the guard's own thread touches `_processes` and
    `_readers`. `guesses` is replaced whole, under `_lock`.
    """

    def __init__(self) -> None:
        self.guesses: Guesses | None = None
        self.stops = 0
        """The number of processes that the guard has killed.

        Results from before and after a kill cannot be compared, since the call that caused it is refused from
        then on.
        """
        self._lock = threading.Lock()
        self._address = f"\0tokstress-{uuid.uuid4().hex}"
        self._thread: threading.Thread | None = None
        self._processes: dict[int, _Process] = {}
        self._readers: dict[int, Callable[[], None]] = {}
        self._poll = select.poll()

    @property
    def terms(self) -> Terms | None:
        """The settings that a job needs in order to sandbox its guessed calls, or None if there are none."""
        return Terms(self._address, self.guesses, _plumbing()) if self.guesses else None

    @property
    def notes(self) -> list[str]:
        """The notes that tell the user which guessed calls were left alone, and how to allow each."""
        return list(self.guesses.left_alone.values()) if self.guesses else []

    def expect(self, guesses: Guesses) -> None:
        """Have later jobs make these guessed calls in a sandbox.

        What earlier jobs showed about them is kept.
        """
        with self._lock:
            known = self.guesses or guesses
            self.guesses = replace(
                guesses, left_alone=known.left_alone, reaching_out=known.reaching_out, obstacle=known.obstacle
            )
        if self._thread is None and sys.platform == "linux":
            self._server_socket = socket.create_server(self._address, family=socket.AF_UNIX)
            self._thread = threading.Thread(target=self._serve, name="tokstress sandbox", daemon=True)
            self._thread.start()

    def leave_alone(self, guess: Guess, told: str) -> None:
        """Refuse this guessed call from now on. `told` is the note that explains it to the user."""
        with self._lock:
            assert self.guesses is not None
            left_alone = dict(self.guesses.left_alone)
            left_alone.setdefault(guess.name, told)
            self.guesses = replace(self.guesses, left_alone=left_alone)

    def close(self) -> None:
        if self._thread:
            self._server_socket.shutdown(socket.SHUT_RDWR)
            self._thread.join()
            self._server_socket.close()
            self._thread = None

    def _serve(self) -> None:
        """Handle new processes and their system calls until the guard is closed.

        The listeners are closed on the way out. From then on, any system call that a filter holds back fails.
        """
        self._poll.register(self._server_socket, select.POLLIN)
        try:
            while True:
                [(descriptor, events), *_] = self._poll.poll()
                if descriptor == self._server_socket.fileno():
                    if events & select.POLLHUP:
                        return
                    self._watch(
                        connection := self._server_socket.accept()[0].detach(),
                        self._register_process,
                        connection,
                    )
                elif events & select.POLLIN:
                    self._readers[descriptor]()
                else:
                    self._drop(descriptor)
        finally:
            for pid in list(self._processes):
                self._forget(pid)
            for descriptor in list(self._readers):
                self._drop(descriptor)

    def _watch(self, descriptor: int, reader: Callable[[int], None], argument: int) -> None:
        self._readers[descriptor] = partial(reader, argument)
        self._poll.register(descriptor, select.POLLIN)

    def _drop(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._poll.unregister(descriptor)
        os.close(descriptor)

    def _register_process(self, connection: int) -> None:
        """Receive the table, the stack file and any seccomp listener of a newly sandboxed process."""
        with suppress(OSError, ValueError), socket.socket(fileno=os.dup(connection)) as peer:
            pid, user, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == os.geteuid():
                table, stack, *listeners = socket.recv_fds(peer, 1, 3, socket.MSG_CMSG_CLOEXEC)[1]
                for each in listeners:
                    self._watch(each, self._receive_request, each)
                self._forget(pid)
                self._processes[pid] = process = _Process(pid, seccomp.handle_of(pid), table, stack)
                self._watch(process.handle, self._forget, pid)
                peer.send(b".")
        self._drop(connection)

    def _forget(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            self._drop(process.handle)
            os.close(process.table)
            os.close(process.stack)

    def _receive_request(self, listener: int) -> None:
        if request := seccomp.receive(listener):
            self._decide(listener, request)

    def _decide(self, listener: int, request: Request) -> None:
        """Allow a held-back system call, kill its process, or ask for the stack that is needed to decide."""
        try:
            lines = Path(f"/proc/{request.thread}/status").read_text(errors="replace").splitlines()
        except OSError:  # The process has been killed.
            return None
        status = {name: value for name, _, value in (each.partition(":\t") for each in lines)}
        process = self._processes.get(int(status["Tgid"]))
        if process is None:  # We allowed this process to start, and it has made no guessed call.
            return seccomp.answer(listener, request)
        if request.name == "write" and request.arguments[0] == sandbox.GREETING[0]:
            return seccomp.answer(listener, request, sandbox.GREETING[1])
        has_dumped_stack = process.asked == request.thread
        role, doing = sandbox.read_row(process.table, request.thread)
        if request.name == sandbox.MAPPED_WRITE:
            return self._stop(process, request)
        # A known call's `mmap` is still checked: a guessed call could later write, unseen, to the file.
        is_free = role == Role.FREE and not (doing and request.name == "mmap")
        if not has_dumped_stack and (is_free or not effects.effect_of(request, process.pid)):
            return self._allow(process, listener, request)
        handled_signals = int(status["SigCgt"], 16) & ~int(status["SigBlk"], 16)
        can_dump_stack = bool(handled_signals & (1 << (sandbox.STACK_SIGNAL - 1)))
        if not has_dumped_stack and can_dump_stack:
            return self._ask_for_stack(process, listener, request)
        dump = os.pread(process.stack, _LONGEST_DUMP, 0) if has_dumped_stack else b""
        frames = effects.frames_in(dump.decode(errors="replace"))
        is_ours = role == Role.HARNESS and not effects.is_in_a_subjects_hook(frames, _plumbing())
        if not is_ours and not effects.is_loading_or_logging(request, frames):
            return self._stop(process, request)
        self._allow(process, listener, request)
        if has_dumped_stack:
            process.asked = 0
        while process.waiting and not process.asked:
            next_listener, next_request = process.waiting.popleft()
            if seccomp.still_waits(next_listener, next_request):
                self._decide(next_listener, next_request)
        return None

    def _allow(self, process: _Process, listener: int, request: Request) -> None:
        # The process becomes another program, which has none of the subject's code.
        if request.name.startswith("execve"):
            process.waiting.clear()
            self._forget(process.pid)
        seccomp.answer(listener, request)

    def _ask_for_stack(self, process: _Process, listener: int, request: Request) -> None:
        """Signal the calling thread to write its stack, or queue the request if another thread is doing so.

        The thread may be holding the GIL, so the stack is written by `faulthandler`, which does not need it.
        """
        if process.asked:
            return process.waiting.append((listener, request))
        os.ftruncate(process.stack, 0)
        os.lseek(process.stack, 0, os.SEEK_SET)
        process.asked = request.thread
        seccomp.libc.syscall(seccomp.number_of("tgkill"), process.pid, request.thread, sandbox.STACK_SIGNAL)
        return None

    def _stop(self, process: _Process, request: Request) -> None:
        """Kill the process, and record which call to refuse or to allow in later jobs.

        Failing the system call would not be enough: the subject could catch the error, and try something
        else.
        """
        effect = effects.effect_of(request, process.pid)
        doing = sandbox.read_row(process.table, request.thread).doing
        latest = sandbox.read_row(process.table, sandbox.LATEST_GUESS).doing
        if "\n" in doing:  # The thread is making a guessed call.
            guess = Guess(*doing.split("\n", 1))
            self.leave_alone(guess, guess.told(f"it tried to {effect}"))
        elif latest:  # An earlier guessed call may have left this work behind.
            guess = Guess(*latest.split("\n", 1))
            caller = f"{doing}()" if doing else "the subject"
            self.leave_alone(guess, guess.told(f"after it {caller} tried to {effect}"))
        with self._lock:
            assert self.guesses is not None
            if not latest and doing and doing not in self.guesses.reaching_out:
                self.guesses = replace(self.guesses, reaching_out=self.guesses.reaching_out | {doing})
            elif not latest:
                why = f"the subject tried to {effect} by itself, which a sandbox would stop too"
                self.guesses = replace(self.guesses, obstacle=why)
            self.stops += 1
        with suppress(OSError):
            seccomp.kill(process.handle)
