"""This module derives a class with guarded methods from a tokenizer's class, and makes tokenizers of it.

The hooks are those of `protect`. They sit on a subclass, so other tokenizers of that class stay as they are.
"""

import copyreg
import functools
import inspect
import sys
from dataclasses import astuple
from threading import get_ident
from types import FunctionType
from typing import Any

from tokstress.wrappers import _backends, _direct, _hooks
from tokstress.wrappers._copies import copy_of_attributes
from tokstress.wrappers._guard import POOL, Need, backend_of, guard_of
from tokstress.wrappers._hooks import Cured, is_of_transformers
from tokstress.wrappers._kinds import has_users_methods, is_patched
from tokstress.wrappers._pool import NoCopy, Options, Pool, clone_of_raw, pool_of, warn_of

COSTLY = frozenset(
    """__len__ vocab vocab_size get_vocab get_vocab_size get_added_vocab added_tokens_encoder all_special_ids
    all_special_tokens""".split()  # noqa: SIM905
)
"""`with_cache` remembers the results of these members."""
_MEMOS = ("deprecation_warnings", "cache")
_set_class = vars(object)["__class__"].__set__


def pooled(tokenizer: Any, options: Options, caches: bool) -> Any:
    """Return a thread-safe copy of a tokenizer of transformers. If it has no copy, guard the original."""
    try:
        safe = pooled_copy(tokenizer, options, caches=caches)
    except NoCopy as reason:
        warn_of(tokenizer, options, f"cannot be copied ({reason}), so the argument itself is guarded")
        cure_in_place(tokenizer, options, caches=caches)
        return tokenizer
    pool: Pool = vars(safe)[POOL]
    pool.warm_up(safe)
    if names := _backends.python_components(pool.backend):
        warn_of(tokenizer, options, f"has a {names[0]} written in Python, so one lock guards it")
    return safe


def pooled_copy(tokenizer: Any, options: Options, *, caches: bool = False) -> Any:
    """Make a thread-safe copy of a raw or thread-safe tokenizer, or raise `NoCopy`."""
    new, pool = copy_of(tokenizer, options)
    _set_class(new, derived(tokenizer.__class__, caches))
    vars(new)[POOL] = pool
    return new


def copy_of(tokenizer: Any, options: Options) -> tuple[Any, Pool]:
    """Return a raw tokenizer with copies of the attributes, and a pool with a clone of the backend."""
    if is_patched(tokenizer):
        raise NoCopy("a function that is stored on it would go on using the original")
    if backend_of(tokenizer) is None and _is_fast(type(tokenizer)):
        raise NoCopy("its backend is no tokenizers.Tokenizer")

    def make() -> tuple[Any, Pool]:
        new, backend = object.__new__(tokenizer.__class__), backend_of(tokenizer)
        vars(new).update(copy_of_attributes(tokenizer, new, is_fast=backend is not None))
        if backend is None:
            pool = Pool(options, None)
        else:
            pool = Pool(options, *(old.clone() if old else clone_of_raw(backend)))
        pool.memos = old.memos if old else _memos_of(new)
        return new, pool

    if old := pool_of(tokenizer):
        made: tuple[Any, Pool] = old.guard.run(Need.LOOKUP, tokenizer, make, (), {})
        return made
    return make()


def _is_fast(cls: type) -> bool:
    return any(map(_hooks.main_encoder, cls.__mro__))


def _memos_of(tokenizer: Any) -> dict[str, Any]:
    return {name: each.copy() for name in _MEMOS if type(each := vars(tokenizer).get(name)) is dict}


def cure_in_place(tokenizer: Any, options: Options, *, caches: bool = False, detach: bool = False) -> None:
    """Guard this very object. Callers may hold its backend, so it has no replicas.

    With `detach` it gets a backend of its own instead, if it can, which the shortcuts and the cache need.
    """
    if issubclass(type(tokenizer), Cured):
        if caches and pool_of(tokenizer):
            _set_class(tokenizer, derived(tokenizer.__class__, True))
        return
    cls, backend, state = tokenizer.__class__, backend_of(tokenizer), vars(tokenizer)
    if has_users_methods(cls):  # its attributes are the user's business, so none of ours goes among them
        if backend is not None:
            _direct.guard_direct_use(backend, guard_of(tokenizer), tokenizer)
        _set_class(tokenizer, derived(cls, False))
        return
    try:
        clone = clone_of_raw(backend) if detach and backend is not None else None
    except NoCopy:
        clone = None
    pool = Pool(options, *clone) if clone else Pool(options, backend)
    pool.memos = _memos_of(tokenizer)
    if backend is None:
        pool.guard = guard_of(tokenizer)
        pool.guard.is_serial = True
    elif not clone:
        pool.adopt(backend)
    if state.setdefault(POOL, pool) is pool:
        _set_class(tokenizer, derived(cls, caches))
        if backend is not None:
            del state["_tokenizer"]
        pool.warm_up(tokenizer)


