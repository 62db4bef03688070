"""A pool holds the backend of a thread-safe tokenizer, and the replicas of it on which calls encode.

There is one Python object and one true backend, so no change can be lost. A replica only ever takes a
call's truncation and padding, and is made again after a change. Once a caller has been handed the true
backend, it may be edited unseen: from then on there are no replicas, and calls share it as under `protect`.
"""

import copy
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from threading import get_ident
from typing import Any, TypeVar

from tokstress.wrappers import _backends, _direct
from tokstress.wrappers._backends import AddedTokens
from tokstress.wrappers._fast.shortcuts import Shortcut, Shortcuts, all_off
from tokstress.wrappers._guard import POOL, Guard, Need, guard_of_backend
from tokstress.wrappers._hooks import Cured
from tokstress.wrappers._replicas import Blueprint, Replica
from tokstress.wrappers._slots import slots_for

T = TypeVar("T")
_SPARE_MODELS = 8
_TRIES = 3
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


@dataclass(frozen=True)
class Options:
    strategy: str = "queue"
    size: int | None = None
    cache_bytes: int = 0


def warn_of(tokenizer: Any, options: Options, what: str) -> None:
    """Tell the caller of `make_thread_safe` that it gets less than the strategy promises."""
    if options.strategy != "lock":
        warnings.warn(f"this {type(tokenizer).__name__} {what}", RuntimeWarning, stacklevel=5)


class NoCopy(Exception):
    """The message says why a tokenizer has no exact copy."""


