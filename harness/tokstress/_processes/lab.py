"""A `Lab` runs jobs on fresh copies of one subject, each job in a supervised child process."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, TypeVarTuple, cast

import psutil

from tokstress._core.errors import HarnessError, OutOfBudget, ReachedOut, UsageError
from tokstress._core.history import Breakdown
from tokstress._core.jobs import Build, Emit
from tokstress._core.settings import DEFAULT_TIMEOUT
from tokstress._core.subject import STRATEGIES, Recipe
from tokstress._core.wording import some
from tokstress._processes.child import BrokeDown, Child, Limits
from tokstress._processes.guard import Guard
from tokstress._processes.leftovers import Leftovers, Traces
from tokstress._processes.server import Forker, Server
from tokstress._processes.template import Built, become_template
from tokstress._subjects import devices
from tokstress._tracing.frames import Owner, owner
from tokstress._transports.arrival import IMPORTS, Timeouts

_GRACE_SECONDS = 0.6
_OVERTIME_SECONDS = 2.0
_OWN_JOB_TIMEOUT = 120.0
_PARALLEL_JOBS = min(os.cpu_count() or 1, 3) + 1
_FORK_IDLE_TIMEOUT = 0.7
_GIB = 1 << 30
_SLOWEST_IMPORT = 3.0
"""The seconds that importing one module of transformers may take. A hang does not shorten this allowance."""
_SHORT_SHARE = 1 / 5
"""The share of the timeout that applies after a first hang, and to a forked child, which loads nothing."""
_TIMEOUTS_PER_SCENARIO, _BUILDS_PER_SCENARIO = 18, 100
"""With no budget, a scenario may take this many timeouts, plus the time to build the subject this often."""
_COPIES = 20
"""The number of copies of the subject that we allow time and memory for.

