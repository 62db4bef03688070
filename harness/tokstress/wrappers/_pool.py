"""A pool of replicas that behave as one tokenizer.

Every call runs on a replica. Unless it is known to change nothing, the replica is then compared with its
snapshot, and what differs is committed to the master. So a call never sees half a change, a change never
waits for calls, and one that fails is thrown away. Where that cannot work, calls take turns on the master.
"""

import asyncio
import copy
import inspect
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from tokstress.wrappers._blueprint import Replica
from tokstress.wrappers._commit import Conflict, Stuck, commit
from tokstress.wrappers._fast.shortcuts import Shortcuts
from tokstress.wrappers._master import MOST_COMPARED, Master
from tokstress.wrappers._slots import Slot, slots_for
from tokstress.wrappers._state._anatomy import ATOMS, Anatomy, Kind, kind_of
from tokstress.wrappers._state._snapshot import Snapshot, is_equal, read

_PARALLELISM = "TOKENIZERS_PARALLELISM"
_LEASE = "; do it on a tokenizer of your own, in `with tokstress.wrappers.lease(tok) as own:`"
_SURPRISES = 3
"""A lookup may build something on first use. One that changes state more often than this keeps doing so."""
_LONGEST_TURN = 2.0
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


@dataclass(frozen=True)
class Call:
    part: Any
    """The node of the master on which it is made."""
    name: str
    run: Callable[..., Any]
    """Takes that node or its twin, and the arguments."""
    args: tuple[Any, ...] = ()
    options: dict[str, Any] | None = None
    is_lookup: bool = False
    """Its name says that it has no effect. It waits for no other call, and may be made again."""
    is_known: bool = False
    """Only code of transformers and tokenizers runs."""
    is_lazy: bool = False
    """It runs on after it has returned, as a generator does."""


