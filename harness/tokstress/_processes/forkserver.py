"""A fork server forks a child for each job, so that no job has to import transformers or build the subject.

Two kinds of process run `serve`. The bare server has only imported libraries, and never tokenizes. A template
is a child of the bare server that has built the subject and never calls it. So each fork of a template has a
subject that is fresh in every way, module globals and native state included.
"""

import faulthandler
import gc
import importlib
import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from tokstress._core import kinds
from tokstress._core.errors import UsageError, WorkerDied
from tokstress._core.subject import Recipe
from tokstress._processes import system
from tokstress._processes.system import die_with_parent
from tokstress._subjects import devices, invoke, requests
from tokstress._subjects.building import blaming, build
from tokstress._tracing import files, heartbeat, hooks, journal, sandbox, seccomp
from tokstress._transports import registry

_PRELOAD = (
    "numpy",
    "tokenizers",
    "transformers.tokenization_utils_fast",
    "jinja2.ext",
    "jinja2.sandbox",
    "cloudpickle",
    "tokstress.wrappers",
    # Between them, these import every job.
    "tokstress._run.session",
    "tokstress._run.reports.plans",
    *kinds.module_names("calls"),
)


def main(orders: int) -> NoReturn:
    """Run the bare server, which reads its orders from the file descriptor `orders`."""
    try:
        hooks.untrace_deepcopy()
        files.install()
        devices.record_hpu_mode()
        _preload(_PRELOAD)
        with suppress(OSError):  # Compiling the filter here only saves each child the time.
            seccomp.program()
        system.exit_if_threads_cannot_start()
        serve(Connection(orders), None)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _preload(names: tuple[str, ...]) -> None:
    for name in names:
        # Preloading only saves time. Whatever needs the module imports it again, and reports any error then.
        with suppress(Exception):
            importlib.import_module(name)


def serve(orders: Connection, template: Callable[[], Any] | None) -> NoReturn:
    """Carry out the harness's orders until it disconnects. `template` returns the built subject, if any."""
    released: list[int] = []
    while True:
        # Without this, the garbage collector would make every fork copy the page of every object.
        gc.freeze()
        try:
            number, verb, argument = orders.recv()
        except EOFError:
            os._exit(0)
        if verb == "fork":
            orders.send((number, _fork(orders, template)))
            released = [pid for pid in released if not os.waitpid(pid, os.WNOHANG)[0]]
        elif verb == "wait":
            orders.send((number, os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1])))
        # A child is reaped only after its release. Until then its pid cannot be reused, so the harness can
        # safely kill by that pid.
        elif verb == "release":
            released.append(argument)
        elif verb == "ping":
            orders.send((number, 0))
        elif verb == "preload":
            _preload(argument)


def _fork(orders: Connection, template: Callable[[], Any] | None) -> int:
    with socket.socket(fileno=os.dup(orders.fileno())) as carrier:
        descriptors = socket.recv_fds(carrier, 1, 6)[1]
    pid = os.fork()
    if pid == 0:
        try:
            orders.close()
            _run_job(template, *descriptors)
        finally:
            os._exit(0)
    # Both parent and child make the process group, so that it exists whichever of them runs first.
    with suppress(OSError):
        os.setpgid(pid, pid)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


channel: Connection
"""The child's connection to its supervisor. It is set only in a child."""


def _run_job(template: Callable[[], Any] | None, *descriptors: int) -> None:
    """Set up a new child, receive its job, run the job, and tell the supervisor how it ended."""
    global channel
    messages, beats, stacks, output, journal.descriptor, files.lock = descriptors
    os.setpgid(0, 0)
    die_with_parent()
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.dup2(output, 1)
    os.dup2(output, 2)
    heartbeat.attach(beats)
    sys.meta_path.insert(0, heartbeat.ImportsAreProgress())
    invoke.stacks_descriptor = stacks
    # Both write from the signal handler itself, so they work while another thread holds the GIL.
    faulthandler.enable(stacks, all_threads=True)
    faulthandler.register(heartbeat.STACKS_SIGNAL, stacks, all_threads=True)
    channel = Connection(messages)
    try:
        recipe, terms, job, arguments = channel.recv()
        sandbox.begin(terms)
        job(template or (lambda: _rebuild(recipe)), lambda item: _send(("item", item)), *arguments)
        requests.tear_down()
        ending: tuple[str, Any] = ("done", None)
    except UsageError as error:
        ending = ("usage", str(error))
    except WorkerDied as error:
        ending = ("died", error.args[0])
    except BaseException:
        ending = ("error", traceback.format_exc())
    with suppress(Exception):
        sys.stdout.flush()
    _send(ending)
    # Stay alive, so that the supervisor can still find the processes that the subject started.
    with suppress(EOFError, OSError):
        channel.recv()


def _send(message: object) -> None:
    sandbox.unsandboxed(channel.send_bytes)(ForkingPickler.dumps(message))


def _rebuild(recipe: Recipe) -> Any:
    subject = copied(build(recipe, again=True), recipe)
    heartbeat.beat()
    return subject


def copied(subject: Any, recipe: Recipe) -> Any:
    """Return the subject after a round trip over the recipe's transport, if the recipe names one."""
    with blaming(f"it does not survive {recipe.copied_by}"):
        return registry.round_trip(subject, recipe.copied_by) if recipe.copied_by else subject
