"""This module loads the pickles of earlier releases, which name it and its function."""

from typing import Any

from tokstress.wrappers._kinds import is_library_class
from tokstress.wrappers._pool import Options
from tokstress.wrappers._safe import cured

_FORMER_DEFAULT_CACHE_BYTES = 64 << 20


def restored(
    tokenizer: Any, strategy: str, size: int | None, caches: bool, flagged: list[Any], cache_bytes: int = 0
) -> Any:
    for backend in flagged:
        backend.encode_special_tokens = True
    if cache_bytes == _FORMER_DEFAULT_CACHE_BYTES:  # nobody asked for it, and it lets one user time another
        cache_bytes = 0
    if not hasattr(tokenizer, "encode") and not is_library_class(type(tokenizer)):
        strategy, size = "lock", None  # it was pooled whole, so its own state was guarded
    return cured(tokenizer, Options(strategy, size, cache_bytes), caches=caches)
