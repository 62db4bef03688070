"""The job that builds a subject for the first time, and then serves forks of it where that is sound."""

import os
import sys
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from tokstress._core.jobs import Build, Emit
from tokstress._core.subject import Recipe
from tokstress._kinds.engines.served import Served
from tokstress._kinds.logits import decoding, processors
from tokstress._processes import forkserver
from tokstress._subjects import devices
from tokstress._subjects.building import load_target, strategy_of
from tokstress._tracing import state
from tokstress._transports.remote import PARALLELISM

_HEAVY = ("torch", "xgrammar", "llguidance", "outlines_core")
"""Worth importing once for all jobs, and known to start no thread as they are imported."""
_NOT_THE_SUBJECTS = ("jemalloc_bg_thd", "hf-xet", "fastokens")
"""The threads of pyarrow's allocator, of the hub's downloads and of fastokens, which no fork misses."""


@dataclass(frozen=True)
class Built:
    seconds: float
    idle: float
    """Those of the seconds in which it used no CPU."""
    resident: int
    growth: int
    unforkable: str
    """What the subject holds that a fork would lose or share; empty if nothing."""
    device: str
    """The one that it was asked to use, or `cuda` if building it has started that."""
    imported: tuple[str, ...]
    warnings: tuple[str, ...]
    environment: dict[str, Any]

    @property
    def rebuild_seconds(self) -> float:
        """What a fresh subject costs beyond a fork."""
        return self.seconds if self.unforkable else 0.0


def become_template(build: Build, emit: Emit[Built], recipe: Recipe, is_built: bool) -> None:
    modules, memory, started = set(sys.modules), psutil.Process().memory_info().rss, time.monotonic()
    cpu = time.process_time()
    # A factory that tokenizes must not start the backend's thread pool, which no fork would have.
    chosen = os.environ.get(PARALLELISM)
    os.environ[PARALLELISM] = quiet = "FALSE"
    held, mode = _holdings(), os.environ.get(devices.LAZY_MODE)
    target = build() if is_built else load_target(recipe, again=bool(recipe.copied_by))
    if recipe.source == "pretrained":  # a download's threads and sockets are not the tokenizer's
        held = _holdings()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        subject = forkserver.copied(
            target if is_built else strategy_of(recipe.strategy, recipe.roots)(target), recipe
        )
    if state.factory and processors.looks_like_a_processor(subject):
        with suppress(Exception):  # the first request will meet the error again
            devices.load_torch()
            decoding.warm_up()
            if recipe.sharing == "per-request":
                processors.stock()
    if type(subject) is Served:
        devices.load_torch()
        decoding.warm_up()
    if os.environ.get(PARALLELISM) == quiet:
        del os.environ[PARALLELISM]
        os.environ.update({} if chosen is None else {PARALLELISM: chosen})
    now, card = _holdings(), devices.open_device("hpu").identity if recipe.device == "hpu" else {}
    is_on_cuda = devices.has_started_cuda()
    held_now = next((name for name in now if now[name] > held[name]), "")
    # torch may import Gaudi's bridge, which must not happen before the user's module has chosen its mode.
    may_preload = mode == os.environ.get(devices.LAZY_MODE)
    emit(
        Built(
            seconds=time.monotonic() - started,
            idle=max(0.0, time.monotonic() - started - (time.process_time() - cpu)),
            resident=(resident := psutil.Process().memory_info().rss),
            growth=max(0, resident - memory),
            unforkable="the card" if card or is_on_cuda else held_now,
            device="cuda" if is_on_cuda else recipe.device,
            imported=tuple(
                n
                for n in sys.modules
                if may_preload and n not in modules and (n.startswith("transformers.") or n in _HEAVY)
            ),
            warnings=tuple(str(each.message) for each in caught if each.category is RuntimeWarning),
            environment={
                **_versions(),
                "gil": getattr(sys, "_is_gil_enabled", lambda: True)(),  # an import may have turned it on
                "device": recipe.device,
                **card,
                PARALLELISM: os.environ.get(PARALLELISM),
            },
        )
    )
    forkserver.serve(forkserver.channel, lambda: subject)


def _holdings() -> dict[str, int]:
    with suppress(Exception):  # the hub's idle connections; it opens new ones when it needs them
        sys.modules["huggingface_hub"].close_session()
    process = psutil.Process()
    names = (each.read_text() for each in Path("/proc/self/task").glob("*/comm"))
    spare = 0
    with suppress(OSError):
        spare = sum(name.startswith(_NOT_THE_SUBJECTS) for name in names)
    return {
        "threads": max(process.num_threads() - spare, threading.active_count()),
        "child processes": len(process.children()),
        "open files or sockets": process.num_fds(),
    }


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for name in ("tokstress", "transformers", "tokenizers", "torch"):
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = None
    return versions
