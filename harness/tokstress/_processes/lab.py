"""Runs jobs on fresh copies of one subject, each in a supervised child."""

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

_GRACE = 0.6
_OVERTIME = 2.0
_OUR_PATIENCE = 120.0
_SIDE_BY_SIDE = min(os.cpu_count() or 1, 3) + 1
_FORK_PATIENCE = 0.7
_GIB = 1 << 30
_ONE_IMPORT = 3.0
"""Seconds that a single module of transformers may take, even after a hang."""
_COPIES = 20
"""A sound wrapper may copy its tokenizer once for each worker, at about the cost of building it."""

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")


@dataclass
class _Lane:
    """What one thread needs in order to run jobs."""

    end: float
    last_moment: float
    tick: Callable[[], None]
    leftovers: Leftovers
    next: Child | None = None

    def close(self) -> None:
        if self.next:
            self.next.close()
        self.leftovers.close()


class Lab:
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
        """`original` forks the subject of which this recipe's is a copy, and so saves building that again.

        `baseline` has a subject that must give the same results. It stays its owner's to close.
        So does `guard`, which is that of another subject whose calls this one will get.
        """
        self.recipe = recipe
        self.guard, self._owns_guard, self.traces = guard or Guard(), guard is None, Traces()
        self._home = _Lane(end, end + _OVERTIME, tick, Leftovers(self.traces))
        self._lanes: dict[int, _Lane] = {}
        self._timeout = timeout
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
            if recipe.device == "cuda":  # in a process of its own, since even looking for one spoils a fork
                self.built.environment.update(self.aside(devices.identify, recipe.device))
        except BaseException:
            self.close()
            raise
        allowance = min(2 * _GIB + _COPIES * self.built.growth, spare)
        self._memory = self.built.resident + allowance if max_memory is None else max_memory << 20
        self._forker = Forker(self._template.messages, self._template.last_words)
        self.device = self.built.device
        """Unless it is `cpu`, only one process at a time has the subject, and that one must not fork."""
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
        """Of the subjects whose results this one's must equal."""
        if self.recipe.against and not self._against:
            recipe = replace(self.recipe.against, trust_remote_code=self.recipe.trust_remote_code)
            options: dict[str, Any] = {"timeout": self._timeout, "guard": self.guard}
            self._against.append(Lab(self._server, recipe, end=self.end, tick=self._lane.tick, **options))
        labs = [*self._against, *filter(None, [self.baseline])]
        for each in self._against:
            each.end = self.end
        return labs

    def close(self) -> None:
        for each in self._against:
            each.close()
        self._home.close()
        self._template.close()
        if self._owns_guard:
            self.guard.close()

    @property
    def _lane(self) -> _Lane:
        return self._lanes.get(threading.get_ident(), self._home)

    @contextmanager
    def lane(self, tick: Callable[[], None]) -> Iterator[None]:
        """Within it this thread may run jobs beside other threads. `tick` may raise, to stop it."""
        with ExitStack() as stack:
            for each in (self, *self.references()):
                lane = _Lane(each.end, each._lane.last_moment, tick, Leftovers(each.traces))
                stack.callback(lane.close)
                each._lanes[me := threading.get_ident()] = lane
                stack.callback(each._lanes.pop, me)
            yield

    @property
    def end(self) -> float:
        """When the budget runs out, by the monotonic clock."""
        return self._lane.end

    @end.setter
    def end(self, moment: float) -> None:
        self._lane.end = moment

    @property
    def touches_files(self) -> bool:
        return self._lane.leftovers.were_seen

    def notes(self) -> list[str]:
        """What its jobs have left alone, and where the reference ran if that was another environment."""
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
    def patience(self) -> float:
        """The seconds for which a sound call may stand still."""
        # One hang has already failed the run; the same deadline for each scenario would only delay it.
        return self._timeout / 5 if self._hung else self._timeout

    @property
    def longest(self) -> float:
        """The seconds that a sound call may compute for."""
        return max(self.patience, min(self._timeout, _ONE_IMPORT)) + _COPIES * self.built.seconds

    def remote_timeouts(self, *, inherited: bool = False, asleep: float = 0.0) -> Timeouts:
        """For a process that a job starts. One that `inherited` the subject has nothing to wait for."""
        if inherited:  # unless the user's code builds the subject anew, which may take the network
            is_ours = self.recipe.source == "pretrained" and self.recipe.strategy in STRATEGIES
            idle = min(self.patience, _FORK_PATIENCE + 2 * self.built.idle * (not is_ours)) + 3 * asleep
            return Timeouts(idle, self._timeout / 5 + _COPIES * self.built.seconds)
        return Timeouts(self.patience + 3 * self.built.idle, self.longest + IMPORTS)

    @contextmanager
    def overtime(self) -> Iterator[None]:
        """A little past the budget, for a fault that was seen: it is of little use without its cause."""
        end = self.end
        self.end = self._lane.last_moment
        try:
            yield
        finally:
            self.end = end

    @property
    def _longest_scenario(self) -> float:
        return 18 * max(DEFAULT_TIMEOUT, self._timeout) + 100 * self.built.seconds

    @contextmanager
    def bounded(self) -> Iterator[float | None]:
        """With no budget, one scenario still has to end. Gives the seconds that it then has."""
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
        """What the job emits.

        With `rebuild`, `build` calls the factory anew. `room` is memory that the job uses on purpose.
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
        idle = self.patience + 3 * self.built.seconds * rebuild
        limits = Limits(idle, self.longest, self._memory + room, self.end + _GRACE, finish_hangs=True)
        if rebuild:
            child = Child(self._bare, self.recipe, self._lane.leftovers)
            child.has_a_device = self.device != "cpu"
            return child.start(job, *arguments, terms=self.guard.terms), limits
        child, self._lane.next = (
            self._lane.next or Child(self._forker, self.recipe, self._lane.leftovers),
            None,
        )
        child.has_a_device = self.device != "cpu"
        with ExitStack() as on_failure:
            on_failure.enter_context(child.start(job, *arguments, terms=self.guard.terms))
            # A fork takes as long as a small job, so the next one is made meanwhile.
            self._lane.next = Child(self._forker, self.recipe, self._lane.leftovers)
            on_failure.pop_all()
        return child, limits

    def _items(self, child: Child, limits: Limits, stops: int) -> Generator[Any, Any, None]:
        """`stops` is the guard's count from before the job. After one more, its answers are void."""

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

    def several(
        self,
        job: Callable[[Build, Emit[_T], *_Ts], None],
        each: Iterable[tuple[*_Ts]],
        *,
        rebuild: bool = False,
    ) -> Generator[list[_T | Breakdown], None, None]:
        """Side by side: what the job emits on each of these arguments, and last any `Breakdown`."""
        waiting, running = deque(each), deque[tuple[Child, Limits]]()
        stops = self.guard.stops
        width = 1 if self.device != "cpu" or self.touches_files else _SIDE_BY_SIDE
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
        """A lab whose subject has been over this transport."""
        recipe = replace(self.recipe, copied_by=transport, against=None)
        options: dict[str, Any] = {"timeout": self._timeout, "max_memory": self._memory >> 20}
        options["guard"] = self.guard
        options["original"] = None if self.built.unforkable else self._forker
        with closing(Lab(self._server, recipe, end=self.end, tick=self._lane.tick, **options)) as lab:
            yield lab

    def run(
        self, job: Callable[[Build, *_Ts], _T], *arguments: *_Ts, rebuild: bool = False, room: int = 0
    ) -> _T:
        """What `job(build, *arguments)` returns in a new child. All three travel by pickle."""
        while True:
            with suppress(ReachedOut):  # each time, one guess fewer is made
                [item] = self.stream(emitting(job), *arguments, rebuild=rebuild, room=room)
                return item

    def aside(self, job: Callable[[Build, *_Ts], _T], *arguments: *_Ts) -> _T:
        """What a job of our own returns. It builds no subject, so a failure is ours."""
        limits = Limits(_OUR_PATIENCE, _OUR_PATIENCE, self.built.resident + 2 * _GIB, self.end)
        with Child(self._bare, self.recipe, self._lane.leftovers).start(emitting(job), *arguments) as child:
            try:
                [item] = child.items(limits, self._lane.tick)
            except BrokeDown as error:
                raise HarnessError(f"{job.__name__} {error}") from None
        return cast(_T, item)


def emitting(job: Callable[[Build, *_Ts], _T]) -> Callable[[Build, Emit[_T], *_Ts], None]:
    return partial(_emit_result, job)  # type: ignore[return-value]


def _emit_result(job: Callable[..., Any], build: Build, emit: Emit[Any], *arguments: Any) -> None:
    emit(job(build, *arguments))
