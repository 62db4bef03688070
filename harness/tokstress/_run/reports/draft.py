"""Collects the results of a run into a report, while the run goes on."""

import os
import platform
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tokstress._core.report import Report, Result, Shard, overall
from tokstress._core.settings import Settings
from tokstress._core.subject import Recipe
from tokstress._processes.lab import Lab
from tokstress._run import waivers
from tokstress._run.reports import storage
from tokstress._run.session import Session, Tried


def _commit() -> str | None:
    """Return the current folder's git commit. Without git, use the commit that a CI job is told."""
    with suppress(OSError, subprocess.SubprocessError):
        line = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
        return done.stdout.decode().strip()
    return os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")


class Draft:
    """A report that is being filled in. With `is_part`, it cannot tell which waivers are unused."""

    def __init__(
        self,
        recipe: Recipe,
        settings: Settings,
        scenarios: Sequence[str],
        *,
        shard: Shard | None = None,
        store: bool = True,
        is_part: bool = False,
    ) -> None:
        self.unexercised: tuple[str, ...] = ()
        self._only_tried: tuple[str, ...] = ()
        self._left_alone: Callable[[], list[str]] = list
        self._shard = shard
        self._store = store
        self._is_part = is_part
        self.results: list[Result] = []
        self.measurements: list[dict[str, Any]] = []
        self._recipe = recipe
        self._settings = settings
        self._scenarios = scenarios
        self._started = time.monotonic()
        self._path = settings.json
        self._notes = list(settings.notes)
        self._environment: dict[str, Any] = {
            "python": platform.python_version(),
            "system": platform.system(),
            "machine": platform.machine(),
            "cpus": os.cpu_count(),
            "commit": _commit(),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
        }

    def describe(self, lab: Lab) -> None:
        self._environment |= lab.built.environment
        self._notes += lab.built.warnings
        self._left_alone = lab.notes
        if lab.built.unforkable:
            self._notes.append(
                f"the subject holds {lab.built.unforkable}, so each fresh one is built anew and not forked; "
                "that is slower"
            )

    def add(self, session: Session, tried: Tried) -> None:
        self.results.append(session.accept(tried))
        self.measurements += tried.measurements
        self._notes += [each for each in session.notes() if each not in self._notes]
        self.unexercised, self._only_tried = session.unexercised(), session.only_tried()

    def report(self) -> Report:
        complete = len(self.results) == len(self._scenarios)
        found = any(result.evidence for result in self.results)
        report = Report(
            verdict=overall((result.verdict for result in self.results), complete=complete),
            complete=complete,
            seed=self._settings.seed,
            seconds=round(time.monotonic() - self._started, 3),
            # A pickled factory can be large, and only a replay needs it.
            subject=self._recipe if found else _without_pickles(self._recipe),
            environment=dict(self._environment),
            notes=(*self._notes, *self._left_alone()),
            results=tuple(self.results),
            measurements=tuple(self.measurements),
            shard=self._shard,
            waivers=tuple(self._settings.waivers),
            unexercised=self.unexercised,
            only_tried=self._only_tried,
        )
        if not self._is_part:
            report = waivers.with_unused(report)
        if not self._store:
            return report
        if found and not self._path:
            self._path = storage.default_path(self._recipe, self._settings.seed, self._scenarios)
        return storage.save(report, self._path) if self._path else report


def _without_pickles(recipe: Recipe) -> Recipe:
    return replace(recipe, pickled="", against=recipe.against and _without_pickles(recipe.against))
