"""A guard decides which calls may be inside one tokenizer at the same time. Every cure is built on one.

Lookups run side by side, and a change runs alone. Lookups that encode on one backend also need equal
settings, since transformers writes a call's truncation and padding onto the backend before it encodes.
"""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
from threading import get_ident
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._backends import Settings
from tokstress.wrappers._gate import Gate

GUARD = "_tokstress_guard"
"""A backend keeps its guard in this attribute. Its pickles and copies leave attributes out."""
POOL = "_tokstress_pool"
"""A result of `make_thread_safe` keeps its pool in this attribute."""
_REPLACEMENT = "_tokstress_replacement"
"""In a forked child, a backend that may be locked for good keeps its replacement in this attribute."""
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_FORK_PATIENCE = 1.0
"""A fork waits this many seconds for the calls that are under way."""


class Need(Enum):
    """A call needs one of these from the guard."""

    LOOKUP = auto()
    """The call changes nothing, so it runs beside other lookups."""
    UNKNOWN = auto()
    """The call counts as a change, unless one of the library's own lookups makes it."""
    ALONE = auto()
    """The call leaves no lasting change, but nobody else may be inside while it runs."""
    CHANGE = auto()
    """The call changes the tokenizer, so it runs alone, and replicas are made again afterwards."""


_LOOKUP = Need.LOOKUP


class Hold:
    """A hold records what one thread has of a guard. It only grows, until the outermost call returns."""

    subject: Any = None
    has_entered = False
    is_alone = False
    is_changing = False
    is_a_block = False
    """A `with` block holds it, so what runs under it is the user's code."""
    is_encoding = False
    backend: Any = None
    """The shared backend that has this thread's settings on it just now."""
    slots: Any = None
    slot: Any = None
    """In a pool, the thread encodes on the replica in this slot, which it took from `slots`."""
    to_restore: tuple[Any, Settings] | None = None
    """When the hold ends, this backend gets these settings back."""

    def give_back(self) -> None:
        slot, self.slot = self.slot, None
        if slot is not None:
            self.slots.give(slot)


