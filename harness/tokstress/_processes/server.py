"""This module lets the harness start the keeper process and send orders to the fork servers."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from tokstress._core.errors import HarnessError, OutOfBudget, UsageError
from tokstress._processes import environments
from tokstress._processes.environments import Home, import_path

_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tokstress._processes.keeper import main; main(*map(int, sys.argv[2:]))"
)
_DEFAULT_ENVIRONMENT = {
    "TRANSFORMERS_VERBOSITY": "error",
    # Progress bars and BLAS start threads, which would be taken for the subject's.
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",  # torch hangs in a fork once it has used its own threads.
}
_LONGEST_SILENCE = 300.0


class Forker:
    """The harness's client for one fork server. `_lock` keeps each request together with its answer.

    Requests are numbered, because the wait for an answer may be given up or interrupted. A late answer, such
    as 0 or 1, must never be taken for the pid that a later request asked for: killing that process group
    would kill our own group, or every process.
    """

    def __init__(self, requests: Connection, last_words: Callable[[], str]) -> None:
        self._requests = requests
        self._last_words = last_words
        self._number = 0
        self._lock = threading.RLock()

    def ready(self, seconds: float) -> None:
        """Wait until the server has done its imports."""
        with self._lock:
            self.tell("ping", None)
            if not self._requests.poll(min(max(seconds, 0), _LONGEST_SILENCE)) and seconds < _LONGEST_SILENCE:
                raise OutOfBudget
            self._answer()

    def fork(self, descriptors: Sequence[int]) -> int:
        """Have the server fork a child that inherits these file descriptors, and return the child's pid."""
        with self._lock:
            self.tell("fork", None)
            with suppress(OSError), socket.socket(fileno=os.dup(self._requests.fileno())) as carrier:
                socket.send_fds(carrier, [b"."], descriptors)
            return self._answer()

    def wait(self, pid: int) -> int:
        """Wait for a child to end, and return its exit code, which is negative if a signal killed it."""
        with self._lock:
            self.tell("wait", pid)
            return self._answer()

    def tell(self, verb: str, argument: Any) -> None:
        """Send the server an order without waiting for an answer."""
        with self._lock, suppress(OSError):  # If the server has gone, the next call of `_answer` reports it.
            self._number += 1
            self._requests.send((self._number, verb, argument))

    def _answer(self) -> int:
        with suppress(EOFError, OSError):
            while self._requests.poll(_LONGEST_SILENCE):
                number, answer = self._requests.recv()
                if number == self._number:
                    return int(answer)
                # A template runs as a job, and this is the message that a failed job sends.
                if number == "error":
                    raise HarnessError(answer)
        raise HarnessError(f"the fork server stopped answering. {self._last_words()}".strip())


class Server:
    """A keeper process together with its bare fork server. Several subjects may use it in turn."""

    def __init__(self, home: Home | None = None) -> None:
        if not hasattr(os, "fork"):
            raise UsageError("checks need fork(), which this system lacks; on Windows, use WSL")
        self._home = home
        self._others: dict[str, Server] = {}
        self._close_others = ExitStack()
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = (theirs.fileno(), lifeline)
        python, path = (home.python, list(home.path)) if home else (sys.executable, import_path())
        # Interpreters that the subject starts must find the same code.
        inherited = {"PYTHONPATH": os.pathsep.join(path), "PWD": home.folder} if home else {}
        self._keeper = subprocess.Popen(
            [python, "-P", "-c", _BOOTSTRAP, json.dumps(path), *map(str, descriptors)],
            cwd=home.folder if home else None,
            # A check causes races on purpose, so an enclosing `tokstress watch` must not follow it.
            env={**_DEFAULT_ENVIRONMENT, **os.environ, **inherited, "TOKSTRESS_WATCH": ""},
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,  # Ctrl-C goes to the harness alone, which then closes the lifeline
        )
        theirs.close()
        os.close(lifeline)
        self._requests = Connection(ours.detach())
        self.bare = Forker(self._requests, lambda: tail(self._output.fileno()))

    def under(self, python: str) -> "Server":
        """Return the server for a recipe's `python`, which starts on first use and closes with this server.

        A server that was given a home, as a gate's baseline is, runs every recipe there.
        """
        if not python or self._home:
            return self
        if python not in self._others:
            scratch = self._close_others.enter_context(tempfile.TemporaryDirectory(prefix="tokstress-lent-"))
            path = environments.lend(python, environments.inspect(python).path, Path(scratch).resolve())
            self._others[python] = self._close_others.enter_context(Server(Home(python, path, os.getcwd())))
        return self._others[python]

    def close(self) -> None:
        """End the keeper, and wait until all its descendants have gone."""
        self._close_others.close()
        if self._output.closed:
            return
        with suppress(OSError):
            os.write(self._lifeline, b".")
        os.close(self._lifeline)
        self._requests.close()
        self._output.close()
        self._keeper.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def tail(descriptor: int, size: int = 1500) -> str:
    """Return the last `size` bytes of an open file as text."""
    start = max(0, os.fstat(descriptor).st_size - size)
    return os.pread(descriptor, size, start).decode(errors="replace").strip()
