"""`Turnover`: requests that have finished must leave nothing behind that goes on growing."""

import gc
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.errors import Inconclusive
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, count
from tokstress._kinds.engines import playing, served
from tokstress._kinds.engines.history import Client, Event, Setup
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._tracing.state import Watch

_BATCH = 32
_WINDOWS = (256, 256, 1024, 2048, 4096, 4096, 4096, 4096)
"""Requests. Together they are more than a cache of requests is likely to hold."""
_SECONDS = 45.0


@dataclass(frozen=True)
class Turnover(Plan):
    """Serve ever more requests like these, each with a prompt of its own, until no more objects are kept."""

    setup: Setup
    clients: tuple[Client, ...]
    type: Literal["turnover"] = "turnover"

    def run(self, attempt: Attempt) -> None:
        requests, objects, changes = attempt.lab.run(turn_over, self)
        attempt.calls += requests
        attempt.returned += requests
        if not requests:
            attempt.skip("it raises under traffic, which engine.requests tells")
        if not objects:
            return
        summary = f"After {count(requests, 'request')} it had kept {objects:,} more objects, and still grew"
        if requests < sum(_WINDOWS):
            raise Inconclusive(f"{summary}; it is too slow for us to see whether there is a bound")
        cure = (
            "keep state by slot or by row, so that the next request overwrites it; or on the request.\n"
            "Where nothing tells of a request's end, bound it, and drop what was used longest ago"
        )
        states = [each.state for each in changes] or ["memory kept for each request"]
        attempt.add(
            findings.make("unbounded-growth", states, summary=summary, changes=changes, cure=cure, plan=self)
        )

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"{_BATCH} requests arrive, take two steps and finish; again and again"


def batch_of(clients: Sequence[Client], size: int, number: int, width: int) -> list[Client]:
    """Like these, with prompts that depend on the number."""
    numbers = range(number * size, (number + 1) * size)
    picked = ((n, clients[n % len(clients)]) for n in numbers)
    return [replace(e, prompt=(n % width, n // width % width, *e.prompt[2:])) for n, e in picked]


def turn_over(build: Build, plan: Turnover) -> tuple[int, int, tuple[Write, ...]]:
    """The requests served; the objects kept, if their number still grew; and the containers that did."""
    scheduler = served.start(build(), replace(plan.setup, slots=_BATCH, length=2))
    events = [*(Event("arrive", n) for n in range(_BATCH)), Event("step"), Event("step")]
    requests, readings, end = 0, list[int](), time.process_time() + _SECONDS
    for window in _WINDOWS:
        for number in range(requests // _BATCH, (requests + window) // _BATCH):
            player = playing.Player(scheduler, records=False)
            clients = batch_of(plan.clients, _BATCH, number, plan.setup.width)
            if playing.played(player, player.play(clients, events)).error:
                return 0, 0, ()
        if not requests:
            watch = Watch(scheduler.objects(plan.clients))
        requests += window
        gc.collect()
        readings.append(sys.getallocatedblocks())
        if readings[1:] and readings[-1] - readings[-2] < window / 4:
            return requests, 0, ()
        if time.process_time() > end:
            break
    grown = (
        each for each in watch.changes() if each[2].endswith(" items") and int(each[2].split()[0]) > _BATCH
    )
    return requests, readings[-1] - readings[0], tuple(Write(*each, None, "serving") for each in grown)
