"""Where logits live: finding a device, waiting for it, ending a step on it, and counting what it ran."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

from tokstress._data.errors import UsageError

STAND_IN = "lazy"
"""PyTorch's lazy backend on the CPU. It shows the counts of a lazy accelerator, and nothing of its speed."""


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Device:
    name: str
    identity: dict[str, Any] = field(default_factory=dict)
    synchronise: Callable[[], Any] = _nothing
    """Call before reading a clock."""
    mark_step: Callable[[], Any] = _nothing
    counters: Callable[[], dict[str, int]] = dict
    """Running totals, where the device keeps any."""


def load_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise UsageError(
            "logits need torch, which is not installed; install tokstress's torch extra"
        ) from None


@cache
def open_device(name: str) -> Device:
    """This starts the device, so the process must not fork afterwards. There is no falling back."""
    if name == "hpu":
        return _hpu()
    torch = load_torch()
    return {"cpu": lambda _: Device("cpu"), "cuda": _cuda, STAND_IN: _stand_in}[name](torch)


def identify(_: object, emit: Callable[[Any], None], name: str) -> None:
    emit(open_device(name).identity)


def _cuda(torch: Any) -> Device:
    if not torch.backends.cuda.is_built():
        raise UsageError(f"--device cuda: torch {torch.__version__} was built without CUDA")
    if not torch.cuda.is_available():
        raise UsageError(
            "--device cuda: no CUDA device is available; check the driver and CUDA_VISIBLE_DEVICES"
        )
    identity = {"device_name": torch.cuda.get_device_name(), "device_runtime": f"CUDA {torch.version.cuda}"}
    return Device("cuda", identity, torch.cuda.synchronize)


def _hpu() -> Device:
    if find_spec("habana_frameworks") is None:
        raise UsageError("--device hpu: habana_frameworks is not installed")
    # It is read by the import, and its default has changed between releases; lazy is the mode at risk.
    mode = os.environ.setdefault("PT_HPU_LAZY_MODE", "1")
    torch = load_torch()
    try:
        core = importlib.import_module("habana_frameworks.torch.core")
        name = torch.hpu.get_device_name() if torch.hpu.is_available() else None
    except (Exception, SystemExit) as error:  # with no driver, it can raise almost anything
        raise UsageError(f"--device hpu: habana_frameworks did not start: {error!r}") from None
    if name is None:
        raise UsageError("--device hpu: no Gaudi card is available")
    identity = {"device_name": name, "device_runtime": f"PT_HPU_LAZY_MODE={mode}"}
    return Device("hpu", identity, torch.hpu.synchronize, core.mark_step, _hpu_counters)


def _hpu_counters() -> dict[str, int]:
    metrics = importlib.import_module("habana_frameworks.torch.hpu.metrics")
    return {"compilations": int(dict(metrics.metric_global("graph_compilation").stats())["TotalNumber"])}


def _stand_in(torch: Any) -> Device:
    try:
        metrics = importlib.import_module("torch._lazy.metrics")
        try:
            torch.zeros(1, device=STAND_IN)
        except RuntimeError:  # it can be started only once
            importlib.import_module("torch._lazy.ts_backend").init()
    except (ImportError, AttributeError, RuntimeError) as error:  # it is private API
        raise UsageError(f"torch {torch.__version__} has no lazy backend: {error}") from None

    def counters() -> dict[str, int]:
        new, reused = (metrics.counter_value(name) or 0 for name in ("UncachedCompile", "CachedCompile"))
        return {"graph runs": new + reused, "compilations": new}

    return Device(STAND_IN, {}, torch._lazy.wait_device_ops, torch._lazy.mark_step, counters)
