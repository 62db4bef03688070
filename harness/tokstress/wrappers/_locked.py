"""A proxy that runs each method of one object under a guard, without copying the object.

A coroutine or a generator has the guard for one step at a time, and never while it is suspended.
"""

import copy
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._classes import COSTLY
from tokstress.wrappers._guard import Guard, Need, backend_of
from tokstress.wrappers._holders import cure_within
from tokstress.wrappers._kinds import is_of_transformers_family
from tokstress.wrappers._pool import Options, Pool, clone_of_raw, warn_of

_NOT_FORWARDED = frozenset(
    """__class__ __class_getitem__ __copy__ __deepcopy__ __del__ __delattr__ __delete__ __dir__ __get__
    __getattr__ __getattribute__ __getnewargs__ __getnewargs_ex__ __getstate__ __init__ __init_subclass__
    __new__ __reduce__ __reduce_ex__ __set__ __set_name__ __setattr__ __sizeof__
    __subclasshook__""".split()  # noqa: SIM905
)
_LOOKUPS = ("encode", "decode", "async_", "get", "token_to_id", "id_to_token", "__len__", "__call__")
"""In libraries other than transformers, a method whose name starts like this changes nothing."""
_EDITABLE_PARTS = ("model", *_backends.COMPONENTS, "train", "train_from_iterator", "__setstate__")
"""Through these, a caller could edit a bare backend unseen, or the model that it shares."""
_MISSING = object()


@dataclass(frozen=True)
class Link:
    """Holds a proxy's target, and how calls to it are guarded."""

    target: Any
    guard: Guard
    options: Options
    is_library_tokenizer: bool = False
    """The target is our own copy of a library's tokenizer, so its lookups may overlap."""
    pool: Pool | None = None
    """The pool that owns the target, if that is a bare backend."""
    caches: bool = False
    lease: ExitStack | None = None
    """For a lease that made no copy, the callbacks that undo its changes when it ends."""
    parent: Any = None
    """The proxy that handed this one out, which must live on so that its object gets no second lock."""

    def run(self, name: str, function: Any, *args: Any, **options: Any) -> Any:
        if self.pool:
            self.pool.stop_sharing_an_edited_model()
        is_lookup = self.is_library_tokenizer and name.lower().startswith(_LOOKUPS)
        return self.guard.run(Need.LOOKUP if is_lookup else Need.CHANGE, None, function, args, options)