def caching_twin(tokenizer: Any) -> Any:
    """Return a caching tokenizer that shares this one's `__dict__`, so that a change reaches both."""
    twin: Any = object.__new__(derived(tokenizer.__class__, True))
    object.__setattr__(twin, "__dict__", vars(tokenizer))
    return twin


def is_caching(value: Any) -> bool:
    return bool(vars(type(value)).get("_tokstress_caches"))


@functools.cache
def derived(cls: Any, caches: bool) -> Any:
    members = _identity(cls) | {"_tokstress_caches": caches}
    if _is_fast(cls):
        members["_tokenizer"] = property(_get_backend, _set_backend)
    if _is_fast(cls) and not any(map(_hooks.encodes_in_its_own_way, cls.__mro__)):
        members |= {name: _wholly_on_a_replica(cls, name) for name in ("__call__", "encode")}
    if caches:
        members |= {name: _cached(cls, name) for name in COSTLY if hasattr(cls, name)}
    made = _subclass(cls, (_guarded_class(cls),), members)
    # `datasets` hashes a tokenizer's type, and for that pickle must find it by name.
    made.__qualname__ = f"_{'Caching' if caches else 'Guarded'}{cls.__name__}"
    if module := sys.modules.get(cls.__module__):
        vars(module).setdefault(made.__qualname__, made)
    return made


