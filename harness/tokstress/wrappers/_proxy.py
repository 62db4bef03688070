"""The object that callers hold. It passes for the tokenizer, and sends everything to the pool.

No method can be forgotten, because none is listed as needing a guard. The list below only says which
methods are known to change nothing and may run side by side; any other is treated as a possible change.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from operator import attrgetter, methodcaller
from types import MethodType
from typing import Any, ClassVar

from tokstress.wrappers._anatomy import Anatomy
from tokstress.wrappers._face import ABSENT
from tokstress.wrappers._pool import Pool

_CHANGES_NOTHING = frozenset(
    """__call__ __len__ __bool__ __repr__ __str__ __contains__ __getitem__ encode encode_plus encode_batch
    encode_batch_fast batch_encode_plus tokenize pad decode decode_batch batch_decode apply_chat_template
    convert_tokens_to_ids convert_ids_to_tokens convert_tokens_to_string token_to_id id_to_token get_vocab
    get_vocab_size get_added_vocab get_added_tokens_decoder get_special_tokens_mask get_chat_template
    get_prompt_ids num_special_tokens_to_add prepare_for_model build_inputs_with_special_tokens
    encode_message_with_chat_template clean_up_tokenization post_process to_str""".split()  # noqa: SIM905
)
_COSTLY = frozenset(
    """__len__ vocab vocab_size get_vocab get_vocab_size get_added_vocab added_tokens_encoder all_special_ids
    all_special_tokens""".split()  # noqa: SIM905
)
_OPERATORS = (
    "__call__",
    "__len__",
    "__bool__",
    "__repr__",
    "__str__",
    "__contains__",
    "__getitem__",
    "__iter__",
)


class _Proxy:
    __slots__ = ("__weakref__", "_tokstress_pool")
    _tokstress_pool: Pool
    _tokstress_caches: ClassVar[bool]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tokstress_pool.blueprint.source)

    def __getattr__(self, name: str) -> Any:
        pool = self._tokstress_pool
        if name in (known := pool.face.known):
            if known[name] is ABSENT:
                raise AttributeError(f"{type(self).__name__} has no attribute {name}")
            return known[name]
        value = pool.read(name)
        # A method that the class does not show: set on the instance, or handed out by its `__getattr__`.
        return (
            MethodType(_guarded(name, value), self) if callable(value) and inspect.isroutine(value) else value
        )

    def __setattr__(self, name: str, value: Any) -> None:
        self._tokstress_pool.attempt(lambda own: setattr(own, name, value))

    def __delattr__(self, name: str) -> None:
        self._tokstress_pool.attempt(lambda own: delattr(own, name))

    def __dir__(self) -> list[str]:
        return dir(self._tokstress_pool.current().source)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        pool = self._tokstress_pool
        source = pool.current().source
        anatomy = Anatomy(source)
        # A backend's own pickle leaves this flag out.
        flagged = [
            each for each in anatomy.backends if each.encode_special_tokens and not anatomy.managed(each)
        ]
        return restored, (source, pool.strategy, pool.size, self._tokstress_caches, flagged)

    def __copy__(self) -> Any:
        pool = self._tokstress_pool
        if pool.blueprint.in_place:  # a second pool would be a second lock on the one tokenizer
            return proxy_for(pool, caches=self._tokstress_caches)
        return proxy_for(Pool(pool.current().source, pool.strategy, pool.size), caches=self._tokstress_caches)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        blueprint = self._tokstress_pool.blueprint
        if blueprint.in_place:  # as well or as badly as the tokenizer itself can be copied
            return restored(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))
        return self.__copy__()


def restored(tokenizer: Any, strategy: str, size: int | None, caches: bool, flagged: list[Any]) -> Any:
    """Stored pickles name this function, so it keeps its module, name and arguments."""
    for backend in flagged:
        backend.encode_special_tokens = True
    return proxy_for(Pool(tokenizer, strategy, size), caches=caches)


def proxy_for(pool: Pool, *, caches: bool) -> Any:
    cls: Any = type(pool.blueprint.source)
    proxy: Any = object.__new__(_proxy_class(cls, caches))
    object.__setattr__(proxy, "_tokstress_pool", pool)
    return proxy


def pool_of(value: Any) -> Pool | None:
    return value._tokstress_pool if issubclass(type(value), _Proxy) else None


def is_caching(value: Any) -> bool:
    return getattr(type(value), "_tokstress_caches", False)


@functools.lru_cache(maxsize=64)
def _proxy_class(cls: type, caches: bool) -> type:
    members: dict[str, Any] = {"__slots__": (), "__doc__": cls.__doc__, "_tokstress_caches": caches}
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        if name.startswith("__") and name not in _OPERATORS:
            continue
        if isinstance(member, classmethod | staticmethod):
            members[name] = staticmethod(getattr(cls, name))
        elif inspect.isroutine(member) and callable(member):
            members[name] = _guarded(name, member)
        if caches and name in _COSTLY:
            members[name] = _cached(name, members.get(name))
    return type(cls.__name__, (_Proxy,), members)


def _cached(name: str, method: Callable[..., Any] | None) -> Any:
    if method is None:
        return property(lambda self: self._tokstress_pool.remembered(name, attrgetter(name)))

    @functools.wraps(method)
    def cached(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        if args or options:
            return method(self, *args, **options)
        return self._tokstress_pool.remembered(name, methodcaller(name))

    return cached


def _guarded(name: str, original: Any) -> Callable[..., Any]:
    def side_by_side(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        pool = self._tokstress_pool
        slots, pool.was_called = pool.slots, True
        slot = slots.take()
        try:
            lent = pool.face.lent
            if slot.blueprint is not pool.blueprint or (lent and lent.was_edited()):
                pool.fill(slot)
            return getattr(slot.tokenizer, name)(*args, **options)
        except BaseException:
            pool.mend(slot)
            raise
        finally:
            slots.give(slot)

    def one_at_a_time(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        pool = self._tokstress_pool
        result, own = pool.attempt(lambda own: getattr(own, name)(*args, **options), is_change=name[0] != "_")
        return self if result is own else result

    async def awaited(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        with self._tokstress_pool.leased() as own:
            return await getattr(own, name)(*args, **options)

    guard = side_by_side if name in _CHANGES_NOTHING else one_at_a_time
    return functools.wraps(getattr(original, "__func__", original))(
        awaited if inspect.iscoroutinefunction(original) else guard
    )