class Guard:
    """A thread passes `_calls` first, and then `_settings` or a pool's slots.

    Invariant: a thread never waits for `_calls` while it holds any of these, so they cannot deadlock.
    Each thread alone writes its own entry in `holds`. `version` is written only by a thread that is alone.
    """

    def __init__(self, *, is_serial: bool = False, is_outer: bool = False) -> None:
        self.is_serial = is_serial
        """Whether even lookups take turns."""
        self.is_outer = is_outer
        """Whether it guards a user's object, whose methods go on to take the guards of tokenizers."""
        self.restores_settings = False
        """Whether a call's settings are taken off the backend afterwards. transformers leaves them on."""
        self.has_encoded = False
        self.version = 0
        """This goes up by one as each change begins."""
        self.holds: dict[int, Hold] = {}
        self._calls, self._settings = Gate(), Gate()
        key, guards = id(self), _guards
        guards[key] = weakref.ref(self, lambda _: guards.pop(key, None))

    def run(self, need: Need, subject: Any, function: Any, args: Any, options: dict[str, Any]) -> Any:
        """Call a function once the guard allows what it needs. Calls may be nested."""
        me = get_ident()
        if (hold := self.holds.get(me)) is not None:
            if not hold.has_entered:  # a signal handler, on a thread that was waiting
                self.claim(hold, Need.CHANGE)
            elif need is not _LOOKUP and (need is not Need.UNKNOWN or hold.is_a_block):
                self.claim(hold, need)
            return function(*args, **options)
        hold = Hold()
        # Not `finally`, whose own first line an interrupt could hit. It does no harm to release twice.
        try:
            hold.subject, self.holds[me] = subject, hold
            if need is not _LOOKUP or self.is_serial:
                self.claim(hold, need)
            elif self._calls.enter(hold, _LOOKUP) and not hold.is_alone:
                self._calls.open(_LOOKUP)
            hold.has_entered = True
            result = function(*args, **options)
            self._release(me, hold)
            return result
        except BaseException:
            self._release(me, hold)
            raise

    @contextmanager
    def block(self, deadline: float | None = None) -> Iterator[None]:
        """Keep all other threads out for the length of a `with` block."""
        me, hold = get_ident(), Hold()
        if outer := self.holds.get(me):
            self.claim(outer, Need.ALONE)
            yield
            return
        try:
            hold.is_a_block, self.holds[me] = True, hold
            self.claim(hold, Need.ALONE, deadline)
            yield
        finally:
            self._release(me, hold)

    def claim(self, hold: Hold, need: Need, deadline: float | None = None) -> None:
        """Wait until this thread is alone. It first lets go of all it has, or two such would deadlock."""
        if not hold.is_alone:
            mine = None if hold.backend is None else _backends.settings_of(hold.backend)
            if hold.slot is not None:  # others may be waiting for it, and the replica is still in use
                hold.slot.replica = None
                hold.give_back()
            self._settings.leave(hold)
            self._calls.leave(hold)
            self._calls.enter(hold, hold, deadline)
            hold.is_alone = hold.has_entered = True
            self._settings.close()
            if mine:
                self.restore_afterwards(hold, hold.backend)
                _backends.apply_settings(hold.backend, mine)
        if need is Need.CHANGE or need is Need.UNKNOWN:
            hold.is_changing = True
            self.version += 1

    def restore_afterwards(self, hold: Hold, backend: Any) -> None:
        if self.restores_settings and hold.to_restore is None and backend is not None:
            hold.to_restore = backend, _backends.settings_of(backend)

    def encode(
        self, hold: Hold, backend: Any, settings: Settings | None, function: Any, args: Any, options: Any
    ) -> Any:
        """Run a function that encodes with these settings. None stands for those that no call has set."""
        if hold.is_alone or hold.is_encoding:
            return self.encode_alone(hold, backend, function, args, options)
        self.has_encoded = True
        try:
            hold.is_encoding, hold.backend = True, backend
            if self._settings.enter(hold, settings):
                self._prepare(hold, backend, settings)
            result = function(*args, **options)
            hold.is_encoding, hold.backend = False, None
            self._settings.leave(hold)
            return result
        except BaseException:
            hold.is_encoding, hold.backend = False, None
            self._settings.leave(hold)
            raise

    def encode_alone(self, hold: Hold, backend: Any, function: Any, args: Any, options: Any) -> Any:
        self.has_encoded = True
        self.claim(hold, Need.ALONE)
        self.restore_afterwards(hold, backend)
        was_encoding, outer = hold.is_encoding, _backends.settings_of(backend)
        try:
            hold.is_encoding = True
            return function(*args, **options)
        finally:
            hold.is_encoding = was_encoding
            if was_encoding:  # a callback has called in, and the call around it has yet to encode
                _backends.apply_settings(backend, outer)

    def _prepare(self, hold: Hold, backend: Any, settings: Settings | None) -> None:
        """Set the backend before the others come in: a write while one of them encodes fails or blocks."""
        if settings is not None and (before := _backends.settings_of(backend)) != settings:
            if "decoder" in _backends.python_components(backend):
                # It needs the GIL while it has the backend locked, and a write waits with the GIL held.
                self.claim(hold, Need.ALONE)
                return
            if self.restores_settings:
                self._settings.when_empty = partial(_backends.apply_settings, backend, before)
            try:
                _backends.apply_settings(backend, settings)
            except Exception:  # transformers meets this bad option too, and raises in its own order
                return
        self._settings.open(settings)

    def _release(self, me: int, hold: Hold) -> None:
        if to_restore := hold.to_restore:
            try:
                _backends.apply_settings(*to_restore)
            except Exception:  # a lock that is never released would be worse
                hold.to_restore = None
                raise
            hold.to_restore = None
        self._calls.leave(hold)
        self.holds.pop(me, None)

    def forget_other_threads(self) -> list[Hold]:
        """Drop the holds of the threads that a forked child does not have, and return those holds."""
        mine = self.holds.pop(me := get_ident(), None)
        others, self.holds = list(self.holds.values()), {me: mine} if mine else {}
        self._calls.keep_only(mine)
        self._settings.keep_only(mine)
        if others:
            self._settings.when_empty = None
        return others


