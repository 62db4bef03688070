"""Waivers of a slowdown or of growth. Each raises the limit of some figures, and those are still judged."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from tokstress._bench.figures import Figure
from tokstress._core.settings import Waiver
from tokstress._core.subject import Recipe

UNSTATED = 2.0
"""A waiver that states no ratio holds up to this many times the limit."""
_HEADROOM = 1.25
"""The printed waiver allows this many times the measured cost, as a figure at its limit stays undecided."""
_TERM = timedelta(days=30)


@dataclass(frozen=True)
class Allowances:
    """The waivers of speed and of size that apply to one subject."""

    subject: Recipe | None = None
    speed: tuple[Waiver, ...] = ()
    size: tuple[Waiver, ...] = ()

    def waivers(self, figure: Figure) -> tuple[Waiver, ...]:
        return self.size if figure.is_size else self.speed

    def raised(self, figure: Figure, limit: float) -> tuple[float, Waiver | None]:
        """The figure's limit under its most generous waiver."""
        offers = [
            (ratio, waiver)
            for waiver in self.waivers(figure)
            for glob, ratio in waiver.up_to or [("*", UNSTATED * limit)]
            if fnmatchcase(figure.label, glob)
        ]
        return max([(limit, None), *offers], key=lambda offer: offer[0])

    def to_paste(self, finding: str, costs: Mapping[str, float]) -> str:
        """The waiver that would cover these costs, as TOML."""
        owner = {"target": self.subject.target, "strategy": self.subject.strategy} if self.subject else {}
        texts = {"finding": finding, **owner, "reason": "why the cost is meant"}
        lines = [f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in texts.items()]
        lines.append(f"expires = {datetime.now(UTC).date() + _TERM}")
        lines += [f'up-to."{name}" = {math.ceil(10 * _HEADROOM * cost) / 10}' for name, cost in costs.items()]
        return "\n".join(["[[tool.tokstress.waivers]]", *lines])
