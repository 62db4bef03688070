"""This module guards a backend that callers hold themselves, such as `tok.backend_tokenizer`.

Native code takes no proxy in its place, so the guarded methods are attributes of that one instance.
"""

import weakref
from contextlib import suppress
from functools import wraps
from threading import get_ident
from typing import Any

from tokstress.wrappers._guard import GUARD, Guard, Need

_USES_SETTINGS = """encode encode_batch encode_batch_fast async_encode async_encode_batch
    async_encode_batch_fast post_process to_str save""".split()  # noqa: SIM905
_CHANGES = """add_tokens add_special_tokens enable_truncation no_truncation enable_padding no_padding
    train train_from_iterator""".split()  # noqa: SIM905
_OWNERS = "_tokstress_owners"
TRAINED = "_tokstress_trained"
"""This attribute is set on a backend whose model has been given another vocabulary in place."""


def guard_direct_use(backend: Any, guard: Guard, owner: Any) -> None:
    """Put guarded methods on a backend for as long as one of its owners lives.

    They come off afterwards, since tokenizers before 0.23 would never free a backend that has them.
    """
    state, owners = vars(backend), set[int]()
    state[GUARD], guard.restores_settings = guard, True
    if state.setdefault(_OWNERS, owners) is owners:
        for name in (*_USES_SETTINGS, *_CHANGES):
            if hasattr(backend, name):
                state[name] = _guarded(backend, name, guard)
    if id(owner) not in state[_OWNERS]:
        state[_OWNERS].add(id(owner))
        with suppress(TypeError):  # it takes no weak reference
            weakref.finalize(owner, _disown, state, id(owner)).atexit = False


def own_attributes(backend: Any) -> list[str]:
    """Name the attributes that somebody else has set on a backend."""
    state = vars(backend).copy()
    return [name for name, each in state.items() if not name.startswith("_tokstress") and not _is_ours(each)]


def _is_ours(value: Any) -> bool:
    return getattr(value, "_tokstress_replaces", False) is None


def _disown(state: dict[str, Any], owner: int) -> None:
    state[_OWNERS].discard(owner)
    if not state[_OWNERS]:
        del state[_OWNERS]
        for name, value in state.copy().items():
            if _is_ours(value):
                del state[name]
            elif hasattr(value, "_tokstress_replaces"):
                state[name] = value._tokstress_replaces


def _guarded(backend: Any, name: str, guard: Guard) -> Any:
    method = getattr(backend, name)

    def with_its_own_settings(*args: Any, **options: Any) -> Any:
        hold = guard.holds[get_ident()]
        if hold.is_alone:
            return method(*args, **options)
        return guard.encode(hold, backend, None, method, args, options)

    @wraps(method)
    def guarded(*args: Any, **options: Any) -> Any:
        hold = guard.holds.get(get_ident())
        if hold is not None and hold.is_encoding:  # this is transformers, within a guarded call
            return method(*args, **options)
        if name in _USES_SETTINGS:
            return guard.run(Need.LOOKUP, None, with_its_own_settings, args, options)
        if name.startswith("train"):
            vars(backend)[TRAINED] = True
        return guard.run(Need.CHANGE, None, method, args, options)

    vars(guarded)["_tokstress_replaces"] = vars(backend).get(name)
    return guarded
