"""`make_thread_safe`, `with_cache` and `lease`."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tokstress.wrappers._anatomy import Anatomy
from tokstress.wrappers._pool import Pool
from tokstress.wrappers._proxy import is_caching, pool_of, proxy_for
from tokstress.wrappers._slots import STRATEGIES

T = TypeVar("T")


def make_thread_safe(tokenizer: T, strategy: str = "queue", *, size: int | None = None) -> T:
    """A new tokenizer that any number of threads may share. The argument stays as it was.

    `strategy` is `queue`, `thread-local` or `lock`; `size` bounds the replicas of a `queue`.
    Given a processor, this returns a copy of it that holds safe tokenizers.
    """
    if strategy not in STRATEGIES:
        raise ValueError(f"unknown strategy {strategy!r}; choose from {', '.join(STRATEGIES)}")
    if size is not None and not strategy.endswith("queue"):
        raise ValueError(f"size is for the queue strategy; {strategy!r} has none")
    if size is not None and (type(size) is not int or size < 1):
        raise ValueError(f"size must be a whole number of at least 1; got {size!r}")
    if _is_processor(tokenizer):
        return _rewrapped(tokenizer, lambda held: make_thread_safe(held, strategy, size=size))
    if not _is_tokenizer(tokenizer) and (isinstance(tokenizer, type) or not callable(tokenizer)):
        raise TypeError(f"expected a tokenizer or a processor that holds one, got {tokenizer!r:.80}")
    pool = pool_of(tokenizer)
    # One that cannot be copied keeps its pool: a second would be a second lock on the same tokenizer.
    if pool is None or not pool.blueprint.in_place:
        pool = Pool(tokenizer if pool is None else pool.current().source, strategy, size)
    if pool.obstacle and strategy != "lock":
        message = f"this {type(tokenizer).__name__} cannot be copied ({pool.obstacle}), so one lock guards it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return cast(T, proxy_for(pool, caches=is_caching(tokenizer)))


def with_cache(tokenizer: T) -> T:
    """A thread-safe tokenizer that remembers its vocabulary, special tokens and length until it is changed.

    Given the result of `make_thread_safe`, it shares that pool, and a change through either reaches both.
    """
    if _is_processor(tokenizer):
        return _rewrapped(tokenizer, lambda held: with_cache(held))
    pool = pool_of(tokenizer) or pool_of(make_thread_safe(tokenizer))
    assert pool is not None
    return cast(T, proxy_for(pool, caches=True))


def _is_tokenizer(value: Any) -> bool:
    return hasattr(value, "encode") and not isinstance(value, str | type)


def _is_processor(value: Any) -> bool:
    return not hasattr(value, "encode") and _is_tokenizer(getattr(value, "__dict__", {}).get("tokenizer"))


def _rewrapped(processor: T, wrap: Callable[[Any], object]) -> T:
    new = copy.copy(processor)
    held = {name: value for name, value in vars(new).items() if _is_tokenizer(value)}
    wrapped = {key: wrap(value) for key, value in {id(value): value for value in held.values()}.items()}
    # Through `deepcopy`, so that nested objects and bound methods let go of the original too.
    memo = wrapped | {id(processor): new}
    for name, value in vars(new).items():
        if any(id(each) in wrapped for each in (value, *Anatomy(value).items)):
            vars(new)[name] = copy.deepcopy(value, memo)
    return new


@contextmanager
def lease(tokenizer: T) -> Iterator[T]:
    """A tokenizer for this caller alone, to set and then call, or to decode on its backend.

    What is set on it ends with the block, and it must not be used after that.
    """
    pool = pool_of(tokenizer)
    if pool is None:
        raise TypeError(
            f"only the result of make_thread_safe can be leased, not a {type(tokenizer).__name__}"
        )
    with pool.leased() as own:
        yield own
