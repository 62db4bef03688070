"""Which machine this is, as far as speed depends on it."""

import hashlib
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tokstress._run.order import usable_cores

_IDENTITY = (
    "system",
    "machine",
    "processor",
    "cpus",
    "usable_cpus",
    "memory_gib",
    "host",
    "device",
    "device_name",
)


def describe() -> dict[str, Any]:
    return {
        "processor": _processor(),
        "usable_cpus": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        # Reports get published, and it is enough to tell one host from another.
        "host": hashlib.sha256(platform.node().encode(errors="replace")).hexdigest()[:12],
    }


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^(?:model name|CPU part)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor()


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """The ways in which two reports' machines differ. What one does not state counts as different."""
    return [name for name in _IDENTITY if ours.get(name) != theirs.get(name)]
