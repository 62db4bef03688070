"""This module applies bitmasks to scores: an allowed score keeps its value, and a banned one becomes -inf.

That holds for NaN and +inf too, which adding a mask of -inf would turn into NaN. The work is bound by memory
bandwidth, so each bitmask is turned into the form that reads the least memory, and that form is cached.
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
"""A function that applies one mask: it reads a row of scores, and writes a row of the result."""

# NumPy has no bfloat16 and is slow on float16, so both are handled as 16-bit integers.
_MINUS_INFINITY: dict[Any, Any] = {
    torch.float32: np.float32(-np.inf),
    torch.float64: np.float64(-np.inf),
    torch.float16: np.uint16(0xFC00),
    torch.bfloat16: np.uint16(0xFF80),
}
# For each value of a bitmask's byte, whether each of its eight tokens is allowed.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(bool)
_SPARSE_RATIO = 64
"""A mask is applied by a list of ids if it allows, or bans, at most about one token in this many."""
_ENTRY_OVERHEAD = 1024

cache: Cache[Kernel] = Cache(most_entries=256, most_bytes=32 * 2**20)


def masked(scores: Any, allowed: list[bytes]) -> Any:
    """Return a new tensor of the scores, with -inf for every token that its row's bitmask does not allow.

    `allowed` has a bitmask for each row, lowest id first. Ids past the end of a bitmask are banned.
    """
    width, dtype = scores.shape[-1], scores.dtype
    if not scores.is_cpu or scores.requires_grad or dtype not in _MINUS_INFINITY:
        banned = [_flags(~_fit_to_width(bits, width), width) for bits in allowed]
        return without(scores, np.array(banned, dtype=bool).reshape(scores.shape))
    source = (scores.view(torch.uint16) if dtype.itemsize == 2 else scores).numpy()
    result = np.empty(source.shape, source.dtype)
    for bits, row, out in zip(allowed, np.atleast_2d(source), np.atleast_2d(result), strict=True):
        key = bits, width, dtype
        kernel = cache.get(key)
        if kernel is None:
            kernel = made = _kernel(_fit_to_width(bits, width), width, _MINUS_INFINITY[dtype])
            cache.put(key, made, sum(each.nbytes for each in made.args) + len(bits) + _ENTRY_OVERHEAD)
        kernel(row, out)
    return torch.from_numpy(result).view(dtype)


def emptied(scores: Any, allowed: list[bytes]) -> list[int]:
    """Return the rows of a masked batch in which every score is -inf.

    Only the CPU and CUDA are checked. On a lazy device, reading the answer would run another graph.
    """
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
    """Return the scores with -inf where `banned` is true, on any device.

    The mask always has the shape of the scores, so a lazy device need not compile again when the bans change.
    """
    return scores.masked_fill(torch.from_numpy(banned).to(scores.device), -np.inf)


def _fit_to_width(bits: bytes, width: int) -> Array:
    """Cut or pad a bitmask to `width` tokens. Raise if it then allows no token."""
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
    """Return the fastest function that applies this bitmask. `banned` is the value for a banned score."""

    def spread(if_allowed: Any, if_banned: Any) -> Array:
        table = np.where(_BITS, if_allowed, if_banned).astype(banned.dtype)
        return np.ravel(table.take(bits, axis=0))[:width]

    for kernel, exceptions in ((_keep_listed, bits), (_ban_listed, ~bits)):
        if np.count_nonzero(exceptions) <= width // _SPARSE_RATIO:
            return partial(kernel, np.flatnonzero(_flags(exceptions, width)), banned)
    if banned.itemsize == 2:
        return partial(_replace_bits, spread(0xFFFF, 0), spread(0, banned))
    return partial(_apply_with_fmin, spread(np.nan, banned))


def _keep_listed(ids: Array, banned: Any, row: Array, out: Array) -> None:
    out.fill(banned)
    out[ids] = row[ids]


def _ban_listed(ids: Array, banned: Any, row: Array, out: Array) -> None:
    out[:] = row
    out[ids] = banned


def _apply_with_fmin(mask: Array, row: Array, out: Array) -> None:
    """Apply a mask that is NaN where a token is allowed, and -inf elsewhere. `fmin` ignores a lone NaN."""
    np.fmin(row, mask, out=out)


def _replace_bits(keep: Array, add: Array, row: Array, out: Array) -> None:
    np.bitwise_or(np.bitwise_and(row, keep, out=out), add, out=out)
