"""`make_thread_safe` and `lease`."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tokstress.wrappers._pool import Pool
from tokstress.wrappers._proxy import pool_of, proxy_for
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
    if not hasattr(tokenizer, "encode") and is_tokenizer(getattr(tokenizer, "tokenizer", None)):
        processor = copy.copy(tokenizer)
        held = {name: value for name, value in vars(processor).items() if is_tokenizer(value)}
        distinct = {id(value): value for value in held.values()}
        safe = {key: make_thread_safe(value, strategy, size=size) for key, value in distinct.items()}
        vars(processor).update({name: safe[id(value)] for name, value in held.items()})
        return processor
    if not is_tokenizer(tokenizer) and (isinstance(tokenizer, type) or not callable(tokenizer)):
        raise TypeError(f"expected a tokenizer or a processor that holds one, got {tokenizer!r:.80}")
    inner = pool_of(tokenizer)
    pool = Pool(tokenizer if inner is None else inner.current().source, strategy, size)
    if pool.obstacle and strategy != "lock":
        message = f"this {type(tokenizer).__name__} cannot be copied ({pool.obstacle}), so one lock guards it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return cast(T, proxy_for(pool))


def is_tokenizer(value: Any) -> bool:
    return hasattr(value, "encode") and not isinstance(value, str | type)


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
