"""A template is the process that first builds a subject.

If the subject can be forked, jobs run in its forks.
"""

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
from tokstress._processes import forkserver
from tokstress._subjects import devices, kinds
from tokstress._subjects.building import load_target, strategy_of
from tokstress._transports.remote import PARALLELISM

_SLOW_IMPORTS = ("torch", "xgrammar", "llguidance", "outlines_core")
"""The modules that are worth importing once for all jobs. None of them starts a thread on import."""
_HARMLESS_THREADS = ("jemalloc_bg_thd", "hf-xet", "fastokens")
"""The names of the threads that a fork does not need: pyarrow's allocator, hub downloads and fastokens."""


@dataclass(frozen=True)
class Built:
    """The facts that a template reports once it has built the subject."""

    seconds: float
    idle: float
    """The part of `seconds` in which the build used no CPU."""
    resident: int
    """The template's resident bytes after the build."""
    growth: int
    """The resident bytes that the build added."""
    unforkable: str
    """The kind of resource, such as "threads", that makes the subject unsafe to fork, or "" if it is safe."""
    device: str
    """The device that the subject was asked to use, or `cuda` if the build has initialised CUDA."""
    imported: tuple[str, ...]
    """The slow modules that the build imported, which the bare server then imports too."""
    warnings: tuple[str, ...]
    environment: dict[str, Any]

    @property
    def rebuild_seconds(self) -> float:
        """The seconds that each job spends on rebuilding the subject, which is 0 if it can be forked."""
        return self.seconds if self.unforkable else 0.0


def become_template(build: Build, emit: Emit[Built], recipe: Recipe, is_built: bool) -> None:
    """Build the subject, emit a `Built` that describes it, and then act as a fork server.

    With `is_built`, this process is a fork of another template, and `build` returns that template's subject.
    """
    modules, memory, started = set(sys.modules), psutil.Process().memory_info().rss, time.monotonic()
    cpu = time.process_time()
    # A factory that tokenizes must not start the backend's thread pool, which no fork would have.
    users_setting = os.environ.get(PARALLELISM)
    os.environ[PARALLELISM] = turned_off = "FALSE"
    held, mode = _count_unforkable_resources(), os.environ.get(devices.LAZY_MODE)
    target = build() if is_built else load_target(recipe, again=bool(recipe.copied_by))
    if recipe.source == "pretrained":  # a download's threads and sockets are not the tokenizer's
        held = _count_unforkable_resources()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        subject = target if is_built else strategy_of(recipe.strategy, recipe.roots)(target)
        subject = forkserver.copied(subject, recipe)
    for kind in kinds.built_in().values():
        kind.prepare_to_fork(subject, recipe)
    if os.environ.get(PARALLELISM) == turned_off:  # Otherwise the subject has set it, and its choice stands.
        if users_setting is None:
            del os.environ[PARALLELISM]
        else:
            os.environ[PARALLELISM] = users_setting
    now = _count_unforkable_resources()
    card = devices.open_device("hpu").identity if recipe.device == "hpu" else {}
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
                if may_preload and n not in modules and (n.startswith("transformers.") or n in _SLOW_IMPORTS)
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


def _count_unforkable_resources() -> dict[str, int]:
    """Count this process's threads, child processes and open files, which a fork would lose or share."""
    with suppress(Exception):  # Close the hub's idle connections. It opens new ones when it needs them.
        sys.modules["huggingface_hub"].close_session()
    process = psutil.Process()
    names = (each.read_text() for each in Path("/proc/self/task").glob("*/comm"))
    harmless = 0
    with suppress(OSError):
        harmless = sum(name.startswith(_HARMLESS_THREADS) for name in names)
    return {
        "threads": max(process.num_threads() - harmless, threading.active_count()),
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