def _subclass(cls: type, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
    # Python tells only the first base of a new subclass, and this one passes nothing on.
    first = type("Cured", (Cured,), {"__init_subclass__": vars(Cured)["__init_subclass__"]})
    metaclass: Any = type(cls)
    return metaclass(
        cls.__name__, (first, *bases), {"__module__": cls.__module__, "__doc__": cls.__doc__, **members}
    )


@functools.cache
def _guarded_class(cls: type) -> Any:
    """`super()` in a method of `cls` must meet hooks too, so they are put at up to three depths.

    Those are above the user's classes, above the library's, and above the base of all fast tokenizers.
    """
    is_below = _hooks.main_encoder if is_of_transformers(cls) else _is_librarys_tokenizer
    below = next(filter(is_below, cls.__mro__[1:]), None)
    guarded = _subclass(cls, (cls, _guarded_class(below)) if below else (cls,), {})

    def bind(tokenizer: Any, name: str) -> Any:
        return getattr(super(guarded, tokenizer), name)

    def binder(name: str) -> _hooks.Bind:
        return lambda tokenizer: getattr(super(guarded, tokenizer), name)

    members = {} if below else _hooks.attribute_hooks(bind)
    owners = {name: owner for owner in reversed(cls.__mro__) for name in vars(owner)}
    for name, owner in owners.items():
        if name == _hooks.main_encoder(owner) and not below:
            members[name] = _encoding(owner, name)
        elif not (below and issubclass(below, owner)) and (
            hook := _hooks.hook_for(owner, name, binder(name))
        ):
            members[name] = hook
    for name, member in members.items():
        setattr(guarded, name, member)
    return guarded


def _is_librarys_tokenizer(cls: type) -> bool:
    return is_of_transformers(cls) and hasattr(cls, "apply_chat_template")


def _encoding(owner: type, name: str) -> Any:
    """Make the hook for the main encoder, the one method that sets the backend and encodes."""

    def on_backend(*args: Any, **options: Any) -> Any:
        if pool := pool_of(args[0]):
            pool.stop_sharing_an_edited_model()
        guard, backend = guard_of(args[0]), backend_of(args[0])
        hold = guard.holds[get_ident()]
        return _hooks.encode_on_backend(guard, hold, backend, name, getattr(owner, name), args, options)

    @functools.wraps(getattr(owner, name))
    def hook(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        pool: Pool | None = tokenizer.__dict__.get(POOL)
        if pool is None or not pool.has_replicas:
            return guard_of(tokenizer).run(Need.LOOKUP, tokenizer, on_backend, (tokenizer, *args), options)
        call = getattr(owner, name), tokenizer, args, options, on_backend
        return pool.guard.run(Need.LOOKUP, tokenizer, pool.encode, call, {})

    return hook


def _wholly_on_a_replica(cls: type, name: str) -> Any:
    """Make a hook that runs a whole method on a replica. That spares a short call the inner hooks."""
    guarded, lookup = _guarded_class(cls), Need.LOOKUP

    @functools.wraps(getattr(cls, name))
    def hook(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        pool: Pool | None = tokenizer.__dict__.get(POOL)
        if pool is None or not pool.has_replicas:
            return getattr(guarded, name)(tokenizer, *args, **options)
        function = getattr(cls, name)
        return pool.guard.run(
            lookup, tokenizer, pool.encode, (function, tokenizer, args, options, function), {}
        )

    return hook


def _get_backend(tokenizer: Any) -> Any:
    """Read `_tokenizer`. A reader outside the library's methods may keep and edit it, so it is exposed."""
    state = tokenizer.__dict__
    if (pool := state.get(POOL)) is None or pool.backend is None:
        return state.get("_tokenizer")
    hold = pool.guard.holds.get(get_ident())
    return pool.expose() if hold is None or hold.is_a_block else pool.backend


def _set_backend(tokenizer: Any, backend: Any) -> None:
    if (pool := pool_of(tokenizer)) and pool.backend is not None:
        if not _backends.is_backend(backend):
            raise TypeError(
                f"the backend of a thread-safe tokenizer must be a Tokenizer; got {backend!r:.80}"
            )
        pool.adopt(backend)
    else:
        vars(tokenizer)["_tokenizer"] = backend


def _cached(cls: type, name: str) -> Any:
    def read(tokenizer: Any) -> Any:
        return getattr(super(derived(cls, True), tokenizer), name)

    def remembered(tokenizer: Any, compute: Any) -> Any:
        return vars(tokenizer)[POOL].remembered(tokenizer, name, compute)

    def method(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        return (
            read(tokenizer)(*args, **options) if args or options else remembered(tokenizer, read(tokenizer))
        )

    member = inspect.getattr_static(cls, name)
    if isinstance(member, FunctionType):
        return functools.wraps(member)(method)
    if isinstance(member, property):
        return property(lambda tok: remembered(tok, lambda: read(tok)), member.fset, member.fdel)
    return member


def _identity(cls: Any) -> dict[str, Any]:
    """Return the members that let a derived class and its instances pass for `cls` and its instances."""

    def become(tokenizer: Any, new: Any) -> None:
        if (pool := pool_of(tokenizer)) and pool.backend is not None:
            pool.expose()  # the new class may use it in any way
        _set_class(tokenizer, new if Cured in new.__mro__ else derived(new, False))

    def __dir__(tokenizer: Any) -> list[str]:
        has_backend = backend_of(tokenizer) is not None
        return list({*cls.__dir__(tokenizer), *(["_tokenizer"] if has_backend else [])} - {POOL})

    members = {
        name: staticmethod(getattr(cls, name))
        for name in dir(cls)
        if isinstance(inspect.getattr_static(cls, name, None), classmethod) and not name.startswith("__")
    }
    return members | {
        "__class__": property(lambda _: cls, become),
        "__new__": lambda _, /, *args, **options: cls(*args, **options),
        "__dir__": __dir__,
        "__reduce_ex__": _reduce,
    }


def _reduce(tokenizer: Any, protocol: int) -> Any:
    """Reduce a thread-safe tokenizer for `pickle`, `copy` and `deepcopy`."""
    cls = tokenizer.__class__
    if (
        pool := pool_of(tokenizer)
    ) is None:  # the user's class, whose own `__getstate__` or `__reduce__` decides
        reduced = cls.__reduce_ex__(tokenizer, max(protocol, 2))
        return (blank, (cls,), *reduced[2:]) if reduced[0] is vars(copyreg)["__newobj__"] else reduced

    return restore, (raw_copy(tokenizer, pool), *astuple(pool.options), is_caching(tokenizer))


def raw_copy(tokenizer: Any, pool: Pool) -> Any:
    """Make a plain tokenizer that answers as this one now does, and shows no trace of its calls."""

    def make() -> Any:
        raw, backend = object.__new__(tokenizer.__class__), pool.backend
        vars(raw).update(copy_of_attributes(tokenizer, raw, is_fast=backend is not None))
        vars(raw).update({name: each.copy() for name, each in pool.memos.items()})
        if backend is not None:
            try:
                vars(raw)["_tokenizer"] = pool.clone()[0]
            except NoCopy:  # then it is pickled just as a raw backend would be
                vars(raw)["_tokenizer"] = pool.expose()
        return raw

    return pool.guard.run(Need.LOOKUP, tokenizer, make, (), {})


def restore(raw: Any, strategy: str, size: int | None, cache_bytes: int, caches: bool) -> Any:
    """Stored pickles name this function, so it keeps its module, name and arguments."""
    return pooled(raw, Options(strategy, size, cache_bytes), caches)


def blank(cls: type) -> Any:
    """Stored pickles name this function, so it keeps its module, name and arguments."""
    return object.__new__(derived(cls, False))
