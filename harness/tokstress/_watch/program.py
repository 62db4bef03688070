"""Runs the watched command as a shell would: with our streams, our terminal and the signals that we get."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence

from tokstress._core.errors import UsageError

_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_TICK = 0.5


def run(command: Sequence[str], environment: Mapping[str, str], tick: Callable[[], None]) -> str:
    """Returns how the program failed; empty if it ended well, or was told to stop."""
    if not hasattr(signal, "sigtimedwait"):
        raise UsageError("watch needs sigtimedwait(), which this system lacks; use pytest --tokstress-watch")
    signals = {signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2, *_STOPS}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        program = _started(command, environment, lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask))
        was_stopped = False
        while program.poll() is None:
            got = signal.sigtimedwait(signals, _TICK)
            if got is None:
                tick()
            elif got.si_signo != signal.SIGCHLD:
                was_stopped |= got.si_signo in _STOPS
                if got.si_pid:  # otherwise it is the terminal's, which has sent it to the program too
                    program.send_signal(got.si_signo)
        while got := signal.sigtimedwait(signals, 0):  # Ctrl-C may have reached the program first
            was_stopped |= got.si_signo in _STOPS
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if (status := program.returncode) == 0 or was_stopped:
        return ""
    return f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"


def _started(
    command: Sequence[str], environment: Mapping[str, str], unblock: Callable[[], object]
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command, env={**os.environ, **environment}, close_fds=False, preexec_fn=unblock
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
