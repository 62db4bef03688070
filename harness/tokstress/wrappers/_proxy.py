"""The object that callers hold. It passes for the tokenizer, and sends everything to the pool.

No method can be forgotten, because none is listed as needing a guard. The list below only says which
methods are known to change nothing and may run side by side; any other is treated as a possible change.
"""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from tokstress.wrappers._pool import Pool

_CHANGES_NOTHING = frozenset(
    """__call__ __len__ __bool__ __repr__ __str__ __contains__ __getitem__ encode encode_plus encode_batch
    encode_batch_fast batch_encode_plus tokenize pad decode decode_batch batch_decode apply_chat_template
    convert_tokens_to_ids convert_ids_to_tokens convert_tokens_to_string token_to_id id_to_token get_vocab
    get_vocab_size get_added_vocab get_added_tokens_decoder get_special_tokens_mask get_chat_template
    get_prompt_ids num_special_tokens_to_add prepare_for_model build_inputs_with_special_tokens
    clean_up_tokenization post_process to_str""".split()  # noqa: SIM905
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

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tokstress_pool.blueprint.source)

    def __getattr__(self, name: str) -> Any:
        value = self._tokstress_pool.read(name)
        # A method that the class does not show: set on the instance, or handed out by its `__getattr__`.
        return MethodType(_guarded(name, value), self) if inspect.isroutine(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._tokstress_pool.attempt(lambda own: setattr(own, name, value))

    def __delattr__(self, name: str) -> None:
        self._tokstress_pool.attempt(lambda own: delattr(own, name))

    def __dir__(self) -> list[str]:
        return dir(self._tokstress_pool.current().source)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        pool = self._tokstress_pool
        return restored, (pool.current().source, pool.strategy, pool.size)

    def __copy__(self) -> Any:
        return restored(*self.__reduce_ex__(None)[1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        blueprint = self._tokstress_pool.blueprint
        if blueprint.in_place:
            raise TypeError(f"this {self.__class__.__name__} cannot be copied: {blueprint.obstacle}")
        return self.__copy__()


def restored(tokenizer: Any, strategy: str, size: int | None) -> Any:
    """Stored pickles name this function, so it keeps its module, name and arguments."""
    return proxy_for(Pool(tokenizer, strategy, size))


def proxy_for(pool: Pool) -> Any:
    cls: Any = type(pool.blueprint.source)
    proxy: Any = object.__new__(_proxy_class(cls))
    object.__setattr__(proxy, "_tokstress_pool", pool)
    return proxy


def pool_of(value: Any) -> Pool | None:
    return value._tokstress_pool if issubclass(type(value), _Proxy) else None


@functools.lru_cache(maxsize=64)
def _proxy_class(cls: type) -> type:
    members: dict[str, Any] = {"__slots__": (), "__doc__": cls.__doc__}
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        if name.startswith("__") and name not in _OPERATORS:
            continue
        if isinstance(member, classmethod | staticmethod):
            members[name] = staticmethod(getattr(cls, name))
        elif inspect.isroutine(member) and callable(member):
            members[name] = _guarded(name, member)
    return type(cls.__name__, (_Proxy,), members)


def _guarded(name: str, original: Any) -> Callable[..., Any]:
    def side_by_side(self: _Proxy, /, *args: Any, **options: Any) -> Any:
        pool = self._tokstress_pool
        slots = pool.slots
        slot = slots.take()
        try:
            return getattr(pool.fill(slot), name)(*args, **options)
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
