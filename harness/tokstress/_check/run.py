"""A whole check: from a target to a report."""

import math
import os
import platform
import subprocess
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tokstress._check import registry, storage
from tokstress._check.registry import Scenario
from tokstress._check.session import Session
from tokstress._check.targets import recipe_for
from tokstress._data.errors import HarnessError, OutOfBudget
from tokstress._data.report import Report, Result, Verdict, overall
from tokstress._data.settings import DEFAULT_TIMEOUT, Settings
from tokstress._data.subject import DEFAULT_TARGET, Recipe
from tokstress._runner.lab import Lab
from tokstress._runner.server import Server

_WIND_DOWN = 0.9
"""Optional work stops at this part of its share, leaving time to finish a round and judge it."""


def check(
    target: str | os.PathLike[str] | Callable[[], object] = DEFAULT_TARGET,
    *,
    strategy: str = "none",
    scenarios: str | Iterable[str] = (),
    seed: int = 0,
    budget: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    max_memory: int | None = None,
    frozen: bool = False,
    transports: str | Iterable[str] = (),
    sharing: str = "per-request",
    vocab_size: int | None = None,
    device: str = "cpu",
    trust_remote_code: bool = False,
    json: str | os.PathLike[str] | None = None,
) -> Report:
    """Check a target or a factory, which may be a closure. The arguments are those of `tokstress check`.

    A fault is a failing report, not an exception; bad input raises `UsageError`.
    """
    path = None if json is None else os.fspath(json)
    settings = Settings(
        seed=seed,
        budget=budget,
        timeout=timeout,
        max_memory=max_memory,
        frozen=frozen,
        transports=(transports,) if isinstance(transports, str) else tuple(transports),
        json=path,
    )
    recipe = recipe_for(
        target, strategy, trust_remote_code, sharing=sharing, vocab_size=vocab_size, device=device
    )
    chosen = registry.select([scenarios] if isinstance(scenarios, str) else list(scenarios))
    with Server() as server:
        *_, report = unfold(server, recipe, chosen, settings)
    return report


def unfold(
    server: Server,
    recipe: Recipe,
    scenarios: Sequence[Scenario],
    settings: Settings,
    tick: Callable[[], None] = lambda: None,
) -> Generator[Report, None, None]:
    """The report so far: once the subject is built, and after each scenario. Each is stored if need be."""
    started = time.monotonic()
    end = math.inf if settings.budget is None else started + settings.budget
    if settings.json:
        storage.require_writable(settings.json)
    draft = Draft(recipe, settings, [each.id for each in scenarios])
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
                now = time.monotonic()
                share = (end - now) / (len(scenarios) - done)
                share_end = now + _WIND_DOWN * share if settings.soak else math.inf
                draft.results.append(session.run(scenario, share_end))
                yield draft.report()
    except (OutOfBudget, HarnessError) as error:
        verdict: Verdict = "error" if isinstance(error, HarnessError) else "inconclusive"
        left = scenarios[len(draft.results) :]
        draft.results += [Result(scenario=each.id, verdict=verdict, reason=str(error)) for each in left]
        yield draft.report()


def _commit() -> str | None:
    """Of the project in the current folder. A CI job's container may lack git, but is told the commit."""
    with suppress(OSError, subprocess.SubprocessError):
        line = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
        return done.stdout.decode().strip()
    return os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")


class Draft:
    """A report in the making."""

    def __init__(self, recipe: Recipe, settings: Settings, scenarios: Sequence[str]) -> None:
        self.results: list[Result] = []
        self.measurements: list[dict[str, Any]] = []
        self._recipe = recipe
        self._settings = settings
        self._scenarios = scenarios
        self._started = time.monotonic()
        self._path = settings.json
        self._notes: list[str] = []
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
        found = any(result.findings or result.advisories for result in self.results)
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
        )
        if found and not self._path:
            self._path = storage.default_path(self._recipe, self._settings.seed, self._scenarios)
        return storage.save(report, self._path) if self._path else report
