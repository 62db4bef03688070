"""Opens the device that holds the logits, and hides the differences between CPU, CUDA and Gaudi."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

from tokstress._core.errors import UsageError

LAZY_MODE = "PT_HPU_LAZY_MODE"
_BRIDGE = "habana_frameworks.torch"
STAND_IN = "lazy"
"""The device name of PyTorch's lazy CPU backend, which stands in for a lazy accelerator.

It shows how many graphs such an accelerator would compile and run, but nothing about its speed.
"""


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Device:
    """An open device, with the functions that differ from one device to another."""

    name: str
    identity: dict[str, Any] = field(default_factory=dict)
    synchronise: Callable[[], Any] = _nothing
    """Waits for the device to finish its work. Call this before reading a clock."""
    mark_step: Callable[[], Any] = _nothing
    counters: Callable[[], dict[str, int]] = dict
    """Returns the device's running totals, such as of compilations, if it keeps any."""


def load_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise UsageError(
            "logits need torch, which is not installed; install tokstress's torch extra"
        ) from None


@cache
def open_device(name: str) -> Device:
    """Start the named device, or raise if it is unavailable. The process must not fork afterwards."""
    if name == "hpu":
        return _hpu()
    torch = load_torch()
    return {"cpu": lambda _: Device("cpu"), "cuda": _cuda, STAND_IN: _stand_in}[name](torch)


def has_started_cuda() -> bool:
    """Return whether this process has initialised CUDA, without importing torch or starting CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized())


def identify(_: object, name: str) -> dict[str, Any]:
    return open_device(name).identity


def _cuda(torch: Any) -> Device:
    if not torch.backends.cuda.is_built():
        raise UsageError(f"--device cuda: torch {torch.__version__} was built without CUDA")
    if not torch.cuda.is_available():
        raise UsageError(
            "--device cuda: no CUDA device is available; check the driver and CUDA_VISIBLE_DEVICES"
        )
    identity = {"device_name": torch.cuda.get_device_name(), "device_runtime": f"CUDA {torch.version.cuda}"}
    return Device("cuda", identity, torch.cuda.synchronize)


class _BridgeWatch:
    """An import hook that records the lazy-mode setting at the moment when Gaudi's bridge is imported.

    The bridge fixes its mode then, and it is often torch that imports it. The hook itself finds no modules.
    """

    mode: str | None = None

    def find_spec(self, name: str, *_: object) -> None:
        if name == _BRIDGE:
            _BridgeWatch.mode = os.environ.get(LAZY_MODE)


def record_hpu_mode() -> None:
    sys.meta_path.insert(0, _BridgeWatch())


def bridge_hint(error: object) -> str:
    """Return advice to append to an error that is about Gaudi's lazy mode, and otherwise ""."""
    if os.environ.get(LAZY_MODE) == "0" or "lazy" not in str(error).lower():
        return ""
    return f". Lazy mode needs Intel's own build of PyTorch; on any other, set {LAZY_MODE}=0"


def load_bridge() -> Any:
    """Import Gaudi's PyTorch bridge. The card stays free until the first tensor is put on it."""
    if find_spec("habana_frameworks") is None:
        raise UsageError("--device hpu: habana_frameworks is not installed")
    with _starting_the_bridge():
        load_torch()
        return importlib.import_module(f"{_BRIDGE}.core")


@contextmanager
def _starting_the_bridge() -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # with no driver, it can raise almost anything
        hint = bridge_hint(f"{error} {error.__cause__}")
        raise UsageError(f"--device hpu: habana_frameworks did not start: {error!r}{hint}") from None


def _mode() -> str:
    """Return the bridge's mode. If the user set none, ask the bridge, whose default varies by release."""
    if _BridgeWatch.mode is not None:
        return "eager" if _BridgeWatch.mode == "0" else "lazy"
    is_lazy = getattr(sys.modules.get(f"{_BRIDGE}.utils.internal"), "is_lazy", None)
    if is_lazy is None:
        return "the default"
    # some releases read the variable again, and it may have been set since
    later = os.environ.pop(LAZY_MODE, None)
    try:
        return "lazy" if is_lazy() else "eager"
    finally:
        if later is not None:
            os.environ[LAZY_MODE] = later


def _hpu() -> Device:
    core, torch = load_bridge(), load_torch()
    with _starting_the_bridge():
        if not torch.hpu.is_available():
            raise UsageError("--device hpu: no Gaudi card is available")
        torch.zeros(1).to("hpu", torch.float32)
        name = torch.hpu.get_device_name()
    setting = f"{LAZY_MODE} unset" if _BridgeWatch.mode is None else f"{LAZY_MODE}={_BridgeWatch.mode}"
    identity = {"device_name": name, "device_runtime": f"{_mode()} mode, {setting}"}
    return Device("hpu", identity, torch.hpu.synchronize, core.mark_step, _hpu_counters)


def _hpu_counters() -> dict[str, int]:
    metrics = importlib.import_module("habana_frameworks.torch.hpu.metrics")
    return {"compilations": int(dict(metrics.metric_global("graph_compilation").stats())["TotalNumber"])}


def _stand_in(torch: Any) -> Device:
    try:
        metrics = importlib.import_module("torch._lazy.metrics")
        try:
            torch.zeros(1, device=STAND_IN)
        except RuntimeError:  # the backend can be initialised only once, so we try it first
            importlib.import_module("torch._lazy.ts_backend").init()
    except (ImportError, AttributeError, RuntimeError) as error:  # it is private API
        raise UsageError(f"torch {torch.__version__} has no lazy backend: {error}") from None

    def counters() -> dict[str, int]:
        new, reused = (metrics.counter_value(name) or 0 for name in ("UncachedCompile", "CachedCompile"))
        return {"graph runs": new + reused, "compilations": new}

    return Device(STAND_IN, {}, torch._lazy.wait_device_ops, torch._lazy.mark_step, counters)
