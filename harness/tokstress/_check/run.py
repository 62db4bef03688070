"""A whole check: from a target to a report."""

import math
import os
import platform
import subprocess
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tokstress._check import storage, waivers
from tokstress._check.registry import Scenario
from tokstress._check.session import Session
from tokstress._data.errors import HarnessError, OutOfBudget
from tokstress._data.report import Report, Result, Shard, overall
from tokstress._data.settings import Settings
from tokstress._data.subject import Recipe
from tokstress._runner.lab import Lab
from tokstress._runner.server import Server

_WIND_DOWN = 0.9
"""Optional work stops at this part of its share, leaving time to finish a round and judge it."""


def unfold(
    server: Server,
    recipe: Recipe,
    scenarios: Sequence[Scenario],
    settings: Settings,
    tick: Callable[[], None] = lambda: None,
    *,
    draft: "Draft | None" = None,
) -> Generator[Report, None, None]:
    """The report so far: once the subject is built, and after each scenario. Each is stored if need be."""
    started = time.monotonic()
    end = math.inf if settings.budget is None else started + settings.budget
    if settings.json:
        storage.require_writable(settings.json)
    draft = draft or Draft(recipe, settings, [each.id for each in scenarios])
    if settings.json:  # a stale green report must not outlive a run that fails to start
        draft.report()
    try:
        lab = Lab(
            server, recipe, timeout=settings.timeout, max_memory=settings.max_memory, end=end, tick=tick
        )
        with closing(lab):
            draft.describe(lab)
            session = Session(lab, settings)
            draft.measurements = session.measurements
            yield draft.report()
            for done, scenario in enumerate(scenarios):
                until = share_end(end, len(scenarios) - done) if settings.soak else math.inf
                draft.results.append(session.run(scenario, until))
                draft.unexercised = session.unexercised()
                yield draft.report()
    except (OutOfBudget, HarnessError) as error:
        draft.results += [stopped(each, error) for each in scenarios[len(draft.results) :]]
        yield draft.report()


def share_end(end: float, scenarios_left: int) -> float:
    """When the next scenario's optional work must stop."""
    now = time.monotonic()
    return now + _WIND_DOWN * (end - now) / scenarios_left


def stopped(scenario: Scenario, error: OutOfBudget | HarnessError) -> Result:
    if isinstance(error, HarnessError):
        return Result(scenario=scenario.id, verdict="error", reason=str(error))
    return Result(scenario=scenario.id, verdict="inconclusive", reason=str(error), code="out-of-budget")


def _commit() -> str | None:
    """Of the project in the current folder. A CI job's container may lack git, but is told the commit."""
    with suppress(OSError, subprocess.SubprocessError):
        line = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
        return done.stdout.decode().strip()
    return os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")


class Draft:
    """A report in the making. One that `is_part` of a larger one cannot tell which waivers are unused."""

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
        if lab.built.unforkable:
            self._notes.append(
                f"the subject holds {lab.built.unforkable}, so each fresh one is built anew and not forked; "
                "that is slower"
            )

    def report(self) -> Report:
        complete = len(self.results) == len(self._scenarios)
        found = any(result.evidence for result in self.results)
        report = Report(
            verdict=overall((result.verdict for result in self.results), complete=complete),
            complete=complete,
            seed=self._settings.seed,
            seconds=round(time.monotonic() - self._started, 3),
            # A pickled factory can be large, and only a replay needs it.
            subject=self._recipe if found else replace(self._recipe, pickled=""),
            environment=dict(self._environment),
            notes=tuple(self._notes),
            results=tuple(self.results),
            measurements=tuple(self.measurements),
            shard=self._shard,
            waivers=tuple(self._settings.waivers),
            unexercised=self.unexercised,
        )
        if not self._is_part:
            report = waivers.with_unused(report)
        if not self._store:
            return report
        if found and not self._path:
            self._path = storage.default_path(self._recipe, self._settings.seed, self._scenarios)
        return storage.save(report, self._path) if self._path else report
