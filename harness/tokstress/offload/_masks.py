"""Applies packed bitmasks to scores. An allowed score keeps its value, and a banned one becomes -inf.

That holds for NaN and +inf too, which adding a mask of -inf would turn into NaN. The work is bound by memory,
so each bitmask is turned into the form that reads least, and that form is what the cache keeps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokstress.offload._cache import Cache

Array = NDArray[Any]
Kernel = Callable[[Array, Array], None]
"""From a row of scores, writes a row of the result."""

# NumPy has no bfloat16 and is slow on float16, so both go as their bits.
_MINUS_INFINITY: dict[Any, Any] = {
    torch.float32: np.float32(-np.inf),
    torch.float64: np.float64(-np.inf),
    torch.float16: np.uint16(0xFC00),
    torch.bfloat16: np.uint16(0xFF80),
}
# For each value of a bitmask's byte, whether each of its eight tokens is allowed.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(bool)
_LISTED = 64
"""Up to about one token in so many, going to each is quicker than a pass over a whole mask."""
_ENTRY_OVERHEAD = 1024

cache: Cache[Kernel] = Cache(most_entries=256, most_bytes=32 * 2**20)


def masked(scores: Any, allowed: list[bytes]) -> Any:
    """A new tensor. `allowed` has a bitmask for each row, lowest id first; ids past its end are banned."""
    width, dtype = scores.shape[-1], scores.dtype
    if not scores.is_cpu or scores.requires_grad or dtype not in _MINUS_INFINITY:
        banned = [_flags(~_fitted(bits, width), width) for bits in allowed]
        return without(scores, np.array(banned, dtype=bool).reshape(scores.shape))
    source = (scores.view(torch.uint16) if dtype.itemsize == 2 else scores).numpy()
    result = np.empty(source.shape, source.dtype)
    for bits, row, out in zip(allowed, np.atleast_2d(source), np.atleast_2d(result), strict=True):
        key = bits, width, dtype
        kernel = cache.get(key)
        if kernel is None:
            kernel = made = _kernel(_fitted(bits, width), width, _MINUS_INFINITY[dtype])
            cache.put(key, made, sum(each.nbytes for each in made.args) + len(bits) + _ENTRY_OVERHEAD)
        kernel(row, out)
    return torch.from_numpy(result).view(dtype)


def emptied(scores: Any, allowed: list[bytes]) -> list[int]:
    """The rows of a masked batch in which every score is -inf. A lazy device would pay a graph to say."""
    if scores.is_cuda:
        return list((scores.amax(-1) == -np.inf).nonzero().flatten().tolist())
    if not scores.is_cpu:
        return []
    # One allowed token nearly always shows that a row is not empty, and saves a pass over it.
    firsts = map(_first_allowed, allowed)
    doubtful = [row for row, first in enumerate(firsts) if scores[row, first].item() == -np.inf]
    return [row for row in doubtful if scores[row].amax().item() == -np.inf]


def _first_allowed(bits: bytes) -> int:
    index = len(bits) - len(bits.lstrip(b"\0"))
    return 8 * index + int(_BITS[bits[index]].argmax())


def without(scores: Any, banned: NDArray[np.bool_]) -> Any:
    """For scores on any device: one mask of their own shape goes there, whatever is banned."""
    return scores.masked_fill(torch.from_numpy(banned).to(scores.device), -np.inf)


def _fitted(bits: bytes, width: int) -> Array:
    count = (width + 7) // 8
    fitted = np.frombuffer(bits[:count].ljust(count, b"\0"), np.uint8)
    if not fitted[: width // 8].any() and not _BITS[fitted[width // 8 :], : width % 8].any():
        raise ValueError(
            f"every allowed token lies past the {width:,} scores: is this the model's tokenizer? "
            "Another vocabulary, as with assistant_tokenizer, is not supported"
        )
    return fitted


def _flags(bits: Array, width: int) -> Array:
    return np.unpackbits(bits, count=width, bitorder="little").view(bool)


def _kernel(bits: Array, width: int, banned: Any) -> "partial[None]":
    def spread(if_allowed: Any, if_banned: Any) -> Array:
        table = np.where(_BITS, if_allowed, if_banned).astype(banned.dtype)
        return np.ravel(table.take(bits, axis=0))[:width]

    for kernel, exceptions in ((_keep_listed, bits), (_ban_listed, ~bits)):
        if np.count_nonzero(exceptions) <= width // _LISTED:
            return partial(kernel, np.flatnonzero(_flags(exceptions, width)), banned)
    if banned.itemsize == 2:
        return partial(_replace_bits, spread(0xFFFF, 0), spread(0, banned))
    return partial(_lower, spread(np.nan, banned))


def _keep_listed(ids: Array, banned: Any, row: Array, out: Array) -> None:
    out.fill(banned)
    out[ids] = row[ids]


def _ban_listed(ids: Array, banned: Any, row: Array, out: Array) -> None:
    out[:] = row
    out[ids] = banned


def _lower(mask: Array, row: Array, out: Array) -> None:
    """The mask is NaN where allowed, and of a NaN and a number `fmin` gives the number."""
    np.fmin(row, mask, out=out)


def _replace_bits(keep: Array, add: Array, row: Array, out: Array) -> None:
    np.bitwise_or(np.bitwise_and(row, keep, out=out), add, out=out)
