"""This package holds logits processors that run on the CPU. Servers can import it without the harness."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError(
        "tokstress.offload needs torch: install tokstress with its `torch` extra, or with `guided`, "
        "which adds the grammar engine",
        name="torch",
    ) from error

from tokstress.offload._bad_words import BadWords
from tokstress.offload._cpu_offload import CpuOffload
from tokstress.offload._engines import for_engine
from tokstress.offload._guided import Guided

__all__ = ["BadWords", "CpuOffload", "Guided", "for_engine"]
