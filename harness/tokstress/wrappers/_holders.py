"""Cures the tokenizers that an object holds."""

from typing import Any

from tokstress.wrappers import _backends, _classes, _direct, _kinds
from tokstress.wrappers._guard import backend_of, guard_of_backend
from tokstress.wrappers._pool import Options


def cure_within(holder: Any, options: Options, caches: bool) -> bool:
    """Cure the holder's tokenizers in place, so that no reference changes. Return whether it has any."""
    found = list(_kinds.tokenizer_parts([holder]))
    tokenizers = list(filter(_kinds.is_of_transformers_family, found))
    backends = [id(backend_of(each)) for each in tokenizers]
    # A tokenizer may swap its backend for a private one only if nothing else here uses that one.
    is_private = not any(_backends.is_backend(each) or _backends.is_component(each) for each in found)
    for each in tokenizers:
        detach = (
            (caches or options.strategy == "fast")
            and is_private
            and backends.count(id(backend_of(each))) == 1
        )
        _classes.cure_in_place(each, options, caches=caches, detach=detach)
    for each in filter(_backends.is_backend, found):
        _direct.guard_direct_use(each, guard_of_backend(each), holder)
    return bool(found)
