"""These transports send a subject through a real library: dill, joblib, datasets, Ray or Dask."""

import os
import pickle
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

from tokstress._core.errors import HarnessError
from tokstress._core.history import Breakdown
from tokstress._tracing import heartbeat, sandbox
from tokstress._transports.arrival import Arrival
from tokstress._transports.interpreter import Interpreter
from tokstress._transports.transport import Task, Transport, carried

_LOOPBACK = "127.0.0.1"
_LONGEST_START = 180.0
_OBJECT_STORE = 1 << 30


class _Library(Transport):
    """A transport that needs an optional library, and so is tried only when the user names it."""

    on_request = True
    module: str
    pickles_with = "cloudpickle"

    def missing(self) -> str:
        if find_spec(self.module):
            return ""
        name = self.name.partition(":")[0]
        return f"the transport {name} needs {self.module}: pip install {self.module}"

    def pickler(self) -> tuple[Any, int | None]:
        return import_module(self.pickles_with).Pickler, None

    def workers(self) -> AbstractContextManager[object]:
        """Return a context manager within which the library's local cluster is running, if it needs one."""
        return nullcontext()

    def carry_all(self, group: Sequence[Transport], subject: Any, task: Task) -> Iterator[Arrival]:
        """Send the subject over each transport of the group, with a wall-clock timeout.

        We cannot see whether a library's workers are idle or busy, so only the clock can tell that one hangs.
        """
        # One thread does all the work, because Ray's processes end with the thread that started them.
        workers, thread = self.workers(), ThreadPoolExecutor(1)
        try:
            _result_within(_LONGEST_START, thread.submit(workers.__enter__))
        except Exception as error:
            raise HarnessError(f"{self.module} could not start its workers: {error!r}") from None
        try:
            for each in group:
                yield _result_within(2 * task.patience.busy, thread.submit(carried, each, subject, task))
        except TimeoutError as error:
            yield Arrival(each.name, breakdown=Breakdown("hang", str(error)))
        else:
            _result_within(_LONGEST_START, thread.submit(workers.__exit__, None, None, None))


def _result_within(seconds: float, answer: Future[Any]) -> Any:
    end = time.monotonic() + seconds
    while not wait([answer], 0.1).done:
        heartbeat.beat()
        if time.monotonic() > end:
            raise TimeoutError(f"gave no answer in {seconds:.0f} s")
    return answer.result()


def _run_task(task: Callable[[Any], Arrival], copy: Any) -> Arrival:
    return task(copy)


class Dill(_Library):
    name, module, pickles_with = "dill", "dill", "dill"
    description = "dill, to a new interpreter, as pathos and SGLang send objects"

    def carry(self, subject: Any, task: Task) -> Arrival:
        sent = _LoadedByDill(import_module("dill").dumps(subject))
        arrival = Interpreter().carry(sent, replace(task, remote_task=lambda _: task.remote_task(True)))
        return replace(arrival, size=len(sent.payload))


@dataclass
class _LoadedByDill:
    """A wrapper that plain pickle can send, and that turns into the object which dill has serialised."""

    payload: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module("dill").loads, (self.payload,)


class Joblib(_Library):
    name, module = "joblib", "joblib"
    description = "an argument of joblib.Parallel, whose workers get large arrays read-only"

    def carry(self, subject: Any, task: Task) -> Arrival:
        joblib = import_module("joblib")
        [arrival] = joblib.Parallel(n_jobs=2, backend="loky")([joblib.delayed(_run_task)(task, subject)])
        return cast(Arrival, arrival)


class Datasets(_Library):
    name, module, pickles_with = "datasets", "datasets", "dill"
    description = "Dataset.map(num_proc=2), and the fingerprint under which it caches"

    def carry(self, subject: Any, task: Task) -> Arrival:
        datasets = import_module("datasets")
        datasets.disable_progress_bars()
        rows = datasets.Dataset.from_dict({"row": [0, 1]})
        mapped = rows.map(partial(_run_task_for_row, task, subject), num_proc=2, new_fingerprint="tokstress")
        return cast(Arrival, pickle.loads(mapped[1]["arrival"]))

    def cache_key(self, subject: Any) -> str:
        return str(import_module("datasets.fingerprint").Hasher.hash(subject))


def _run_task_for_row(task: Task, copy: Any, _: object) -> dict[str, bytes]:
    return {"arrival": pickle.dumps(task(copy))}


class Ray(_Library):
    module, pickles_with = "ray", "ray.cloudpickle"
    description = "a task, an actor and the object store of a local Ray"

    def __init__(self, way: str) -> None:
        self.name, self._way = f"ray:{way}", way

    def group(self) -> str:
        return "ray"

    def pickler(self) -> tuple[Any, int | None]:
        return import_module(self.pickles_with).CloudPickler, None

    @contextmanager
    def workers(self) -> Iterator[None]:
        # Without the first setting, Ray swaps the loopback address for the machine's own, and listens there.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
        # Without a token, Ray stores one in the user's home folder.
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        sandbox.trust_native_threads()
        ray = import_module("ray")
        # Ray puts its sockets in this folder, and a socket's path must be short.
        with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
            options = {"object_store_memory": _OBJECT_STORE, "include_dashboard": False, "_temp_dir": folder}
            ray.init("local", num_cpus=1, num_gpus=0, _node_ip_address=_LOOPBACK, **options)
            yield
            ray.shutdown()

    def carry(self, subject: Any, task: Task) -> Arrival:
        ray = import_module("ray")
        if self._way == "actor":
            answer = ray.remote(_Actor).remote(task, subject).ask.remote()
        else:
            sent = ray.put(subject) if self._way == "object-store" else subject
            answer = ray.remote(max_retries=0)(_run_task_in_ray).remote(task, sent)
        return cast(Arrival, ray.get(answer))


def _run_task_in_ray(task: Callable[[Any], Arrival], copy: Any) -> Arrival:
    sandbox.trust_native_threads()
    return task(copy)


class _Actor:
    """A Ray actor that gets the subject as a constructor argument."""

    def __init__(self, task: Task, copy: Any) -> None:
        self._work = partial(_run_task_in_ray, task, copy)

    def ask(self) -> Arrival:
        return self._work()


class Dask(_Library):
    name, module = "dask", "distributed"
    description = "a task for a worker process of a local Dask cluster"

    @contextmanager
    def workers(self) -> Iterator[None]:
        dask = import_module("distributed")
        options = {"host": _LOOPBACK, "dashboard_address": f"{_LOOPBACK}:0", "memory_limit": 0}
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            dask.LocalCluster(
                n_workers=1, threads_per_worker=1, local_directory=folder, **options
            ) as cluster,
            dask.Client(cluster) as self._client,
        ):
            # A worker unpickles the subject before it runs our task, so the sandbox must begin earlier.
            self._client.run(sandbox.begin, sandbox.terms)
            yield

    def carry(self, subject: Any, task: Task) -> Arrival:
        # The task goes as bytes, because Dask's scheduler unpickles arguments too, and unpickling a task sets
        # its process up as the receiver.
        work = self._client.submit(_run_pickled_task, pickle.dumps(task), subject, pure=False, retries=0)
        return cast(Arrival, work.result())


def _run_pickled_task(task: bytes, copy: Any) -> Arrival:
    return cast(Arrival, pickle.loads(task)(copy))


LIBRARIES = (Dill(), Joblib(), Datasets(), *map(Ray, ("task", "actor", "object-store")), Dask())
