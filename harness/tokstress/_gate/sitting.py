"""What the steps of one `bench` or `gate` share: its settings, its clock, and its report's form."""

import hashlib
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokstress._check.comparison import WORDS
from tokstress._data.errors import Inconclusive, UsageError
from tokstress._data.report import Report, overall
from tokstress._data.settings import Settings
from tokstress._data.subject import Recipe
from tokstress._gate import machine
from tokstress._gate.rounds import Halted, Rounds
from tokstress._gate.survey import Survey, survey
from tokstress._gate.timing import Timed, Timer
from tokstress._runner.lab import Lab
from tokstress._runner.server import Server

_WORDS = 10_000


def text_for(settings: Settings) -> str:
    """What prompts are cut from."""
    return " ".join(settings.texts or random.Random(0).choices(WORDS, k=_WORDS))


@dataclass(frozen=True)
class Sitting:
    settings: Settings
    show: Callable[[str], None] = lambda _: None
    tick: Callable[[], None] = lambda: None
    started: float = field(default_factory=time.monotonic)

    @property
    def end(self) -> float:
        return self.started + (self.settings.budget or math.inf)

    def lab(self, server: Server, recipe: Recipe) -> Lab:
        settings = self.settings
        return Lab(
            server,
            recipe,
            timeout=settings.timeout,
            max_memory=settings.max_memory,
            end=self.end,
            tick=self.tick,
        )

    def survey(self, lab: Lab) -> Survey:
        return survey(lab, text_for(self.settings), pickling="none" not in self.settings.transports)

    def timer(self, labs: Sequence[Lab], surveys: Sequence[Survey]) -> Timer:
        """Raises `Halted` if a survey broke down, and `Inconclusive` if there is nothing to time."""
        for side, each in enumerate(surveys):
            if each.broke:
                raise Halted(side, *each.broke)
            if refusal := each.refusal:
                who = "the baseline" if side else "it"
                raise Inconclusive(f"{who} cannot be timed: '{each.works[0]}' raises {refusal.error}")
        if len({type(each.material) for each in surveys}) > 1:
            raise UsageError(
                "one side is a tokenizer and the other a logits processor, so they cannot be compared"
            )
        rounds = Rounds(labs, surveys, self.settings.seed)
        return Timer(rounds, surveys, labs[0].recipe.device, self.end, self.show)

    def environment(self) -> dict[str, Any]:
        texts = hashlib.sha256(text_for(self.settings).encode(errors="replace")).hexdigest()[:12]
        return {**machine.describe(), "texts": texts}

    def joined(self, report: Report, timed: Timed, *, complete: bool) -> Report:
        results = (*report.results, *timed.results)
        return replace(
            report,
            verdict=overall((each.verdict for each in results), complete=complete),
            complete=complete,
            seconds=round(time.monotonic() - self.started, 3),
            environment={**report.environment, **self.environment(), **timed.environment},
            notes=(*report.notes, *timed.notes),
            results=results,
            measurements=(*report.measurements, *timed.measurements),
        )
