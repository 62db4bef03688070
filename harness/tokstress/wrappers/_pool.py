"""A pool of replicas that behave as one tokenizer.

Changes are copy-on-write. A change is made on one replica; if it succeeds, that replica becomes the new
blueprint, and every other is made again the next time it is taken. So a call never sees half a change, a
change never waits for calls, and one that fails is simply thrown away.
"""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._anatomy import Anatomy, Fingerprint, Settings
from tokstress.wrappers._blueprint import Blueprint
from tokstress.wrappers._face import Face
from tokstress.wrappers._slots import Slot, slots_for

_PARALLELISM = "TOKENIZERS_PARALLELISM"
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Pool:
    """`_changing` guards every replacement of `blueprint` and `face`; readers only load them.

    A thread that needs both takes its slot first, and then `_changing`.
    """

    def __init__(self, tokenizer: Any, strategy: str, size: int | None) -> None:
        self.strategy, self.size = strategy, size
        self.was_called = False
        self._cheap = strategy != "deepcopy-queue"
        self.blueprint = Blueprint(tokenizer, cheap=self._cheap)
        self.obstacle = self.blueprint.obstacle
        self.face = Face(self.blueprint)
        self.start_afresh()
        with ExitStack() as taken:  # so that the first call is as quick as any other
            for _ in range(1 if self._cheap or self.obstacle else size or 1):
                self.fill(taken.enter_context(self._slot()))
        _pools.add(self)

    def start_afresh(self) -> None:
        """Also after a fork: the threads that held slots and locks do not exist in the child."""
        self.slots = slots_for(self.strategy, self.size, self.blueprint)
        self._changing = threading.RLock()
        self.face.lock = threading.RLock()

    def current(self) -> Blueprint:
        if (lent := self.face.lent) and lent.was_edited():
            with self._changing, self.face.lock:
                if (lent := self.face.lent) and lent.was_edited():
                    # Looked at first, so that an edit made during the copy is noticed next time.
                    seen = lent.as_it_is_now()
                    self.blueprint = Blueprint(self.face.tokenizer, cheap=self._cheap)
                    self.face.lent, self.face.known = seen, {}
        return self.blueprint

    def fill(self, slot: Slot) -> Any:
        """The slot's replica, made again if the tokenizer has changed since."""
        blueprint = self.current()
        if slot.blueprint is not blueprint:
            slot.blueprint = None
            slot.tokenizer, slot.settings = blueprint.replica()
            slot.blueprint = blueprint
        return slot.tokenizer

    def mend(self, slot: Slot) -> None:
        """A call that raised may have stopped half way, say with the target language switched on."""
        blueprint, slot.blueprint = slot.blueprint, None
        if blueprint is not None:
            slot.settings.restore()
            slot.blueprint = blueprint

    @contextmanager
    def _slot(self) -> Iterator[Slot]:
        slots = self.slots
        slot = slots.take()
        try:
            yield slot
        finally:
            slots.give(slot)

    @contextmanager
    def leased(self) -> Iterator[Any]:
        with self._slot() as slot:
            own, blueprint = self.fill(slot), slot.blueprint
            self.mend(slot)  # or its backend would still truncate as the last call did
            before = Fingerprint(own)
            settings = Settings([own, *before.anatomy.tokenizers], before.anatomy.backends)
            slot.blueprint = None  # until it is known to be clean
            try:
                yield own
            finally:
                settings.restore()
                slot.blueprint = blueprint if before.holds() else None

    def read(self, name: str) -> Any:
        if not self.blueprint.in_place:
            return self.face.read(name)
        with self._slot():
            return getattr(self.blueprint.source, name)

    def remembered(self, name: str, compute: Callable[[Any], Any]) -> Any:
        """A costly answer. It is kept on the blueprint, which no change outlives, so it cannot go stale."""
        answer = self.current().answers.get(name)
        if answer is None:
            with self._slot() as slot:
                answer = copy.copy(compute(self.fill(slot)))
                if slot.blueprint and not slot.blueprint.in_place:
                    slot.blueprint.answers[name] = answer
        return answer if type(answer) is int else copy.copy(answer)

    def attempt(self, action: Callable[[Any], Any], *, is_change: bool = False) -> tuple[Any, Any]:
        """Run what may be a change, and publish it if it is one. Returns the result and who gave it."""
        with self._slot() as slot, self._changing:
            own, blueprint = self.fill(slot), slot.blueprint
            assert blueprint is not None
            self.mend(slot)
            before = Fingerprint(own)
            anatomy = before.anatomy
            calm = [
                (each, _backends.per_call_settings(each))
                for each in anatomy.backends
                if anatomy.managed(each)
            ]
            slot.blueprint = None
            try:
                result = action(own)
            except BaseException:
                slot.settings.restore()
                slot.blueprint = blueprint if before.holds() else None
                raise
            for backend, settings in calm:
                _backends.set_per_call_settings(backend, settings)
            if blueprint.in_place:
                return result, own
            # A result that holds the replica, such as a generator, takes it away for good.
            escapes = result is not own and any(each is own for each in Anatomy(result).items)
            if (is_change and result is None) or not before.holds():
                self._publish(Blueprint(own, owned=not escapes, cheap=self._cheap))
            elif not escapes:
                slot.blueprint = blueprint
            return result, own

    def _publish(self, blueprint: Blueprint) -> None:
        if blueprint.obstacle and not self.obstacle:
            raise TypeError(
                f"the change was not made: the tokenizer could no longer be copied ({blueprint.obstacle})"
            )
        with self.face.lock:
            self.face.follow(blueprint)
            self.blueprint = blueprint


def _after_fork() -> None:
    for pool in list(_pools):
        pool.start_afresh()
        # The backend's threads stayed with the parent, and a batch would wait for them for ever. Unless
        # this variable is set, tokenizers sees to that itself.
        if pool.was_called and _PARALLELISM in os.environ:
            os.environ[_PARALLELISM] = "false"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
