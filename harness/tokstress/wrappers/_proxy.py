"""The object that callers hold. It passes for the tokenizer, or for a part of it, and sends all to the pool.

No method can be forgotten, because none is listed as needing a guard.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from operator import attrgetter, methodcaller
from types import GeneratorType, MethodType
from typing import Any, ClassVar

from tokstress.wrappers._code import LOOKUPS, is_computed, is_known, is_lazy
from tokstress.wrappers._fast.shortcuts import METHODS
from tokstress.wrappers._pool import Call, Pool
from tokstress.wrappers._state import _edits
from tokstress.wrappers._state._anatomy import ATOMS, Anatomy, Kind, kind_of

_COSTLY = frozenset(
    """__len__ vocab vocab_size get_vocab get_vocab_size get_added_vocab added_tokens_encoder all_special_ids
    all_special_tokens""".split()  # noqa: SIM905
)
_OUR_OWN = frozenset(
    """__class__ __class_getitem__ __copy__ __deepcopy__ __del__ __delattr__ __delete__ __dir__ __get__
    __getattr__ __getattribute__ __getnewargs__ __getnewargs_ex__ __getstate__ __init__ __init_subclass__
    __new__ __reduce__ __reduce_ex__ __set__ __set_name__ __setattr__ __sizeof__
    __subclasshook__""".split()  # noqa: SIM905
)
"""The special methods that are about the proxy, and not passed on."""


class _Proxy:
    __slots__ = ("__weakref__", "_tokstress_part", "_tokstress_pool")
    _tokstress_pool: Pool
    _tokstress_part: Any
    """What it stands for: the master, a node of it, or something that holds one, such as a generator."""
    _tokstress_caches: ClassVar[bool]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tokstress_part)

    def __getattr__(self, name: str) -> Any:
        pool, part = self._tokstress_pool, self._tokstress_part
        master, cls = pool.master, type(part)
        computed, attributes = is_computed(cls, name), getattr(part, "__dict__", {})
        if not computed and name in attributes:
            computed = False
            if (handed := master.handed.get(id(attributes.get(name)))) is not None:
                return handed
        if computed is not False and not is_known(cls, name):
            value = pool.call(Call(part, name, _read, (name,), is_lookup=True))
        else:
            # The blueprint needs no lock, so most reads do not wait for a change.
            blueprint = master.current_by_value()
            if blueprint and computed is False:
                blueprint = master.current()
            if blueprint and id(part) in blueprint.twins:
                value = getattr(blueprint.twins[id(part)], name)
                is_new = computed is not False and id(value) not in blueprint.held
                if type(value) in ATOMS or (is_new and _is_flat(value)):
                    return value
            with master.lock:
                value = master.lend(_read(part, name))
        return MethodType(_guarded(name, value.function, cls), self) if type(value) is _Routine else value

    def __setattr__(self, name: str, value: Any) -> None:
        part = self._tokstress_part
        self._tokstress_pool.call(
            Call(part, name, setattr, (name, value), is_known=is_known(type(part), name))
        )

    def __delattr__(self, name: str) -> None:
        part = self._tokstress_part
        self._tokstress_pool.call(Call(part, name, delattr, (name,), is_known=is_known(type(part), name)))

    def __del__(self) -> None:
        # A generator's `finally` may change the master as it goes. No lock is safe to take here.
        if type(self._tokstress_part) is GeneratorType:
            self._tokstress_part.close()
            self._tokstress_pool.master.stamp = None

    def __dir__(self) -> list[str]:
        return dir(source_of(self))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        pool, source = self._tokstress_pool, source_of(self)
        anatomy = Anatomy(source)
        managed = {id(vars(each).get("_tokenizer")) for each in anatomy.tokenizers}
        # A backend's own pickle leaves this flag out.
        flagged = [e for e in anatomy.backends if e.encode_special_tokens and id(e) not in managed]
        more = (pool.cache_bytes,) if pool.shortcuts else ()
        return restored, (source, pool.strategy, pool.size, self._tokstress_caches, flagged, *more)

    def __copy__(self) -> Any:
        pool = self._tokstress_pool
        return rewrapped(self, pool.strategy, pool.size, pool.cache_bytes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._tokstress_pool.master.current().in_place:  # as well or as badly as the tokenizer itself
            return restored(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))
        return self.__copy__()


class _Routine(int):
    """A method that the class does not show: set on the instance, or handed out by its `__getattr__`.

    As a number it is a leaf, so the pool does not look into it.
    """

    function: Any


def _read(own: Any, name: str) -> Any:
    value = getattr(own, name)
    if not callable(value) or not inspect.isroutine(value):
        return value
    (routine := _Routine()).function = value
    return routine


def _is_flat(value: Any) -> bool:
    items = value.values() if type(value) is dict else value
    return type(value) in (list, dict) and ATOMS.issuperset(map(type, items))


def restored(
    tokenizer: Any, strategy: str, size: int | None, caches: bool, flagged: list[Any], cache_bytes: int = 0
) -> Any:
    """Stored pickles name this function, so it keeps its module, name and arguments."""
    for backend in flagged:
        backend.encode_special_tokens = True
    return pooled(tokenizer, strategy, size, cache_bytes, caches=caches)


def pooled(tokenizer: Any, strategy: str, size: int | None, cache_bytes: int, *, caches: bool = False) -> Any:
    pool = Pool(tokenizer, strategy, size, proxy_for, cache_bytes)
    return proxy_for(pool, pool.master.root, caches=caches)


def rewrapped(proxy: Any, strategy: str, size: int | None, cache_bytes: int) -> Any:
    """In a pool of its own. One that has no copies keeps its pool: a second would be a second lock."""
    source, caches = source_of(proxy), proxy._tokstress_caches
    if source is proxy._tokstress_part:
        return proxy_for(proxy._tokstress_pool, source, caches=caches)
    return pooled(source, strategy, size, cache_bytes, caches=caches)


def proxy_for(pool: Pool, part: Any, *, caches: bool = False) -> Any:
    cls: Any = type(part)
    proxy: Any = object.__new__(_proxy_class(cls, caches))
    object.__setattr__(proxy, "_tokstress_pool", pool)
    object.__setattr__(proxy, "_tokstress_part", part)
    pool.master.register(proxy)
    return proxy


def pool_of(value: Any) -> Pool | None:
    return value._tokstress_pool if issubclass(type(value), _Proxy) else None


def source_of(proxy: Any) -> Any:
    """The latest version of what it stands for, which nobody calls or changes; if it has copies."""
    part = proxy._tokstress_part
    return proxy._tokstress_pool.master.current().twins.get(id(part), part)


def remembered(proxy: Any, name: str, compute: Callable[[Any], Any]) -> Any:
    part = proxy._tokstress_part
    call = Call(part, name, compute, is_lookup=True, is_known=is_known(type(part), name))
    return proxy._tokstress_pool.remembered(call)


@functools.lru_cache(maxsize=64)
def _proxy_class(cls: type, caches: bool) -> type:
    members: dict[str, Any] = {"__slots__": (), "__doc__": cls.__doc__, "_tokstress_caches": caches}
    for name in set(dir(cls)) - _OUR_OWN:
        member = inspect.getattr_static(cls, name, None)
        is_default = member is vars(object).get(name) and name not in ("__repr__", "__str__")
        if isinstance(member, classmethod | staticmethod):
            members[name] = staticmethod(getattr(cls, name))
        elif inspect.isroutine(member) and callable(member) and not is_default:
            members[name] = _guarded(name, member, cls)
        if caches and name in _COSTLY:
            members[name] = _cached(name, members.get(name))
    if inspect.getattr_static(cls, "__hash__") is vars(object)["__hash__"]:
        members["__hash__"] = object.__hash__
    return type(cls.__name__, (_Proxy,), members)


def _cached(name: str, method: Callable[..., Any] | None) -> Any:
    if method is None:
        return property(lambda self: remembered(self, name, attrgetter(name)))

    @functools.wraps(method)
    def cached(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        if args or options:
            return method(self, *args, **options)
        return remembered(self, name, methodcaller(name))

    return cached


def _guarded(name: str, original: Any, cls: type) -> Callable[..., Any]:
    function = getattr(original, "__func__", original)
    known = is_known(cls, name) and hasattr(cls, name)
    # A container's own methods hand out views and iterators, and call no tokenizer.
    lazy = (
        is_lazy(function) or kind_of(cls) is not Kind.PLAIN or cls.__module__ in ("builtins", "collections")
    )
    traits = {"is_lookup": name in LOOKUPS, "is_known": known, "is_lazy": lazy and not known}

    encodes = name in METHODS

    def run(own: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(own, name)(*args, **options)

    def watched(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        return self._tokstress_pool.call(Call(self._tokstress_part, name, run, args, options, **traits))

    async def awaited(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        return await self._tokstress_pool.awaited(
            Call(self._tokstress_part, name, run, args, options, **traits)
        )

    def unwatched(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        pool = self._tokstress_pool
        slots, master, pool.was_called = pool.slots, pool.master, True
        slot = slots.take()
        try:
            # `current_by_value`, in line: threads that share short calls wait for every step of this.
            is_fresh = master.stamp is _edits.stamp
            replica, (blueprint, _, lent, saved) = slot.replica, master.watched
            try:
                is_fresh = is_fresh and lent == saved
            except Exception:
                is_fresh = False
            if not is_fresh or replica is None or replica.blueprint is not blueprint:
                replica = None if master.turns else pool.fill(slot)
            if replica is not None:
                part = self._tokstress_part
                own = replica.root if part is master.root else replica.twins.get(id(part))
                if encodes and pool.shortcuts and own is replica.root:
                    return pool.shortcuts.call(replica, name, args, options)
                if own is not None:
                    return getattr(own, name)(*args, **options)
        except BaseException:
            pool.mend(slot)
            raise
        finally:
            slots.give(slot)
        return watched(self, *args, **options)

    guard = unwatched if known and name in LOOKUPS else watched
    return functools.wraps(function)(awaited if inspect.iscoroutinefunction(original) else guard)
