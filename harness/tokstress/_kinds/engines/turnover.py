"""`Turnover`: requests that have finished must leave nothing behind that goes on growing."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, count
from tokstress._kinds.engines import playing, served
from tokstress._kinds.engines.history import Client, Event, Setup
from tokstress._kinds.engines.schedulers.scheduler import Scheduler
from tokstress._kinds.logits.churn import KEPT_PER_REQUEST, MOST_BYTES
from tokstress._plans import leaks
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._tracing.state import Watch

_BATCH = 32
_ENOUGH_REQUESTS = 16_000
"""The requests after which growth counts as a leak, since a bounded cache is unlikely to hold more."""
_CURE = Cure(
    "keep state by slot or by row, so that the next request overwrites it; or on the request.\n"
    "Where nothing tells of a request's end, bound it, and drop what was used longest ago"
)


@dataclass(frozen=True)
class Turnover(Plan):
    """Serves batches of requests with new prompts, until the number of live objects stops growing."""

    setup: Setup
    clients: tuple[Client, ...]
    type: Literal["turnover"] = "turnover"

    def run(self, attempt: Attempt) -> None:
        if (seen := attempt.lab.run(_turn_over, self, room=MOST_BYTES)) is None:
            attempt.skip("it raises under traffic, which engine.requests reports")
            return
        trend, changes = seen
        attempt.calls += trend.total.requests
        attempt.returned += trend.total.requests
        summary = (
            f"After {count(trend.total.requests, 'request')} it had kept {trend.total.objects:,} more "
            f"objects and {max(trend.total.bytes, 0) / leaks.MIB:,.0f} MiB, and was still growing"
        )
        if finding := leaks.finding_for(
            trend, self, summary=summary, cause=KEPT_PER_REQUEST(), cure=_CURE, changes=changes
        ):
            attempt.add(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"{_BATCH} requests arrive, take two steps and finish; again and again"


def batch_of(clients: Sequence[Client], size: int, number: int, width: int) -> list[Client]:
    """Return the `number`-th batch of copies of these requests, each with a different prompt."""
    numbers = range(number * size, (number + 1) * size)
    picked = ((n, clients[n % len(clients)]) for n in numbers)
    return [replace(e, prompt=(n % width, n // width % width, *e.prompt[2:])) for n, e in picked]


class _Raised(Exception):
    """The processor raised while it was served."""


class _Batches(leaks.Load):
    """Serves whole batches, whose requests all finish after two steps. A window is a number of requests."""

    first_window, largest_window, room = 256, 4096, MOST_BYTES

    def __init__(self, scheduler: Scheduler, plan: Turnover) -> None:
        self._scheduler, self._plan, self._numbers = scheduler, plan, itertools.count()

    def serve_one(self) -> None:
        events = [*(Event("arrive", n) for n in range(_BATCH)), Event("step"), Event("step")]
        clients = batch_of(self._plan.clients, _BATCH, next(self._numbers), self._plan.setup.width)
        player = playing.Player(self._scheduler, records=False)
        if playing.played(player, player.play(clients, events)).error:
            raise _Raised

    def run(self, window: int, is_out_of_room: Callable[[], bool]) -> tuple[int, int]:
        requests = 0
        while requests < window and not (requests and is_out_of_room()):
            self.serve_one()
            requests += _BATCH
        return requests, 2 * requests

    def is_past_any_bound(self, total: leaks.Growth) -> bool:
        return total.requests >= _ENOUGH_REQUESTS or total.bytes > MOST_BYTES


def _turn_over(build: Build, plan: Turnover) -> tuple[leaks.Trend, tuple[Write, ...]] | None:
    """Return the trend and the containers that grew, or None if the processor raised."""
    scheduler = served.start(build(), replace(plan.setup, slots=_BATCH, length=2))
    load = _Batches(scheduler, plan)
    try:
        load.serve_one()
        watch = Watch(scheduler.objects(plan.clients))
        trend = leaks.measure_growth(load)
    except _Raised:
        return None
    return trend, leaks.grown_containers(watch, "serving", larger_than=_BATCH)
