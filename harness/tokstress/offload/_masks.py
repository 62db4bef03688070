"""Applies packed bitmasks to scores. An allowed score keeps its value, and a banned one becomes -inf.

That holds for NaN and +inf too, which adding a mask of -inf would turn into NaN. For 32 and 64 bits the mask
is NaN where allowed and -inf where banned, and `fmin` returns whichever operand is not NaN, else the lower.
NumPy has no quick arithmetic on 16 bits, so there the score's bits are cleared and those of -inf are set.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokstress.offload._cache import Cache

# For each value of a mask's byte, whether each of its eight tokens is allowed.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(bool)
_KEEP = np.where(_BITS, -1, 0).astype(np.int16)
# Each table spreads a packed mask into one operand.
_TABLES: dict[Any, list[NDArray[Any]]] = {
    torch.float32: [np.where(_BITS, np.nan, -np.inf).astype(np.float32)],
    torch.float64: [np.where(_BITS, np.nan, -np.inf)],
    torch.float16: [_KEEP, np.where(_BITS, 0, 0xFC00).astype(np.int16)],
    torch.bfloat16: [_KEEP, np.where(_BITS, 0, 0xFF80).astype(np.int16)],
}
_ENTRY_OVERHEAD = 1024

cache: Cache[list[NDArray[Any]]] = Cache(most_entries=256, most_bytes=32 * 2**20)


def masked(scores: Any, allowed: list[bytes]) -> Any:
    """A new tensor. `allowed` has a bitmask for each row, lowest id first; ids past its end are banned."""
    width, dtype = scores.shape[-1], scores.dtype
    if not scores.is_cpu or scores.requires_grad or dtype not in _TABLES:
        rows = np.array([_spread(each, width, [~_BITS])[0] for each in allowed], dtype=bool)
        return without(scores, rows.reshape(scores.shape))
    is_short = scores.element_size() == 2
    source = (scores.view(torch.int16) if is_short else scores).numpy()
    result = np.empty(source.shape, source.dtype)
    for bits, row, out in zip(allowed, np.atleast_2d(source), np.atleast_2d(result), strict=True):
        key = bits, width, dtype
        operands = cache.get(key)
        if operands is None:
            operands = _spread(bits, width, _TABLES[dtype])
            cache.put(key, operands, sum(each.nbytes for each in operands) + len(bits) + _ENTRY_OVERHEAD)
        if is_short:
            np.bitwise_or(np.bitwise_and(row, operands[0], out=out), operands[1], out=out)
        else:
            np.fmin(row, operands[0], out=out)
    return torch.from_numpy(result).view(dtype)


def without(scores: Any, banned: NDArray[np.bool_]) -> Any:
    """For scores on any device: one mask of their own shape goes there, whatever is banned."""
    return scores.masked_fill(torch.from_numpy(banned).to(scores.device), -np.inf)


def _spread(bits: bytes, width: int, tables: list[NDArray[Any]]) -> list[NDArray[Any]]:
    count = (width + 7) // 8
    fitted = np.frombuffer(bits[:count].ljust(count, b"\0"), np.uint8)
    if not fitted[: width // 8].any() and not _BITS[fitted[width // 8 :], : width % 8].any():
        raise ValueError(
            f"every allowed token lies past the {width:,} scores: is this the model's tokenizer?"
        )
    return [table.take(fitted, axis=0).reshape(-1)[:width] for table in tables]
