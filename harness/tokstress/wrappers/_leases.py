"""A lease gives one caller a tokenizer on which nothing that it sets outlives the block."""

import asyncio
import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from tokstress.wrappers import _backends, _classes
from tokstress.wrappers._direct import TRAINED
from tokstress.wrappers._guard import POOL, Need, guard_of
from tokstress.wrappers._locked import Link, link_of, proxy_for
from tokstress.wrappers._pool import NoCopy, Options, Pool, pool_of


@contextmanager
def leased(safe: Any) -> Iterator[Any]:
    """A library's tokenizer is copied, which is cheap. Any other is held for the block."""
    pool = pool_of(safe)
    link = link_of(safe) or Link(safe, guard_of(safe), pool.options if pool else Options(), pool=pool)
    with ExitStack() as stack:
        # Other threads would wait for as long as a coroutine is suspended, and it may be waiting for them.
        holds_lock = link.options.strategy == "lock" and not _is_on_an_event_loop()
        try:
            own = _copy(safe, link, stack, holds_lock=holds_lock)
        except NoCopy:
            holds_lock, own = True, None
        if holds_lock:
            stack.enter_context(link.guard.block())
        if own is None:
            own = proxy_for(replace(link, lease=stack, pool=None if pool else link.pool))
        yield own


def _is_on_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _copy(safe: Any, link: Link, stack: ExitStack, *, holds_lock: bool) -> Any:
    if (pool := link.pool) is None:
        if not link.is_library_tokenizer:
            raise NoCopy
        return link.run("get", copy.deepcopy, link.target)
    if pool_of(safe):
        own = _classes.pooled_copy(safe, Options())
        own_pool = vars(own)[POOL]
    else:
        own, own_pool = None, Pool(Options(), *pool.guard.run(Need.LOOKUP, None, pool.clone, (), {}))
    own_pool.has_replicas, own_pool.spare_models = False, pool.spare_models
    if pool.guard.is_serial and not holds_lock:  # the two share something that bears one call at a time
        own_pool.guard = pool.guard
    stack.callback(_keep_model, pool, own_pool)
    return own_pool.expose() if own is None else own


def _keep_model(pool: Pool, own: Pool) -> None:
    """A lease that read its backend got a copy of the model. The next may have it, if it is unchanged."""
    if own.own_model is None or TRAINED in vars(own.backend):
        return
    if _backends.model_options(own.own_model) == pool.model_options:
        pool.spare_models.append(own.own_model)