_guards: "dict[int, weakref.ref[Guard]]" = {}
_of_slow_tokenizers: dict[int, Guard] = {}


def guard_of(tokenizer: Any) -> Guard:
    """Return a tokenizer's guard. It belongs to the backend, so shallow copies share it."""
    state = tokenizer.__dict__
    guard = state[POOL].guard if POOL in state else getattr(state.get("_tokenizer"), GUARD, None)
    return guard or _first_guard_of(tokenizer)


def _first_guard_of(tokenizer: Any) -> Guard:
    state = vars(tokenizer)
    if _backends.is_backend(backend := state.get("_tokenizer")):
        while _REPLACEMENT in vars(backend):
            state["_tokenizer"] = backend = vars(backend)[_REPLACEMENT]
        return guard_of_backend(backend)
    # Calls to a slow tokenizer take turns: Python gains nothing from overlap, and some splitters are unsafe.
    owner = state.get("tokens_trie", tokenizer)  # which shallow copies share
    if (guard := _of_slow_tokenizers.get(id(owner))) is None:
        guard = _of_slow_tokenizers.setdefault(id(owner), Guard(is_serial=True))
        weakref.finalize(owner, _of_slow_tokenizers.pop, id(owner), None)
    return guard


def guard_of_backend(backend: Any) -> Guard:
    guard: Guard = vars(backend).get(GUARD) or vars(backend).setdefault(GUARD, Guard())
    return guard


def backend_of(tokenizer: Any) -> Any:
    """Return a tokenizer's backend, or None if it is a slow tokenizer."""
    state = tokenizer.__dict__
    backend = state[POOL].backend if POOL in state else state.get("_tokenizer")
    return backend if _backends.is_backend(backend) else None


# A thread that is inside a backend holds its native lock, which nobody would release in a forked child.
# So a fork waits until no call is under way.

_held_for_fork: dict[int, list[Any]] = {}


def _live_guards() -> list[Guard]:
    return [guard for ref in _guards.copy().values() if (guard := ref())]


def _before_fork() -> None:
    """Guards are taken from the outside in, as calls take them: a wrapper is made after what it wraps."""
    me, newest_first = get_ident(), _live_guards()[::-1]
    _held_for_fork[me] = blocks = []
    for is_outer in (True, False):
        deadline = time.monotonic() + _FORK_PATIENCE
        for guard in newest_first:
            if guard.is_outer == is_outer and me not in guard.holds:
                with suppress(TimeoutError):
                    (block := guard.block(deadline)).__enter__()
                    blocks.append(block)


def _after_fork_in_parent() -> None:
    for block in _held_for_fork.pop(get_ident(), []):
        block.__exit__(None, None, None)


def _after_fork_in_child() -> None:
    for guard in _live_guards():
        for hold in guard.forget_other_threads():
            if hold.is_alone or hold.backend is not None:
                _replace_backend(hold.subject)
        # The backend's threads stayed with the parent, and a batch would wait for them for ever. Unless
        # this variable is set, tokenizers sees to that itself.
        if guard.has_encoded and _PARALLELISM in os.environ:
            os.environ[_PARALLELISM] = "false"
    _after_fork_in_parent()


def _replace_backend(tokenizer: Any) -> None:
    """Replace a backend that a thread was still inside at the fork. A write to it might never return."""
    if not hasattr(tokenizer, "__dict__") or (old := backend_of(tokenizer)) is None:
        return
    if _REPLACEMENT not in vars(old):
        vars(old)[_REPLACEMENT] = _backends.clone(
            old, _backends.added_tokens(old), _backends.components_of(old)
        )
        vars(old).pop(GUARD, None)  # so each tokenizer that has it goes to `_first_guard_of`
    if pool := vars(tokenizer).get(POOL):
        pool.adopt(vars(old)[_REPLACEMENT])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
