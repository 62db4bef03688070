"""`make_thread_safe`, `with_cache`, `shortcuts` and `lease`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tokstress.wrappers._code import may_keep_state
from tokstress.wrappers._fast.shortcuts import CACHE_BYTES, Shortcut
from tokstress.wrappers._holders import around, tokenizers_in
from tokstress.wrappers._leases import leased
from tokstress.wrappers._proxy import pool_of, pooled, proxy_for, rewrapped
from tokstress.wrappers._slots import STRATEGIES

T = TypeVar("T")


def make_thread_safe(
    tokenizer: T, strategy: str = "queue", *, size: int | None = None, cache_bytes: int | None = None
) -> T:
    """A new tokenizer that any number of threads may share. The argument stays as it was.

    `strategy` is `queue`, `fast`, `thread-local` or `lock`; `size` bounds the replicas of the first two.
    `cache_bytes` bounds what `fast` remembers of the texts that it has seen, and 0 turns that off.
    Given an object that holds tokenizers, this returns one that holds safe ones, and shares its weights.
    """
    if strategy not in STRATEGIES:
        raise ValueError(f"unknown strategy {strategy!r}; choose from {', '.join(STRATEGIES)}")
    if size is not None and not strategy.endswith(("queue", "fast")):
        raise ValueError(f"size is for the queue strategy; {strategy!r} has none")
    if size is not None and (type(size) is not int or size < 1):
        raise ValueError(f"size must be a whole number of at least 1; got {size!r}")
    if cache_bytes is not None and strategy != "fast":
        raise ValueError(f"cache_bytes is for the fast strategy; {strategy!r} has no cache")
    if cache_bytes is not None and (type(cache_bytes) is not int or cache_bytes < 0):
        raise ValueError(f"cache_bytes must be a whole number of at least 0; got {cache_bytes!r}")
    _require_shareable(tokenizer)
    settings = strategy, size, CACHE_BYTES if cache_bytes is None else cache_bytes
    if pool_of(tokenizer):
        safe = rewrapped(tokenizer, *settings)
    elif _is_holder(tokenizer):
        safe = may_keep_state(type(tokenizer)) and pooled(tokenizer, *settings)
        # One that has no copy holds locks or threads of its own, and a lock around it would miss those.
        if safe is False or safe._tokstress_part is tokenizer:
            return _holding(
                tokenizer, lambda held: make_thread_safe(held, strategy, size=size, cache_bytes=cache_bytes)
            )
    elif _is_tokenizer(tokenizer) or (callable(tokenizer) and not isinstance(tokenizer, type)):
        safe = pooled(tokenizer, *settings)
    else:
        raise TypeError(f"expected a tokenizer or an object that holds one, got {tokenizer!r:.80}")
    if (obstacle := safe._tokstress_pool.master.obstacle) and strategy != "lock":
        message = f"this {type(tokenizer).__name__} cannot be copied ({obstacle}), so one lock guards it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return cast(T, safe)


def with_cache(tokenizer: T) -> T:
    """A thread-safe tokenizer that remembers its vocabulary, special tokens and length until it is changed.

    Given the result of `make_thread_safe`, it shares that pool, and a change through either reaches both.
    """
    _require_shareable(tokenizer)
    is_holder = not pool_of(tokenizer) and _is_holder(tokenizer)
    is_kept = pool_of(tokenizer) or (is_holder and not may_keep_state(type(tokenizer)))
    safe: Any = tokenizer if is_kept else make_thread_safe(tokenizer)
    if not pool_of(safe):
        return _holding(cast(T, safe), lambda held: with_cache(held))
    return cast(T, proxy_for(safe._tokstress_pool, safe._tokstress_part, caches=True))


def shortcuts(tokenizer: object) -> dict[str, Shortcut]:
    """Whether the `engine` and the `cache` of a `fast` tokenizer are on just now, and if not, why."""
    pool = pool_of(tokenizer)
    if pool is None or pool.shortcuts is None:
        raise TypeError('only a tokenizer from make_thread_safe(tok, strategy="fast") has shortcuts')
    return pool.shortcuts.describe()


def _require_shareable(value: Any) -> None:
    if all(
        callable(getattr(type(value), name, None)) for name in ("put", "end")
    ):  # what `generate` streams to
        raise TypeError(
            f"a {type(value).__name__} serves one request, so no guard makes it safe to share; "
            "make one for each request, around make_thread_safe(tokenizer)"
        )


def _is_tokenizer(value: Any) -> bool:
    return hasattr(value, "encode") and not isinstance(value, str | type)


def _is_processor(value: Any) -> bool:
    return not hasattr(value, "encode") and _is_tokenizer(getattr(value, "__dict__", {}).get("tokenizer"))


def _is_holder(value: Any) -> bool:
    """It does not encode by itself, and has a tokenizer in it."""
    if hasattr(value, "encode") or isinstance(value, type):
        return False
    return _is_processor(value) or (not callable(value) and bool(tokenizers_in(value)[0]))


def _holding(holder: T, wrap: Callable[[Any], object]) -> T:
    own = vars(holder).values() if _is_processor(holder) else ()
    return cast(T, around(holder, wrap, {id(each) for each in own if _is_tokenizer(each)}))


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
    with leased(pool, cast(Any, tokenizer)._tokstress_part) as own:
        yield own
