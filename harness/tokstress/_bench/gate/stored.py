"""What a stored report's figures can decide.

They were not timed in turns with the candidate's, and one machine runs the same code at different speeds
from hour to hour. So both runs also time a fixed workload, the yardstick, and the stored figures are scaled
by how much that has changed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokstress._bench import machine
from tokstress._bench.figures import Figure, Figures
from tokstress._bench.gate import regressions
from tokstress._bench.gate.judge import Judged, Limits
from tokstress._bench.readings import YARDSTICKS
from tokstress._core.errors import UsageError
from tokstress._core.report import SIZE, Report, Result
from tokstress._kinds.workloads import Work


@dataclass(frozen=True)
class Stored:
    figures: Figures
    yardsticks: Sequence[float]
    why_advisory: str
    """Why its figures are only advisory; empty if they are not."""

    @property
    def works(self) -> set[Work]:
        return {figure.work for figure in self.figures}

    def drift(self, yardsticks: Sequence[float]) -> list[float] | None:
        """How many times slower each yardstick is now. None if the two runs cannot be compared."""
        if self.why_advisory or len(yardsticks) != len(self.yardsticks):
            return None
        return [then / now for then, now in zip(self.yardsticks, yardsticks, strict=True)]

    def explain(self, result: Result, judged: Sequence[Judged], limits: Limits) -> Result:
        """The result, with the reason why a stored report could not decide it."""
        is_size = result.scenario == SIZE
        if not any(each.figure.is_size == is_size for each in judged):
            reason = "the stored report has no such figures; store one from tokstress gate or bench"
            return (
                regressions.undecided(result.scenario, reason, limits)
                if not self.figures or judged
                else result
            )
        if self.why_advisory:
            undecided = regressions.undecided(result.scenario, "", limits)
            return replace(undecided, reason=f"advisory: {self.why_advisory}, so its figures decide nothing")
        if result.verdict not in ("pass", "fail") and not is_size:
            return replace(result, reason=f"{result.reason}; a live baseline can tell more than a stored one")
        return result


def figures_in(report: Report) -> Figures:
    figures: Figures = {}
    for entry in report.measurements:
        if "samples" in entry and "workload" in entry:
            names = [entry.get(key) for key in ("name", "workload", "driver")]
            if not (
                _are_positive(entry["samples"])
                and all(isinstance(each, str) for each in names)
                and type(entry.get("workers")) is int
            ):
                raise UsageError(f"{report.path} is damaged: the figures of {entry['workload']!r}")
            figures[Figure(entry["name"], Work(entry["workload"], entry["driver"], entry["workers"]))] = (
                entry["samples"]
            )
    return figures


def _are_positive(values: Any) -> bool:
    return (
        isinstance(values, list)
        and bool(values)
        and all(type(v) in (int, float) and 0 < v < math.inf for v in values)
    )


def read(report: Report, environment: Mapping[str, Any]) -> Stored:
    """The report as a baseline. `environment` is that of the run under way."""
    yardsticks, why_advisory = report.environment.get("yardsticks"), ""
    if differences := machine.differences(environment, report.environment):
        why_advisory = f"the stored report is from another machine (other {', '.join(differences)})"
    elif any(report.environment.get(name) != environment.get(name) for name in ("texts", "logits")):
        why_advisory = "the stored report was timed on other texts, or logits of another shape"
    elif not (
        isinstance(yardsticks, list) and _are_positive(yardsticks) and len(yardsticks) == len(YARDSTICKS)
    ):
        why_advisory = "the stored report does not say how fast the machine was then"
    return Stored(figures_in(report), () if why_advisory else list(yardsticks or ()), why_advisory)
