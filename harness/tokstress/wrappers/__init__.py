"""Thread-safe tokenizers, for servers to import. Nothing here loads the harness."""

from tokstress.wrappers._asyncio import AsyncTokenizer
from tokstress.wrappers._protect import protect
from tokstress.wrappers._safe import lease, make_thread_safe, shortcuts, with_cache

__all__ = ["AsyncTokenizer", "lease", "make_thread_safe", "protect", "shortcuts", "with_cache"]
