"""The public cures for one object: `make_thread_safe`, `with_cache`, `shortcuts` and `lease`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

from tokstress.wrappers import _classes, _kinds
from tokstress.wrappers._fast.shortcuts import Shortcut, all_off
from tokstress.wrappers._guard import Need
from tokstress.wrappers._holders import cure_within
from tokstress.wrappers._hooks import Cured
from tokstress.wrappers._leases import leased
from tokstress.wrappers._locked import link_of, locked, proxy_for, shared_copy
from tokstress.wrappers._pool import Options, pool_of
from tokstress.wrappers._slots import STRATEGIES

T = TypeVar("T")


def make_thread_safe(
    tokenizer: T, strategy: str = "queue", *, size: int | None = None, cache_bytes: int | None = None
) -> T:
    """Return a tokenizer that any number of threads may share.

    Given a library's tokenizer, this returns a new one, and the argument stays as it was. A class of yours
    with `encode` is never copied: the result calls it under a lock. Any other object comes back itself, with
    the tokenizers in it cured; name `lock` to guard its own state too. A `CompiledTokenizer` of
    tokenizers 1.0 is safe already, and comes back as it is.

    `strategy` is `queue`, `fast`, `thread-local` or `lock`; `size` bounds the replicas of the first two.
    With `cache_bytes`, `fast` remembers that much of the texts that it has seen, for all callers.
    """
    if strategy not in STRATEGIES:
        hint = "; call protect() instead" if strategy == "protect" else ""
        raise ValueError(f"unknown strategy {strategy!r}; choose from {', '.join(STRATEGIES)}{hint}")
    if size is not None and not strategy.endswith(("queue", "fast")):
        raise ValueError(f"size is for the queue strategy; {strategy!r} has none")
    if size is not None and (type(size) is not int or size < 1):
        raise ValueError(f"size must be a whole number of at least 1; got {size!r}")
    if cache_bytes is not None and strategy != "fast":
        raise ValueError(f"cache_bytes is for the fast strategy; {strategy!r} has no cache")
    if cache_bytes is not None and (type(cache_bytes) is not int or cache_bytes < 0):
        raise ValueError(f"cache_bytes must be a whole number of at least 0; got {cache_bytes!r}")
    return cast(T, cured(tokenizer, Options(strategy, size, cache_bytes or 0), caches=False))


def with_cache(tokenizer: T) -> T:
    """Return a thread-safe tokenizer that caches its vocabulary, special tokens and length until a change.

    Given the result of `make_thread_safe`, it shares that pool, and a change through either reaches both.
    """
    if pool_of(tokenizer):
        return cast(T, _classes.caching_twin(tokenizer))
    if (link := link_of(tokenizer)) and link.pool:
        return cast(T, proxy_for(replace(link, caches=True)))
    return cast(T, tokenizer if link else cured(tokenizer, Options(), caches=True))


def shortcuts(tokenizer: object) -> dict[str, Shortcut]:
    """Whether the `engine` and the `cache` of a `fast` tokenizer are on just now, and if not, why."""
    if _kinds.is_compiled(tokenizer):
        return dict.fromkeys(("engine", "cache"), Shortcut(False, "tokenizers 1.0 is used as it is"))
    pool, link = pool_of(tokenizer), link_of(tokenizer)
    if link and link.options.strategy == "fast":
        is_subclass = _kinds.is_of_transformers_family(link.target)
        reason = (
            "its class overrides or adds methods"
            if is_subclass
            else "it is not itself a tokenizer of transformers"
        )
        return all_off(reason)
    if pool is None or pool.shortcuts is None:
        raise TypeError('only a tokenizer from make_thread_safe(tok, strategy="fast") has shortcuts')
    described: dict[str, Shortcut] = pool.guard.run(Need.LOOKUP, tokenizer, pool.describe_shortcuts, (), {})
    return described


@contextmanager
def lease(tokenizer: T) -> Iterator[T]:
    """Give this caller a tokenizer of its own, on which it can change settings or use the backend.

    What is set on it ends with the block, and it must not be used after that.
    """
    if _kinds.is_compiled(tokenizer):  # nothing can be set on it
        yield tokenizer
        return
    if not is_cured(tokenizer):
        raise TypeError(
            f"only a tokenizer from make_thread_safe can be leased, not a {type(tokenizer).__name__}; "
            "of an object that holds one, lease that tokenizer"
        )
    with leased(tokenizer) as own:
        yield own


def is_cured(value: Any) -> bool:
    return issubclass(type(value), Cured) or link_of(value) is not None


def cured(value: Any, options: Options, *, caches: bool) -> Any:
    _require_shareable(value)
    if _kinds.is_compiled(value):
        return value
    if link := link_of(value):
        if not link.is_library_tokenizer:
            return value
        return link.run("get", shared_copy, link.target, options, caches or link.caches)
    if _kinds.is_of_transformers_family(value):
        if not _kinds.has_users_methods(value.__class__):
            return _classes.pooled(value, options, caches or _classes.is_caching(value))
    elif hasattr(value, "encode") and _kinds.is_library_class(type(value)) and not _is_a_model(value):
        return shared_copy(value, options, caches)
    holds_some = cure_within(value, options, caches)
    is_users_tokenizer = hasattr(value, "encode") and not _kinds.is_library_class(type(value))
    if is_users_tokenizer or options.strategy == "lock" or (callable(value) and not holds_some):
        return locked(value, options)
    if not holds_some:
        raise TypeError(f"expected a tokenizer or an object that holds one, got {value!r:.80}")
    return value


def _require_shareable(value: Any) -> None:
    if isinstance(value, str | bytes | type) or value is None:
        raise TypeError(f"expected a tokenizer or an object that holds one, got {value!r:.80}")
    if _kinds.is_uncompiled(value):
        raise TypeError(
            "a Tokenizer of tokenizers 1.0 cannot encode; share the result of its compile(), which is "
            "thread-safe, and pass truncation= and padding= with each call"
        )
    if all(callable(getattr(type(value), name, None)) for name in ("put", "end")):  # `generate` streams to it
        raise TypeError(
            f"a {type(value).__name__} serves one request, so no guard makes it safe to share; "
            "make one for each request, around make_thread_safe(tokenizer)"
        )


def _is_a_model(value: Any) -> bool:
    """Whether an object with `encode` is a model, such as a `SentenceTransformer`, and not a tokenizer."""
    is_module = any(_kinds.package_of(each) == "torch" for each in type(value).__mro__)
    return is_module or any(map(_kinds.is_of_transformers_family, _kinds.tokenizer_parts([value])))
