"""Thread-safe tokenizers, for servers to import. Nothing here loads the harness."""

from tokstress.wrappers._safe import lease, make_thread_safe

__all__ = ["lease", "make_thread_safe"]