class Pool:
    """`changing` lets one possible change run at a time.

    A thread that needs several takes its slot first, then `changing`, and then the master's lock.
    """

    def __init__(
        self,
        tokenizer: Any,
        strategy: str,
        size: int | None,
        guard: Callable[["Pool", Any], Any],
        cache_bytes: int,
    ) -> None:
        self.strategy, self.size = strategy, size
        self.was_called = False
        cheap = strategy != "deepcopy-queue"
        me: Any = weakref.ref(self)
        self.master = Master(tokenizer, cheap=cheap, guard=lambda part: guard(me(), part))
        self.cache_bytes = cache_bytes
        self.shortcuts = Shortcuts(self.master, cache_bytes) if strategy == "fast" else None
        self._surprises = 0
        self._on_master: set[str] = set()
        """Methods whose effects could not be moved from a replica."""
        self._quiet: dict[str, bool] = {}
        """For each coroutine method, whether it has never been seen to change anything."""
        self._streams: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        """Generators that have changed state, and the version that each left."""
        self.start_afresh()
        with ExitStack() as taken:  # so that the first call is as quick as any other
            for _ in range(0 if self.master.turns else 1 if cheap or self.master.obstacle else size or 1):
                self.fill(taken.enter_context(self.slot()))
        _pools.add(self)

    def start_afresh(self) -> None:
        """Also after a fork: the threads that held slots and locks do not exist in the child."""
        self.master.start_afresh()
        if self.shortcuts:
            self.shortcuts.start_afresh()
        self.slots = slots_for(self.strategy, self.size, self.master.blueprint)
        self.changing = threading.RLock()
        self._turn: dict[None, list[float]] = {}
        """Holds when the coroutine whose turn it is got it."""

    def fill(self, slot: Slot) -> Replica | None:
        """The slot's replica, made again if the tokenizer has changed since. None if there can be none."""
        blueprint = self.master.current()
        if slot.replica is None or slot.replica.blueprint is not blueprint:
            slot.replica = None if blueprint.in_place else blueprint.replica()
        return slot.replica

    @staticmethod
    def mend(slot: Slot) -> None:
        """A call that raised may have stopped half way, say with the target language switched on."""
        replica, slot.replica = slot.replica, None
        if replica and replica.snapshot.restore():
            slot.replica = replica

    @contextmanager
    def slot(self) -> Iterator[Slot]:
        slots = self.slots
        slot = slots.take()
        try:
            yield slot
        finally:
            slots.give(slot)

    def take_out(self, slot: Slot, part: Any) -> Replica | None:
        """A replica that has the part, as it was made. The slot gets it back once it is known to be clean."""
        self.mend(slot)
        if (replica := self.fill(slot)) is None or id(part) not in replica.twins:
            return None
        slot.replica = None
        return replica

    def call(self, call: Call) -> Any:
        self.was_called = True
        with self.slot() as slot, nullcontext() if call.is_lookup else self.changing:
            if not self._needs_master(call) and (replica := self.take_out(slot, call.part)):
                weights = replica.weight_marks()
                try:
                    result = self._start(call, replica.twins)
                except Exception:
                    slot.replica = replica
                    self.mend(slot)
                    raise
                if weights != replica.weight_marks():
                    self.master.take_turns(f"{call.name}() writes to weights, which are shared")
                try:
                    return self._settle(call, slot, replica, result)
                except Conflict as error:
                    if not (call.is_lookup or call.is_known):
                        raise Conflict(f"{call.name}() changed nothing: {error}{_LEASE}") from None
                except Stuck:
                    if not call.is_known:
                        self._on_master.add(call.name)
                    if inspect.iscoroutine(result):
                        result.close()
            return self._call_master(call)

    def _needs_master(self, call: Call) -> bool:
        master, blueprint = self.master, self.master.blueprint
        if not master.turns and not call.is_known:
            anatomy = blueprint.anatomy
            if anatomy.arrays or (blueprint.snapshot.size > MOST_COMPARED and not anatomy.weights):
                master.take_turns("it has code of its own, and too much state to compare after each call")
        if master.turns or call.is_lazy or call.name in self._on_master:
            return True
        if call.is_known:
            return not call.is_lookup and kind_of(type(call.part)) is Kind.BACKEND
        # On a replica these could get stuck, and an iterator cannot be read a second time.
        arguments = (*call.args, *(call.options or {}).values())
        return any(isinstance(each, Iterator) for each in arguments) or (
            not call.is_lookup and bool(blueprint.anatomy.of(Kind.OPAQUE))
        )

    def _start(self, call: Call, twins: Any) -> Any:
        def own(value: Any) -> Any:
            is_ours = hasattr(type(value), "_tokstress_pool") and value._tokstress_pool is self
            return twins.get(id(value._tokstress_part), value) if is_ours else value

        options = {name: own(value) for name, value in (call.options or {}).items()}
        return call.run(twins.get(id(call.part), call.part), *map(own, call.args), **options)

    def _settle(self, call: Call, slot: Slot, replica: Replica, result: Any) -> Any:
        changed = replica.snapshot.changed()
        if call.is_lookup:  # some tokenizers set a thing anew for each call
            changed = [e for e in changed if not is_equal(e.state, read(e.node))]
        if not changed and not _holds_part_of(replica, result):
            # Behind a future, a thread may still be at work on the replica.
            slot.replica = None if isinstance(result, Future | asyncio.Future) else replica
            return result
        with self.changing if changed else nullcontext():
            given = (call.args, call.options)
            result = commit(self.master, replica, changed, result, given, known=call.is_known)
            slot.replica = None if changed else replica
            self._quiet[call.name] = self._quiet.get(call.name, True) and not changed
            self._count_surprise(call, bool(changed))
        return result

    def _count_surprise(self, call: Call, has_changed: bool) -> None:
        self._surprises += has_changed and call.is_lookup
        if self._surprises > _SURPRISES:
            self.master.take_turns(f"{call.name}() keeps state from one call to the next")

    def _call_master(self, call: Call) -> Any:
        master = self.master
        with self.changing, master.lock:
            before = master.blueprint if master.turns else master.current()
            is_stream = inspect.isgenerator(call.part)
            if is_stream and not master.turns and self._streams.get(call.part, before) is not before:
                raise Conflict(
                    f"this generator keeps state on the tokenizer, which another has changed{_LEASE}"
                )
            with master.changing(self._undo(call.part)):
                result = self._start(call, before.anatomy.nodes)
            if not master.turns and master.current() is not before:
                self._count_surprise(call, True)
                for each in filter(inspect.isgenerator, (call.part, result)):
                    self._streams[each] = master.blueprint
            if inspect.isawaitable(result) and not asyncio.isfuture(result):
                return self._await_master(lambda: result)
            return master.lend(result)

    def _undo(self, part: Any) -> Snapshot | None:
        """A generator's step or a block's exit that raises is not taken back: it may be cleaning up."""
        blueprint = self.master.blueprint
        if id(part) not in blueprint.snapshot.saved:
            return None
        if not self.master.turns:
            return blueprint.snapshot
        return Snapshot.of([*map(vars, blueprint.anatomy.tokenizers), *blueprint.anatomy.backends])

    async def awaited(self, call: Call) -> Any:
        self.was_called = True
        for tries_left in (2, 1, 0):
            async with self._in_turn(lambda: not self._quiet.get(call.name, call.is_lookup), _LONGEST_TURN):
                with self.slot() as slot:
                    if (replica := self.take_out(slot, call.part)) is None:
                        break
                    # If this raises the replica is dropped, since a thread may still be at work on it.
                    result = await self._start(call, replica.twins)
                    try:
                        result = self._settle(call, slot, replica, result)
                    except (Conflict, Stuck) as error:
                        self._quiet[call.name] = False
                        if isinstance(error, Stuck) or not (call.is_lookup and tries_left):
                            raise type(error)(f"{call.name}() changed nothing: {error}{_LEASE}") from None
                    else:
                        self._quiet.setdefault(call.name, True)
                        return result
        nodes = self.master.blueprint.anatomy.nodes
        return await self._await_master(lambda: self._start(call, nodes))

    async def _await_master(self, start: Callable[[], Awaitable[Any]]) -> Any:
        # The locks keep other threads out, and the turn the other tasks of this one.
        async with self._in_turn(lambda: True, float("inf")):
            with self.slot(), self.changing, self.master.changing(None):
                return self.master.lend(await start())

    @asynccontextmanager
    async def _in_turn(self, is_needed: Callable[[], bool], longest: float) -> AsyncIterator[None]:
        """Waiting only spares a conflict. It ends after `longest`, as the other may be waiting for us."""
        turn, mine = self._turn, [time.monotonic()]
        while is_needed() and (held := turn.setdefault(None, mine)) is not mine:
            if time.monotonic() - held[0] > longest:
                break
            await asyncio.sleep(0.001)
            mine[0] = time.monotonic()
        try:
            yield
        finally:
            if turn.get(None) is mine:
                del turn[None]

    def remembered(self, call: Call) -> Any:
        """A costly answer. It is kept on the blueprint, which no change outlives, so it cannot go stale."""
        if self.master.turns:
            return self.call(call)
        blueprint, key = self.master.current(), f"{id(call.part)} {call.name}"
        if (answer := blueprint.answers.get(key)) is None:
            answer = self.call(call)
            if self.master.current() is blueprint:
                blueprint.answers[key] = answer
        return answer if type(answer) is int else copy.copy(answer)


def _holds_part_of(replica: Replica, result: Any) -> bool:
    if type(result) in ATOMS:
        return False
    reach = Anatomy(result, stop=replica.snapshot.saved)
    return bool(reach.stopped or reach.of(Kind.COMPONENT))


def _after_fork() -> None:
    for pool in list(_pools):
        unused = pool.slots.at_hand()
        pool.start_afresh()
        with pool.slot() as slot:  # so that a worker's first call is as quick as any other
            slot.replica = unused
        # The backend's threads stayed with the parent, and a batch would wait for them for ever. Unless
        # this variable is set, tokenizers sees to that itself.
        if pool.was_called and _PARALLELISM in os.environ:
            os.environ[_PARALLELISM] = "false"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
