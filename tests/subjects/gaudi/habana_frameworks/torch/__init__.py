"""A stand-in for Gaudi's PyTorch bridge, with one exclusive card. Its tensors stay on the CPU.

As in the bridge, the mode is fixed at import, the first tensor takes the card, and that is tried only once.
`STAND_IN_CARD` names the file that is the card, and the log of who took it.
"""

import fcntl
import os
import sys

import torch

from habana_frameworks.torch import hpu
from habana_frameworks.torch.utils.internal import is_lazy

MODE = "lazy" if is_lazy() else "eager"
if MODE == "lazy" and os.environ.get("STAND_IN_STOCK_TORCH"):
    raise RuntimeError("Lazy mode is not supported with this build of PyTorch")

_held = []
_to = torch.Tensor.to


def _acquire():
    card = os.open(os.environ["STAND_IN_CARD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.write(card, b"refused\n")
        raise RuntimeError("Device acquire failed") from None
    os.write(card, f"{MODE}{' traced' * bool(sys.gettrace())}\n".encode())
    _held.append(b"x" * (64 << 20))  # so that a killed process takes a while to let go


def _to_card(tensor, *args, **options):
    if args[:1] == ("hpu",):
        if not _held:
            _acquire()
        args = ("cpu", *args[1:])
    return _to(tensor, *args, **options)


torch.Tensor.to, torch.hpu = _to_card, hpu