A sound wrapper may copy its tokenizer once for each worker, and a copy costs about as much as a build.
"""

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")


@dataclass
class _Lane:
    """The state that one harness thread needs in order to run jobs beside other threads."""

    end: float
    """The time, by the monotonic clock, at which the budget runs out."""
    last_moment: float
    """The time to which `Lab.overtime` extends the budget."""
    tick: Callable[[], None]
    leftovers: Leftovers
    next: Child | None = None
    """A child that has been forked ahead of time, for the next job."""

    def close(self) -> None:
        if self.next:
            self.next.close()
        self.leftovers.close()


class Lab:
    """A lab builds one subject, and runs each job on a fresh copy of it in a supervised child process."""

    def __init__(
        self,
        server: Server,
        recipe: Recipe,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        max_memory: int | None = None,
        end: float = float("inf"),
        tick: Callable[[], None] = lambda: None,
        original: Forker | None = None,
        baseline: "Lab | None" = None,
        guard: Guard | None = None,
    ) -> None:
        """Build the subject in a template process.

        If the recipe describes a copy of a subject that is already built, `original` is that subject's fork
        server, which saves building it again. `baseline` is the lab of a subject that must give the same
        results. `guard` is the guard of another subject, whose calls this subject will also get. The caller
        must close the `baseline` and the `guard` that it passes.
        """
        self.recipe = recipe
        self.guard, self._owns_guard, self.traces = guard or Guard(), guard is None, Traces()
        self._default_lane = _Lane(end, end + _OVERTIME_SECONDS, tick, Leftovers(self.traces))
        self._lanes: dict[int, _Lane] = {}
        self._timeout = timeout
        self.max_memory = max_memory
        """The limit in MiB, if the user has set one."""
        self._hung = False
        self.baseline, self._against = baseline, list[Lab]()
        self._server = server
        self._bare = server.under(recipe.python).bare
        self._bare.ready(end - time.monotonic())
        self._template = Child(original or self._bare, recipe, self._lane.leftovers).start(
            become_template, recipe, bool(original)
        )
        spare = int(0.6 * psutil.virtual_memory().available)
        try:
            self.built = self._build(Limits(6 * timeout, 30 * timeout, spare, end))
            # CUDA is queried in a process of its own, since a process that has queried it cannot fork safely.
            if recipe.device == "cuda":
                self.built.environment.update(self.run_without_subject(devices.identify, recipe.device))
        except BaseException:
            self.close()
            raise
        allowance = min(2 * _GIB + _COPIES * self.built.growth, spare)
        self._memory = self.built.resident + allowance if max_memory is None else max_memory << 20
        self._forker = Forker(self._template.messages, self._template.last_words)
        self.device = self.built.device
        """The device that the subject is on.

        Unless it is `cpu`, only one process at a time may have the subject, and that process must not fork.
        """
        if self.built.unforkable:
            self._template.has_a_device = self.device != "cpu"
            self._template.close()
        self._bare.tell("preload", self.built.imported)

    def _build(self, limits: Limits) -> Built:
        if self.recipe.source == "pretrained":  # a download waits a lot, and has timeouts of its own
            limits = replace(limits, idle=limits.busy)
        try:
            built: Built = next(self._template.items(limits, self._lane.tick))
        except BrokeDown as error:
            places = [
                p for stack in error.breakdown.stacks for p in stack if owner(p.file) is not Owner.OTHER
            ]
            where = f" (at {places[0]})" if places else ""
            raise UsageError(f"building {self.recipe} {error.breakdown.what}{where}") from None
        return built

    def references(self) -> list["Lab"]:
        """Return the labs of the subjects whose results this subject's results must equal."""
        if self.recipe.against and not self._against:
            recipe = replace(self.recipe.against, trust_remote_code=self.recipe.trust_remote_code)
            options: dict[str, Any] = {"timeout": self._timeout, "guard": self.guard}
            self._against.append(Lab(self._server, recipe, end=self.end, tick=self._lane.tick, **options))
        labs = list(self._against)
        if self.baseline:
            labs.append(self.baseline)
        for each in self._against:
            each.end = self.end
        return labs

    def close(self) -> None:
        for each in self._against:
            each.close()
        self._default_lane.close()
        self._template.close()
        if self._owns_guard:
            self.guard.close()

    @property
    def _lane(self) -> _Lane:
        return self._lanes.get(threading.get_ident(), self._default_lane)

    @contextmanager
    def lane(self, tick: Callable[[], None]) -> Iterator[None]:
        """Within this block, the calling thread may run jobs while other threads do too.

        `tick` is called regularly during each job, and may raise to stop the job.
        """
        with ExitStack() as stack:
            for each in (self, *self.references()):
                lane = _Lane(each.end, each._lane.last_moment, tick, Leftovers(each.traces))
                stack.callback(lane.close)
                thread = threading.get_ident()
                each._lanes[thread] = lane
                stack.callback(each._lanes.pop, thread)
            yield

    @property
    def end(self) -> float:
        """The time, by the monotonic clock, at which the budget runs out."""
        return self._lane.end

    @end.setter
    def end(self, moment: float) -> None:
        self._lane.end = moment

    @property
    def touches_files(self) -> bool:
        """Whether a job on this thread has left a file behind, so that jobs cannot run in parallel."""
        return self._lane.leftovers.were_seen

    def notes(self) -> list[str]:
        """Return notes for the user on refused guesses, files left behind, and a reference's environment."""
        notes = list(self.guard.notes)
        for each in self._against:
            if each.recipe.python != self.recipe.python:
                found = each.built.environment
                versions = [f"{name} {found[name]}" for name in ("transformers", "tokenizers") if found[name]]
                notes.append(f"the reference ran with {', '.join(versions) or 'no library of Hugging Face'}")
        if not (kept := sorted(filter(os.path.lexists, self.traces.kept.copy()))):
            return notes
        doubt = "these files were left in place, as we cannot prove that only our calls wrote them"
        return [*notes, f"{doubt}: {some(kept, 10)}"]

    @property
    def idle_timeout(self) -> float:
        """The seconds for which a call may be idle before it counts as hung."""
        # One hang has already failed the run. Waiting as long in every later scenario would only delay the
        # report.
        return self._timeout * _SHORT_SHARE if self._hung else self._timeout

    @property
    def cpu_timeout(self) -> float:
        """The seconds of CPU that a call may use before it counts as hung."""
        return max(self.idle_timeout, min(self._timeout, _SLOWEST_IMPORT)) + _COPIES * self.built.seconds

    def remote_timeouts(self, *, inherited: bool = False, asleep: float = 0.0) -> Timeouts:
        """Return the timeouts for a process that a job starts.

        They are shorter if the process has `inherited` the subject by a fork, since it then has nothing to
        import or load. `asleep` is the seconds for which the calls are known to sleep.
        """
        if inherited:
            idle = _FORK_IDLE_TIMEOUT
            is_ours = self.recipe.source == "pretrained" and self.recipe.strategy in STRATEGIES
            if not is_ours:  # The user's code may build the subject anew, and wait for the network.
                idle += 2 * self.built.idle
            idle = min(self.idle_timeout, idle) + 3 * asleep
            return Timeouts(idle, self._timeout * _SHORT_SHARE + _COPIES * self.built.seconds)
        return Timeouts(self.idle_timeout + 3 * self.built.idle, self.cpu_timeout + IMPORTS)

    @contextmanager
    def overtime(self) -> Iterator[None]:
        """Extend the budget a little within this block, to find the cause of a fault that has been seen."""
        end = self.end
        self.end = self._lane.last_moment
        try:
            yield
        finally:
            self.end = end

    @property
    def _longest_scenario(self) -> float:
        timeout = max(DEFAULT_TIMEOUT, self._timeout)
        return _TIMEOUTS_PER_SCENARIO * timeout + _BUILDS_PER_SCENARIO * self.built.seconds

    @contextmanager
    def scenario_time_limit(self) -> Iterator[float | None]:
        """Put a time limit on one scenario if the run has no budget.

        Yield that limit in seconds, or else None.
        """
        most, end, last = self._longest_scenario, self.end, self._lane.last_moment
        if end == float("inf"):
            self.end = time.monotonic() + most
            self._lane.last_moment = self.end + most
        try:
            yield most if end == float("inf") else None
        finally:
            self.end, self._lane.last_moment = end, last

    def stream(
        self,
        job: Callable[[Build, Emit[_T], *_Ts], None],
        *arguments: *_Ts,
        rebuild: bool = False,
        room: int = 0,
    ) -> Generator[_T, Any, None]:
        """Run a job in a new child, and yield each item that the job emits.

        With `rebuild`, the job's `build` argument calls the factory anew, and does not use the template's
        subject. `room` is the number of extra bytes that the job uses on purpose.
        """
        stops = self.guard.stops
        child, limits = self._start(job, arguments, rebuild, room)
        with self._lane.leftovers.removed_after(), child:
            yield from self._items(child, limits, stops)

    def _start(
        self, job: Callable[..., None], arguments: Sequence[Any], rebuild: bool, room: int
    ) -> tuple[Child, Limits]:
        self._lane.tick()
        if time.monotonic() > self.end:
            raise OutOfBudget
        rebuild = rebuild or bool(self.built.unforkable)
        idle = self.idle_timeout
        if rebuild:
            idle += 3 * self.built.seconds
        limits = Limits(
            idle, self.cpu_timeout, self._memory + room, self.end + _GRACE_SECONDS, finish_hangs=True
        )
        if rebuild:
            child = Child(self._bare, self.recipe, self._lane.leftovers)
            child.has_a_device = self.device != "cpu"
            return child.start(job, *arguments, terms=self.guard.terms), limits
        child = self._lane.next or Child(self._forker, self.recipe, self._lane.leftovers)
        self._lane.next = None
        child.has_a_device = self.device != "cpu"
        with ExitStack() as on_failure:
            on_failure.enter_context(child.start(job, *arguments, terms=self.guard.terms))
            # A fork takes as long as a small job, so the next child is forked while this job runs.
            self._lane.next = Child(self._forker, self.recipe, self._lane.leftovers)
            on_failure.pop_all()
        return child, limits

    def _items(self, child: Child, limits: Limits, stops: int) -> Generator[Any, Any, None]:
        """Yield the child's items. Raise `ReachedOut` if the guard kills any process meanwhile.

        `stops` is the guard's count of kills from before the job. One more kill makes the job's results void.
        """

        def require_no_stop() -> None:
            if self.guard.stops != stops:
                raise ReachedOut from None

        def tick() -> None:
            self._lane.tick()
            require_no_stop()

        try:
            yield from child.items(limits, tick)
            require_no_stop()
        except HarnessError:
            require_no_stop()
            raise
        except BrokeDown as error:
            require_no_stop()
            self._hung |= error.breakdown.kind == "hang"
            raise
        except UsageError as error:
            what = f"could be built once, but not again in another process: {error}"
            raise BrokeDown(Breakdown("exception", what)) from None

    def run_parallel(
        self,
        job: Callable[[Build, Emit[_T], *_Ts], None],
        each: Iterable[tuple[*_Ts]],
        *,
        rebuild: bool = False,
    ) -> Generator[list[_T | Breakdown], None, None]:
        """Run the job once for each tuple of arguments, in parallel where that is safe.

        For each run, in order, yield a list of what it emitted. If the run broke down, the list ends with its
        `Breakdown`.
        """
        waiting, running = deque(each), deque[tuple[Child, Limits]]()
        stops = self.guard.stops
        width = 1 if self.device != "cpu" or self.touches_files else _PARALLEL_JOBS
        with self._lane.leftovers.removed_after(), ExitStack() as children:
            while waiting or running:
                while waiting and len(running) < width:
                    running.append(self._start(job, waiting.popleft(), rebuild, 0))
                    children.enter_context(running[-1][0])
                child, limits = running.popleft()
                items: list[_T | Breakdown] = []
                with child:
                    try:
                        items.extend(self._items(child, limits, stops))
                    except BrokeDown as error:
                        items.append(error.breakdown)
                yield items

    @contextmanager
    def of_copy(self, transport: str) -> Iterator["Lab"]:
        """Yield a lab for a copy of the subject, made by a round trip over `transport`."""
        recipe = replace(self.recipe, copied_by=transport, against=None)
        options: dict[str, Any] = {"timeout": self._timeout, "max_memory": self._memory >> 20}
        options["guard"] = self.guard
        options["original"] = None if self.built.unforkable else self._forker
        with closing(Lab(self._server, recipe, end=self.end, tick=self._lane.tick, **options)) as lab:
            yield lab

    def run(
        self, job: Callable[[Build, *_Ts], _T], *arguments: *_Ts, rebuild: bool = False, room: int = 0
    ) -> _T:
        """Call `job(build, *arguments)` in a new child, and return its result.

        The job, its arguments and its result all travel by pickle.
        """
        while True:
            # This loop ends, because each retry has one more call that the guard knows to refuse or to allow.
            with suppress(ReachedOut):
                [item] = self.stream(emitting(job), *arguments, rebuild=rebuild, room=room)
                return item

    def run_without_subject(self, job: Callable[[Build, *_Ts], _T], *arguments: *_Ts) -> _T:
        """Run a job that does not use the subject, and return its result. A failure is a `HarnessError`."""
        limits = Limits(_OWN_JOB_TIMEOUT, _OWN_JOB_TIMEOUT, self.built.resident + 2 * _GIB, self.end)
        with Child(self._bare, self.recipe, self._lane.leftovers).start(emitting(job), *arguments) as child:
            try:
                [item] = child.items(limits, self._lane.tick)
            except BrokeDown as error:
                raise HarnessError(f"{job.__name__} {error}") from None
        return cast(_T, item)


def emitting(job: Callable[[Build, *_Ts], _T]) -> Callable[[Build, Emit[_T], *_Ts], None]:
    """Turn a job that returns its result into a job that emits the result as its only item."""
    return partial(_emit_result, job)  # type: ignore[return-value]


def _emit_result(job: Callable[..., Any], build: Build, emit: Emit[Any], *arguments: Any) -> None:
    emit(job(build, *arguments))
