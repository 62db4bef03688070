"""The settings of a run that do not depend on its subject."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tokstress._core.errors import UsageError

DEFAULT_TIMEOUT = 10.0
MOST_JOBS = 64


@dataclass(frozen=True, kw_only=True)
class Waiver:
    """Lets one known fault pass, up to and including the day on which it expires."""

    finding: str
    reason: str
    expires: str
    scenarios: tuple[str, ...] = ()
    """Globs for the scenarios in which the waiver applies. Empty means all scenarios."""
    up_to: tuple[tuple[str, float], ...] = ()
    """For the gate: globs of workloads or sizes, each with the largest ratio that is waived."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = 0
    budget: float | None = None
    timeout: float = DEFAULT_TIMEOUT
    max_memory: int | None = None
    jobs: int | None = None
    """How many scenarios may run in parallel. By default this depends on the number of cores."""
    frozen: bool = False
    transports: Sequence[str] = ()
    """The transports that the user named. Empty means all transports."""
    soak: bool = True
    """Whether to use the whole budget, even when a verdict needs less."""
    json: str | None = None
    texts: Sequence[str] = ()
    """A seeded sample of the user's corpus; empty if there is none."""
    calls: Sequence[str] = ()
    """The calls that the user declared, as the user wrote them."""
    waivers: Sequence[Waiver] = ()
    notes: Sequence[str] = ()
    """Remarks for the report about how the user's files were read."""

    def __post_init__(self) -> None:
        if type(self.seed) is not int:
            raise UsageError(f"the seed must be a whole number; got {self.seed!r}")
        if self.jobs is not None and (type(self.jobs) is not int or not 0 < self.jobs <= MOST_JOBS):
            raise UsageError(f"jobs must be a whole number from 1 to {MOST_JOBS}; got {self.jobs!r}")
        limits = {"budget": self.budget, "timeout": self.timeout, "memory limit": self.max_memory}
        for name, value in limits.items():
            if value is not None and not (type(value) in (int, float) and 0 < value < math.inf):
                raise UsageError(f"the {name} must be a number above 0; got {value!r}")