class _ProxyType(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_tokstress"):
            raise AttributeError(name)
        return getattr(cls._tokstress_class, name)


class Proxy(metaclass=_ProxyType):
    __slots__ = ("__weakref__", "_tokstress_link")
    _tokstress_link: Link

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._tokstress_link.target.__class__

    def __getattr__(self, name: str) -> Any:
        link = self._tokstress_link
        target = link.target
        if link.pool and name in _EDITABLE_PARTS:
            link.pool.expose()
        _refuse_lasting_changes(link, name)
        if inspect.isroutine(getattr(type(target), name, None)):  # to get a method, there is no need to wait
            value = getattr(target, name)
        else:
            value = link.run("get", getattr, target, name)
        if inspect.isroutine(value) or isinstance(value, functools.partial):
            return _guarded_routine(self, name, value)
        return _guarded_result(self, value)

    def __setattr__(self, name: str, value: Any) -> None:
        _assign(self._tokstress_link, name, setattr, value)

    def __delattr__(self, name: str) -> None:
        _assign(self._tokstress_link, name, delattr)

    def __dir__(self) -> list[str]:
        return dir(self._tokstress_link.target)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        link = self._tokstress_link
        splits = bool(link.pool and link.target.encode_special_tokens)  # a backend's own pickle leaves it out
        return restore, (link.target, *astuple(link.options), link.is_library_tokenizer, link.caches, splits)

    def __copy__(self) -> Any:
        target, *rest = self.__reduce_ex__(None)[1]
        return restore(self._tokstress_link.run("get", copy.copy, target), *rest)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        target, *rest = self.__reduce_ex__(None)[1]
        return restore(self._tokstress_link.run("get", copy.deepcopy, target, memo), *rest)


def restore(
    target: Any,
    strategy: str,
    size: int | None,
    cache_bytes: int,
    is_library_tokenizer: bool,
    caches: bool,
    splits: bool,
) -> Any:
    """Rebuild a proxy. Stored pickles name this function, so keep its module, name and arguments."""
    options = Options(strategy, size, cache_bytes)
    if splits:
        target.encode_special_tokens = True
    if is_library_tokenizer:
        return shared_copy(target, options, caches)
    cure_within(target, options, caches)
    return locked(target, options)


def shared_copy(tokenizer: Any, options: Options, caches: bool) -> Any:
    """Make another library's tokenizer safe. Its calls change no settings, so they all share one copy."""
    try:
        if _backends.is_backend(tokenizer):
            pool = Pool(options, *clone_of_raw(tokenizer))
            return proxy_for(Link(pool.backend, pool.guard, options, True, pool, caches))
        own = copy.deepcopy(tokenizer)
    except Exception as reason:
        warn_of(tokenizer, options, f"cannot be copied ({reason}), so one lock guards the argument itself")
        return locked(tokenizer, options)
    if (backend := backend_of(own) if hasattr(own, "__dict__") else None) is not None:
        backend.encode_special_tokens = backend_of(tokenizer).encode_special_tokens
    return proxy_for(Link(own, Guard(is_serial=options.strategy == "lock"), options, True))


_proxies: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_registering = threading.RLock()


def locked(target: Any, options: Options) -> Any:
    """Return a proxy that lets one call in at a time. An object gets only one, so that it has one lock."""
    with _registering:
        if (proxy := _proxies.get(id(target))) is None:
            proxy = _proxies[id(target)] = proxy_for(
                Link(target, Guard(is_serial=True, is_outer=True), options)
            )
        return proxy


def proxy_for(link: Link) -> Any:
    cls: Any = type(link.target)
    proxy: Any = object.__new__(_proxy_class(cls))
    object.__setattr__(proxy, "_tokstress_link", link)
    return proxy


def link_of(value: Any) -> Link | None:
    return value._tokstress_link if issubclass(type(value), Proxy) else None


@functools.lru_cache(maxsize=128)
def _proxy_class(cls: type) -> type:
    """Make a proxy class with the special methods of `cls`. Python does not ask `__getattr__` for those."""

    def forwarded(name: str, member: Any) -> Any:
        def method(proxy: Proxy, /, *args: Any, **options: Any) -> Any:
            target = proxy._tokstress_link.target
            args = tuple(target if each is proxy else each for each in args)
            return _call(proxy, name, getattr(target, name), args, options)

        async def awaited(proxy: Proxy, /, *args: Any, **options: Any) -> Any:
            return await method(proxy, *args, **options)

        return functools.wraps(member)(awaited if inspect.iscoroutinefunction(member) else method)

    members: dict[str, Any] = {"__slots__": (), "__doc__": cls.__doc__, "_tokstress_class": cls}
    for name in {each for each in dir(cls) if each.startswith("__")} - _NOT_FORWARDED:
        member = inspect.getattr_static(cls, name, None)
        if name == "__hash__" and member is None:
            members[name] = None
        elif member is vars(object).get(name) and name not in ("__repr__", "__str__"):
            continue
        elif inspect.isroutine(member) and callable(member):
            members[name] = forwarded(name, member)
    return _ProxyType(cls.__name__, (Proxy,), members)


def _guarded_routine(proxy: Proxy, name: str, routine: Any) -> Any:
    """Guard the routine as it is now, so that `proxy.f = traced(proxy.f)` does not call itself."""
    is_method = type(routine) is MethodType and type(routine.__func__) is FunctionType

    def guarded(*args: Any, **options: Any) -> Any:
        return _call(proxy, name, routine, args[1:] if is_method else args, options)

    async def awaited(*args: Any, **options: Any) -> Any:
        return await guarded(*args, **options)

    wrapper: Any = awaited if inspect.iscoroutinefunction(routine) else guarded
    functools.update_wrapper(wrapper, routine.__func__ if is_method else routine)
    for extra in ("cache_info", "cache_clear"):
        if hasattr(routine, extra):
            setattr(wrapper, extra, getattr(routine, extra))
    return MethodType(wrapper, proxy) if is_method else wrapper


def _call(proxy: Proxy, name: str, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    link = proxy._tokstress_link
    if link.caches and link.pool and name in COSTLY and not args and not options:
        return link.pool.remembered(None, name, function)
    return _guarded_result(proxy, link.run(name, functools.partial(function, *args, **options)))


def _guarded_result(proxy: Proxy, value: Any) -> Any:
    """Put the same guard on a result that runs the object's code later, such as a generator."""
    link, cls = proxy._tokstress_link, type(value)
    if value is link.target:
        return proxy
    if link.is_library_tokenizer:
        return value
    if cls is CoroutineType or cls.__name__ in ("async_generator_asend", "async_generator_athrow"):
        return _awaited(_Steps(value, functools.partial(link.run, "send")))
    is_lazy = cls in (GeneratorType, AsyncGeneratorType) or cls.__module__ == "contextlib"
    if is_lazy or (link.lease and is_of_transformers_family(value)):
        return proxy_for(replace(link, target=value, parent=proxy))
    parent = link_of(link.parent)
    return link.parent if parent and value is parent.target else value


@dataclass(frozen=True)
class _Steps:
    awaitable: Any
    run: Callable[..., Any]

    def __await__(self) -> Generator[Any, Any, Any]:
        step, value = self.awaitable.send, None
        while True:
            try:
                request = self.run(step, value)
            except StopIteration as stop:
                return stop.value
            try:
                step, value = self.awaitable.send, (yield request)
            except GeneratorExit:
                self.run(self.awaitable.close)
                raise
            except BaseException as error:
                step, value = self.awaitable.throw, error


async def _awaited(steps: _Steps) -> Any:
    return await steps


def _assign(link: Link, name: str, how: Any, *value: Any) -> None:
    if link.pool and name in _EDITABLE_PARTS:
        link.pool.expose()
    before = getattr(link.target, name, _MISSING) if link.lease else None
    link.run("set", how, link.target, name, *value)
    if link.lease and before is _MISSING:
        link.lease.callback(delattr, link.target, name)
    elif link.lease:
        link.lease.callback(setattr, link.target, name, before)


def _refuse_lasting_changes(link: Link, name: str) -> None:
    """Refuse what a lease that made no copy cannot undo. It can undo assignments and backend settings."""
    target = link.target
    if not (link.lease and (is_of_transformers_family(target) or _backends.is_backend(target))):
        return
    if name.startswith(("add_", "set_", "train")) and inspect.isroutine(getattr(type(target), name, None)):
        raise TypeError(f"this lease made no copy, so what {name}() changes would outlive the block")
    if _backends.is_backend(target):
        backend = target
    elif name not in ("backend_tokenizer", "_tokenizer") or (backend := backend_of(target)) is None:
        return
    link.lease.callback(_require_unchanged, backend, _backends.description(backend))
    link.lease.callback(_backends.apply_settings, backend, _backends.settings_of(backend))


def _require_unchanged(backend: Any, description: Any) -> None:
    if _backends.description(backend) != description:
        raise RuntimeError("this lease made no copy, so its change to the backend now reaches every caller")