class Pool:
    """`guard` guards `backend` and `is_exposed`: they are written only by a thread that is alone.

    `_lock` lets one lookup at a time bring `_blueprint` up to date.
    """

    def __init__(self, options: Options, backend: Any, added: AddedTokens | None = None) -> None:
        """Nobody else may hold `backend`, unless `expose` is called. A slow tokenizer has None."""
        self.options, self.backend = options, backend
        self.guard = Guard(is_serial=True) if backend is None else guard_of_backend(backend)
        self.guard.restores_settings = True
        runs_python = backend is None or bool(_backends.python_components(backend))
        self.guard.is_serial |= runs_python or options.strategy == "lock"
        self.is_exposed = False
        self.has_replicas = not runs_python
        self.shortcuts = Shortcuts(options.cache_bytes) if options.strategy == "fast" else None
        self.memos: dict[str, Any] = {}
        """These attributes fill up as the tokenizer is called. Pickles get them as they were at first."""
        self.spare_models: deque[Any] = deque(maxlen=_SPARE_MODELS)
        """Copies of the model that leases have given back unchanged."""
        self.own_model: Any = None
        self._model = None if backend is None else backend.model
        self.model_options = _backends.model_options(self._model)
        self._read_options = attrgetter("__class__", *self.model_options)
        self._options_as_read = self._read_options(self._model)
        self._answers: tuple[int, dict[str, Any]] = (-1, {})
        self._blueprint = Blueprint(-1, {}, None, False)
        if added is not None:
            normalizer = _backends.component_state(backend, "normalizer")
            self._blueprint = Blueprint(self.guard.version, added, normalizer, True)
        self._lock = threading.RLock()
        self.slots = slots_for(options.strategy, options.size)

    def warm_up(self, tokenizer: Any) -> None:
        """Build now what the first call would have to."""
        _pools.add(self)
        if not self.has_replicas or not (blueprint := self.blueprint()).is_exact:
            return
        with ExitStack() as taken:
            size = self.options.size if self.options.strategy == "deepcopy-queue" else None
            for _ in range(size or 1):
                taken.callback(self.slots.give, slot := self.slots.take())
                slot.replica = self._new_replica(tokenizer, blueprint)
        if self.shortcuts:
            self.shortcuts.encoder(self.backend, blueprint)

    def blueprint(self, *, may_differ: bool = False) -> Blueprint:
        """Return the current blueprint, under the guard. `may_differ` says that a change may be unseen."""
        version = self.guard.version
        if self._blueprint.version == version and not may_differ:
            return self._blueprint
        with self._lock:
            if (old := self._blueprint).version == version and not may_differ:
                return old
            added = _backends.added_tokens(self.backend, old.added)
            normalizer = _backends.component_state(self.backend, "normalizer")
            is_same = (added, normalizer) == (old.added, old.normalizer) and old.is_exact
            is_exact = (is_same and not may_differ) or _has_exact_clone(self.backend, added)
            self._blueprint = Blueprint(-1 if may_differ else version, added, normalizer, is_exact)
            return self._blueprint

    def stop_sharing_an_edited_model(self) -> None:
        """Take a copy of the model if someone has set, say, `dropout` on the tokenizer that shares it."""
        if not self.is_exposed and self._read_options(self._model) != self._options_as_read:
            self.expose()

    def encode(self, function: Any, tokenizer: Any, args: Any, options: Any, otherwise: Any) -> Any:
        """Call `function` on a replica, or if there is none `otherwise` on the tokenizer. Hold the guard."""
        guard, blueprint = self.guard, self._blueprint
        hold = guard.holds[get_ident()]
        self.stop_sharing_an_edited_model()
        if hold.is_changing or hold.is_encoding or not self.has_replicas:
            return otherwise(tokenizer, *args, **options)
        if blueprint.version != guard.version:
            blueprint = self.blueprint()
        if not blueprint.is_exact:
            return otherwise(tokenizer, *args, **options)
        guard.has_encoded = True
        try:
            hold.is_encoding = True
            slots = hold.slots = self.slots
            slot = hold.slot = slots.take()
            if (replica := slot.replica) is None or replica.blueprint is not blueprint:
                replica = slot.replica = self._new_replica(tokenizer, blueprint)
            if self.shortcuts and self.shortcuts.may_help(args, options):
                result = self.shortcuts.call(replica, function, args, options)
            else:
                result = function(replica.view, *args, **options)
            hold.is_encoding = False
            hold.give_back()
            return result
        except BaseException:
            hold.is_encoding = False
            hold.give_back()
            raise

    def describe_shortcuts(self) -> dict[str, Shortcut]:
        """Say whether each shortcut is on, and if not, why. Call it under the guard."""
        if self.shortcuts is None:
            return all_off("its strategy is not `fast`")
        if self.backend is None:
            return all_off("it has no Rust backend")
        if self.is_exposed:
            return all_off(
                "its backend has been handed out, as by `backend_tokenizer`, and so may be edited unseen"
            )
        if not self.has_replicas or not self.blueprint().is_exact:
            return all_off("its backend has code of the user's, or no exact copy")
        return self.shortcuts.describe(self.backend, self.blueprint())

    def _new_replica(self, tokenizer: Any, blueprint: Blueprint) -> Replica:
        backend = _backends.clone(self.backend, blueprint.added, _backends.components_of(self.backend))
        if self.options.strategy == "deepcopy-queue":
            backend.model = _backends.copy_of_model(backend, self.model_options)
        view: Any = object.__new__(_view_class(tokenizer.__class__))
        object.__setattr__(view, "__dict__", vars(tokenizer))
        object.__setattr__(view, "_tokenizer", backend)
        return Replica(blueprint, backend, view)

    def clone(self) -> tuple[Any, AddedTokens]:
        """Clone the backend without any call's settings, or raise `NoCopy`. Call it under the guard."""
        self.stop_sharing_an_edited_model()
        hold = self.guard.holds[get_ident()]

        def clone() -> tuple[Any, AddedTokens]:
            _require_plain(self.backend)
            if not (blueprint := self.blueprint(may_differ=self.is_exposed or hold.is_changing)).is_exact:
                raise NoCopy(_INEXACT)
            return _backends.clone(self.backend, blueprint.added), blueprint.added

        made: tuple[Any, AddedTokens] = self.guard.encode(hold, self.backend, None, clone, (), {})
        return made

    def expose(self) -> Any:
        """Return the true backend for a caller to keep, after giving it a model of its own."""

        def unshare() -> None:
            if not self.is_exposed:
                try:
                    self.own_model = self.spare_models.pop()
                except IndexError:
                    self.own_model = _backends.copy_of_model(self.backend, self.model_options)
                self.backend.model = self.own_model
                self.adopt(self.backend)

        if not self.is_exposed:
            self.guard.run(Need.CHANGE, None, unshare, (), {})
        return self.backend

    def adopt(self, backend: Any) -> None:
        """From now on serve from this backend, which others may hold too."""
        if backend is not self.backend:
            guard = guard_of_backend(backend)
            guard.is_serial |= self.guard.is_serial
            self.backend, self.guard = backend, guard
        _direct.guard_direct_use(backend, self.guard, self)
        self.is_exposed, self.has_replicas = True, False
        self.slots = slots_for(self.options.strategy, self.options.size)
        self.spare_models, self._model = deque(maxlen=0), None

    def remembered(self, subject: Any, key: str, compute: Callable[[], T]) -> T:
        """Return what `compute` returns, and keep that until the next change."""

        def answer() -> Any:
            version = self.guard.version
            if self.is_exposed or self.guard.holds[get_ident()].is_changing:
                return compute()
            if (answers := self._answers)[0] != version:
                self._answers = answers = version, {}
            if key not in answers[1]:
                answers[1][key] = compute()
            return _own_copy(answers[1][key])

        result: T = self.guard.run(Need.LOOKUP, subject, answer, (), {})
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool can be pickled because `datasets` hashes a tokenizer by its `__dict__`."""
        return type(self), (self.options, self.backend)

    def start_afresh(self) -> None:
        """Replace the slots and locks after a fork, since the threads that held them are gone."""
        unused, self._lock = self.slots.at_hand(), threading.RLock()
        self.slots = slots_for(self.options.strategy, self.options.size)
        slot = self.slots.take()
        slot.replica = unused  # so that a worker's first call is as quick as any other
        self.slots.give(slot)
        if self.shortcuts:
            self.shortcuts.start_afresh()


_INEXACT = "a copy of its backend would match added tokens differently"


def pool_of(value: Any) -> Pool | None:
    """Return the pool of a thread-safe tokenizer of transformers, or None for anything else."""
    return vars(value).get(POOL) if issubclass(type(value), Cured) else None


def clone_of_raw(backend: Any) -> tuple[Any, AddedTokens]:
    """Clone a backend that other threads may be using, or raise `NoCopy`. Only the model is shared."""
    _require_plain(backend)
    for _ in range(_TRIES):
        added = _backends.added_tokens(backend)
        new = _backends.clone(backend, added)
        if _backends.treats_added_tokens_alike(backend, new, added):
            return new, added
    raise NoCopy(_INEXACT)


def _require_plain(backend: Any) -> None:
    if names := _direct.own_attributes(backend):
        raise NoCopy(f"its backend has been given the attribute {names[0]}")


def _has_exact_clone(backend: Any, added: AddedTokens) -> bool:
    clone = _backends.clone(backend, added, _backends.components_of(backend))
    return _backends.treats_added_tokens_alike(backend, clone, added)


def _own_copy(answer: Any) -> Any:
    return answer if type(answer) in (int, bytes) else copy.copy(answer)


@lru_cache(maxsize=128)
def _view_class(cls: Any) -> Any:
    return type(cls)(cls.__name__, (Cured, cls), {"__slots__": ("_tokenizer",), "__module__": cls.__module__})


def _after_fork() -> None:
    for pool in list(_pools):
        pool.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
