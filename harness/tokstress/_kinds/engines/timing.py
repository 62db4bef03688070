"""What is timed for an engine's processor: batches served by the engine's scheduler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._kinds.engines import served
from tokstress._kinds.engines.history import Client, Event, Load
from tokstress._kinds.engines.offer import Engine
from tokstress._kinds.engines.playing import Player
from tokstress._kinds.engines.schedulers.scheduler import Scheduler
from tokstress._kinds.engines.turnover import batch_of
from tokstress._kinds.workloads import MemoryLoad, TimedCall, Work, Workloads
from tokstress._processes.lab import Lab

_STEADY = Work("steady batch", is_loop=True)
_CHANGING = Work("changing batch", is_loop=True)
"""An eighth of its requests is replaced at each step."""
_MEMORY_LOAD = MemoryLoad(Work("requests", is_loop=True))
_ROWS, _WIDTH, _STEPS = 8, 32_000, 8


def workloads_for(engine: Engine, lab: Lab, text: str) -> "EngineWorkloads":
    if engine.unmet:
        raise UsageError(f"{lab.recipe} cannot be timed: {engine.unmet}")
    [like] = engine.turnover()
    width = lab.recipe.logits_width or max(like.setup.width, _WIDTH)
    setup = replace(like.setup, width=width, slots=_ROWS, length=_STEPS)
    return EngineWorkloads(Load(setup, (like.clients * _ROWS)[:_ROWS]))


@dataclass(frozen=True)
class EngineWorkloads(Workloads):
    load: Load

    @property
    def works(self) -> Sequence[Work]:
        return _STEADY, _CHANGING

    @property
    def memory_load(self) -> MemoryLoad:
        return _MEMORY_LOAD

    def timed_call(self, work: Work, subject: Any) -> TimedCall:
        scheduler = served.start(subject, self.load.setup)
        return TimedCall(partial(_serve, scheduler), partial(_traffic, self.load, work != _STEADY))

    def environment(self) -> Mapping[str, str]:
        return {"logits": f"{len(self.load.prompts)} x {self.load.width}"}


def _traffic(load: Load, changes: bool, number: int) -> tuple[list[Client], list[Event]]:
    size, steps = len(load.prompts), load.setup.length
    turnover = max(size // 8, 1) if changes else 0
    events = [Event("arrive", n) for n in range(size)]
    for step in range(steps):
        events.append(Event("step"))
        for n in range(step * turnover, (step + 1) * turnover):
            events += [Event("finish", n), Event("arrive", size + n), Event("front", size + n)]
    total = size + steps * turnover
    events += [Event("finish", n) for n in range(total)]
    return batch_of(load.prompts, total, number, load.width), events


def _serve(scheduler: Scheduler, prepared: tuple[list[Client], list[Event]]) -> tuple[int, list[float]]:
    player = Player(scheduler, records=False)
    for _ in player.play(*prepared):
        pass
    return len(player.seconds) * scheduler.setup.slots, player.seconds
