"""These functions hold token ids as `bytes`, which are immutable, hashable and very fast to compare."""

import struct
from typing import Any

import numpy as np
import torch

ID = 4
"""The number of bytes in one packed id."""


def packed(ids: Any) -> bytes:
    """Pack one row of ids, given as a sequence of ints, an array or a tensor, into bytes."""
    if isinstance(ids, torch.Tensor):
        ids = ids.cpu().numpy()
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and (ids.dtype.kind in "iu" or not ids.size):
        return ids.astype("<i4").tobytes()
    try:
        return struct.pack(f"<{len(ids)}i", *ids)
    except (struct.error, TypeError):
        raise TypeError(f"expected one row of token ids, got {ids!r:.80}") from None


def unpacked(ids: bytes) -> list[int]:
    return list(struct.unpack(f"<{len(ids) // ID}i", ids))


def check_scores(scores: Any) -> None:
    if not isinstance(scores, torch.Tensor) or not scores.is_floating_point() or scores.dim() not in (1, 2):
        got = f"{scores.dtype} {list(scores.shape)}" if isinstance(scores, torch.Tensor) else type(scores)
        raise TypeError(f"scores must be a floating-point tensor of one or two dimensions; got {got}")


def rows_of(input_ids: Any, scores: Any) -> list[Any]:
    """Return a row of ids on the CPU for each row of `scores`, which is either one row or a batch."""
    check_scores(scores)
    if isinstance(input_ids, torch.Tensor):
        # Copy the whole tensor: on a lazy device, each slice would run another graph.
        input_ids = input_ids.cpu().numpy()
    if scores.dim() == 1:
        return [input_ids]
    if len(input_ids) != len(scores):
        raise ValueError(f"input_ids has {len(input_ids)} rows and scores has {len(scores)}")
    return list(input_ids)


def shared_length(one: bytes, other: bytes) -> int:
    """Return the number of ids in the common prefix of two packed rows."""
    count = min(len(one), len(other)) // ID
    if one.startswith(other) or other.startswith(one):
        return count
    return int((np.frombuffer(one, "<i4", count) != np.frombuffer(other, "<i4", count)).argmax())
