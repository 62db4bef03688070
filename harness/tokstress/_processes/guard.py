"""The harness's side of the sandbox: it lets each held-back system call go on, or ends the process first."""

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
    plugins = [each for group in ("plans", "transports") for each in entry_points(group=f"tokstress.{group}")]
    return frozenset([*_HARNESS, *_TRANSPORTS, *(each.module.partition(".")[0] for each in plugins)])


@dataclass
class _Process:
    """One that has made a guess, or is a fork of one that has."""

    pid: int
    handle: int
    table: int
    stack: int
    asked: int = 0
    """The thread that has been asked for its stack. It writes that, and then makes its system call again."""
    waiting: deque[tuple[int, Request]] = field(default_factory=deque)
    """With their listeners. There is one file for stacks, so these wait until that thread is done."""


class Guard:
    """One for a subject, and for its copies and references.

    Its own thread alone touches `_processes` and `_readers`. `guesses` is replaced whole, under `_lock`.
    """

    def __init__(self) -> None:
        self.guesses: Guesses | None = None
        self.stops = 0
        """Results from before and after a stop cannot be compared, since a call is refused from then on."""
        self._lock = threading.Lock()
        self._address = f"\0tokstress-{uuid.uuid4().hex}"
        self._thread: threading.Thread | None = None
        self._processes: dict[int, _Process] = {}
        self._readers: dict[int, Callable[[], None]] = {}
        self._poll = select.poll()

    @property
    def terms(self) -> Terms | None:
        return Terms(self._address, self.guesses, _plumbing()) if self.guesses else None

    @property
    def notes(self) -> list[str]:
        """For the user: each guess that was left alone, and how to allow it."""
        return list(self.guesses.left_alone.values()) if self.guesses else []

    def expect(self, guesses: Guesses) -> None:
        """From now on, jobs make these guesses in a sandbox. What has been learnt so far stays."""
        with self._lock:
            known = self.guesses or guesses
            self.guesses = replace(
                guesses, left_alone=known.left_alone, reaching_out=known.reaching_out, obstacle=known.obstacle
            )
        if self._thread is None and sys.platform == "linux":
            self._door = socket.create_server(self._address, family=socket.AF_UNIX)
            self._thread = threading.Thread(target=self._serve, name="tokstress sandbox", daemon=True)
            self._thread.start()

    def leave_alone(self, guess: Guess, told: str) -> None:
        with self._lock:
            assert self.guesses is not None
            left_alone = dict(self.guesses.left_alone)
            left_alone.setdefault(guess.name, told)
            self.guesses = replace(self.guesses, left_alone=left_alone)

    def close(self) -> None:
        if self._thread:
            self._door.shutdown(socket.SHUT_RDWR)
            self._thread.join()
            self._door.close()
            self._thread = None

    def _serve(self) -> None:
        """Once a listener is closed, whatever its filter holds back fails."""
        self._poll.register(self._door, select.POLLIN)
        try:
            while True:
                [(descriptor, events), *_] = self._poll.poll()
                if descriptor == self._door.fileno():
                    if events & select.POLLHUP:
                        return
                    self._watch(connection := self._door.accept()[0].detach(), self._admit, connection)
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

    def _admit(self, connection: int) -> None:
        with suppress(OSError, ValueError), socket.socket(fileno=os.dup(connection)) as peer:
            pid, user, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == os.geteuid():
                table, stack, *listeners = socket.recv_fds(peer, 1, 3, socket.MSG_CMSG_CLOEXEC)[1]
                for each in listeners:
                    self._watch(each, self._hear, each)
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

    def _hear(self, listener: int) -> None:
        if request := seccomp.receive(listener):
            self._decide(listener, request)

    def _decide(self, listener: int, request: Request) -> None:
        try:
            lines = Path(f"/proc/{request.thread}/status").read_text(errors="replace").splitlines()
        except OSError:  # it has been killed
            return None
        status = {name: value for name, _, value in (each.partition(":\t") for each in lines)}
        if (
            process := self._processes.get(int(status["Tgid"]))
        ) is None:  # it was let start, and made no guess
            return seccomp.answer(listener, request)
        if request.name == "write" and request.arguments[0] == sandbox.GREETING[0]:
            return seccomp.answer(listener, request, sandbox.GREETING[1])
        has_answered = process.asked == request.thread
        role, doing = sandbox.read_row(process.table, request.thread)
        if request.name == sandbox.MAPPED_WRITE:
            return self._stop(process, request)
        # A guess could later write, unseen, to a file that a known call has mapped.
        is_free = role == Role.FREE and not (doing and request.name == "mmap")
        if not has_answered and (is_free or not effects.effect_of(request, process.pid)):
            return self._allow(process, listener, request)
        heard = int(status["SigCgt"], 16) & ~int(status["SigBlk"], 16)
        if not has_answered and heard >> (sandbox.STACK_SIGNAL - 1) & 1:
            return self._ask_for_its_stack(process, listener, request)
        dump = os.pread(process.stack, _LONGEST_DUMP, 0) if has_answered else b""
        frames = effects.frames_in(dump.decode(errors="replace"))
        is_ours = role == Role.HARNESS and not effects.is_in_a_subjects_hook(frames, _plumbing())
        if not is_ours and not effects.is_loading_or_logging(request, frames):
            return self._stop(process, request)
        self._allow(process, listener, request)
        if has_answered:
            process.asked = 0
        while process.waiting and not process.asked:
            if seccomp.still_waits(*(next_one := process.waiting.popleft())):
                self._decide(*next_one)
        return None

    def _allow(self, process: _Process, listener: int, request: Request) -> None:
        if request.name.startswith("execve"):  # it becomes another program, with nothing of the subject's
            process.waiting.clear()
            self._forget(process.pid)
        seccomp.answer(listener, request)

    def _ask_for_its_stack(self, process: _Process, listener: int, request: Request) -> None:
        """`faulthandler` needs no GIL to write it, and the thread may be holding the GIL."""
        if process.asked:
            return process.waiting.append((listener, request))
        os.ftruncate(process.stack, 0)
        os.lseek(process.stack, 0, os.SEEK_SET)
        process.asked = request.thread
        seccomp.libc.syscall(seccomp.number_of("tgkill"), process.pid, request.thread, sandbox.STACK_SIGNAL)
        return None

    def _stop(self, process: _Process, request: Request) -> None:
        """An error would not do: the subject could catch it, and go on to something else."""
        effect = effects.effect_of(request, process.pid)
        doing = sandbox.read_row(process.table, request.thread).doing
        latest = sandbox.read_row(process.table, sandbox.LATEST_GUESS).doing
        if "\n" in doing:
            self.leave_alone(guess := Guess(*doing.split("\n", 1)), guess.told(f"it tried to {effect}"))
        elif latest:
            why = f"after it {f'{doing}()' if doing else 'the subject'} tried to {effect}"
            self.leave_alone(guess := Guess(*latest.split("\n", 1)), guess.told(why))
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
