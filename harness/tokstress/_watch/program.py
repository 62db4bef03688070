"""Runs the watched command as a shell would: with our streams, our terminal and the signals that we get."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from tokstress._core.errors import UsageError
from tokstress._watch.privacy import program_name

_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_SUSPENDS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_SHORTEST_TICK = 0.02
_REST_FACTOR = 10
"""After each tick we wait this many times as long as it took, to leave the CPU to the program."""


def run(command: Sequence[str], environment: Mapping[str, str], tick: Callable[[], None]) -> str:
    """Run the command, calling `tick` now and then, and return how it failed.

    The result is empty if the program succeeded, or ended by a signal that asked it to stop.
    """
    if not hasattr(signal, "sigtimedwait"):
        raise UsageError("watch needs sigtimedwait(), which this system lacks; use pytest --tokstress-watch")
    signals = {int(each) for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        program = _start(command, environment, lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask))
        received = _wait_for(program, signals, tick)
        while got := signal.sigtimedwait(signals, 0):  # Ctrl-C may have reached the program first
            received.add(got.si_signo)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = program.returncode
    if status == 0 or any(status in (-each, 128 + each) for each in received & _STOPS):
        return ""
    return f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"


def _wait_for(program: subprocess.Popen[bytes], signals: set[int], tick: Callable[[], None]) -> set[int]:
    """Pass signals on to the program until it ends, and return their numbers."""
    received: set[int] = set()
    is_to_suspend, next_tick = False, 0.0
    while program.poll() is None:
        if is_to_suspend and _is_suspended(program):
            is_to_suspend = False
            os.kill(os.getpid(), signal.SIGSTOP)  # the shell waits for us, and not for the program
        if time.monotonic() >= next_tick:
            used = time.process_time()
            tick()
            next_tick = time.monotonic() + max(_SHORTEST_TICK, _REST_FACTOR * (time.process_time() - used))
        if got := signal.sigtimedwait(signals, max(0.0, next_tick - time.monotonic())):
            received.add(got.si_signo)
            is_to_suspend = got.si_signo in _SUSPENDS or (is_to_suspend and got.si_signo != signal.SIGCONT)
            if _is_for_the_program(got, program):
                program.send_signal(got.si_signo)
    return received


def _is_for_the_program(got: signal.struct_siginfo, program: subprocess.Popen[bytes]) -> bool:
    if got.si_code <= 0:  # a process sent it
        return got.si_pid not in (program.pid, os.getpid())
    # The terminal sends its signals to the program too, but tells only the session's leader of a hang-up.
    is_leader = os.getsid(0) == os.getpid()
    return got.si_signo == signal.SIGALRM or (got.si_signo == signal.SIGHUP and is_leader)


def _is_suspended(program: subprocess.Popen[bytes]) -> bool:
    state = os.waitid(os.P_PID, program.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return state is not None and state.si_code == os.CLD_STOPPED


def _start(
    command: Sequence[str], environment: Mapping[str, str], unblock: Callable[[], object]
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command, env={**os.environ, **environment}, close_fds=False, preexec_fn=unblock
        )
    except OSError as error:
        raise UsageError(f"cannot run {program_name(command[:1])}: {error.strerror}") from None
