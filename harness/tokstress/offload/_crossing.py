"""This module copies scores from a device to the CPU, into buffers that are reused.

Two rules make the reuse safe. The copies to and from the device both block, so none is ever in flight on a
free buffer. And a buffer is free only once the last tensor that views it has gone, so a processor or a lazy
device may keep what it was given.
"""

import os
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import torch

_MOST_IDLE = 8
# Idle buffers, by whether they are pinned. A deque's `pop` and `append` need no lock.
_idle: dict[bool, deque[Any]] = {pinned: deque(maxlen=_MOST_IDLE) for pinned in (False, True)}


def run_pending(device: Any) -> None:
    """Run a lazy device's pending work as one graph. Each tensor that is read would otherwise run its own."""
    # We never import these modules. Whoever has a tensor on such a device has already done so, with their own
    # settings.
    name = {"hpu": "habana_frameworks.torch.core", "lazy": "torch._lazy"}.get(device.type)
    if name in sys.modules:
        sys.modules[name].mark_step()


def to_host(scores: Any) -> Any:
    """Return a contiguous copy of the scores on the CPU, in the same dtype, that nothing else refers to."""
    if scores.is_cpu:
        return scores.clone(memory_format=torch.contiguous_format)
    # These two devices cannot write into a tensor of ours, and what their `cpu()` returns may be their own
    # memory, so it is copied again.
    source = scores.cpu() if scores.device.type in ("lazy", "xla") else scores
    return _borrow_buffer(scores.shape, scores.dtype, pinned=scores.is_cuda).copy_(source.detach())


def _borrow_buffer(shape: Any, dtype: Any, *, pinned: bool) -> Any:
    """Return an uninitialised CPU tensor whose buffer goes back to the idle list once the tensor has gone."""
    size, idle, buffer = shape.numel() * dtype.itemsize, _idle[pinned], None
    if not size:
        return torch.empty(shape, dtype=dtype, device="cpu")
    with suppress(IndexError):
        buffer = idle.pop()
    if buffer is None or len(buffer) < size:
        buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
    # Every view of the tensor keeps this array alive. Being new, the tensor also suits the caller's
    # `inference_mode`, whichever mode the buffer was made in.
    memory = buffer.numpy()[:size]
    weakref.finalize(memory, idle.append, buffer).atexit = False
    return torch.from_numpy(memory).view(dtype).view(shape)


def _after_fork() -> None:
    """Set the parent's pinned buffers aside for good, since even freeing them would use its CUDA context."""
    _inherited.append(_idle[True])
    _idle[True] = deque(maxlen=_MOST_IDLE)


_inherited: list[deque[Any]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
