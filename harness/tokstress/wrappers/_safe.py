"""`make_thread_safe`, `with_cache` and `lease`."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tokstress.wrappers._anatomy import Anatomy
from tokstress.wrappers._code import may_keep_state
from tokstress.wrappers._leases import leased
from tokstress.wrappers._proxy import pool_of, pooled, proxy_for, rewrapped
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
    _require_shareable(tokenizer)
    if pool_of(tokenizer):
        safe = rewrapped(tokenizer, strategy, size)
    elif _is_processor(tokenizer):
        safe = may_keep_state(type(tokenizer)) and pooled(tokenizer, strategy, size)
        # One that has no copy holds locks or threads of its own, and a lock around it would miss those.
        if safe is False or safe._tokstress_part is tokenizer:
            return _holding(tokenizer, lambda held: make_thread_safe(held, strategy, size=size))
    elif _is_tokenizer(tokenizer) or (callable(tokenizer) and not isinstance(tokenizer, type)):
        safe = pooled(tokenizer, strategy, size)
    else:
        raise TypeError(f"expected a tokenizer or a processor that holds one, got {tokenizer!r:.80}")
    if (obstacle := safe._tokstress_pool.master.obstacle) and strategy != "lock":
        message = f"this {type(tokenizer).__name__} cannot be copied ({obstacle}), so one lock guards it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return cast(T, safe)


def with_cache(tokenizer: T) -> T:
    """A thread-safe tokenizer that remembers its vocabulary, special tokens and length until it is changed.

    Given the result of `make_thread_safe`, it shares that pool, and a change through either reaches both.
    """
    _require_shareable(tokenizer)
    is_holder = not pool_of(tokenizer) and _is_processor(tokenizer)
    is_kept = pool_of(tokenizer) or (is_holder and not may_keep_state(type(tokenizer)))
    safe: Any = tokenizer if is_kept else make_thread_safe(tokenizer)
    if not pool_of(safe):
        return _holding(cast(T, safe), lambda held: with_cache(held))
    return cast(T, proxy_for(safe._tokstress_pool, safe._tokstress_part, caches=True))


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


def _holding(processor: T, wrap: Callable[[Any], object]) -> T:
    new = copy.copy(processor)
    held = {name: value for name, value in vars(new).items() if _is_tokenizer(value)}
    wrapped = {key: wrap(value) for key, value in {id(value): value for value in held.values()}.items()}
    # Through `deepcopy`, so that nested objects and bound methods let go of the original too.
    memo = wrapped | {id(processor): new}
    for name, value in vars(new).items():
        if (reach := Anatomy(value, stop={*wrapped, id(processor)})).stopped:
            memo |= reach.shared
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
    with leased(pool, cast(Any, tokenizer)._tokstress_part) as own:
        yield own
