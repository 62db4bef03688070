"""`Churn`: a logits processor's memory must stop growing as requests come and go."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from tokstress._core.calls import Call
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, count
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import Request, request_of
from tokstress._plans import findings, leaks
from tokstress._plans.attempt import Attempt
from tokstress._plans.leaks import MIB, Growth, Trend
from tokstress._plans.plan import Plan
from tokstress._tracing.hooks import WriteLog, listening
from tokstress._tracing.state import Watch

KEPT_PER_REQUEST = CauseType("kept-per-request", "memory kept for each request")
ENOUGH_STEPS = 10_000
"""The steps after which growth counts as a leak, since a bounded cache is unlikely to hold more masks."""
MOST_BYTES = 1536 * MIB
_MOST_STEPS = 200_000
"""The most steps that a processor whose memory still grows is given to reach its bound."""
_SECONDS = 12.0
"""The most CPU seconds that a processor whose memory still grows is given to reach its bound."""
_WINDOW_SECONDS = 2.0
_FEWEST_REQUESTS = 3
_CURE = Cure("bound the cache in bytes, and drop the entry that was used longest ago")


@dataclass(frozen=True)
class Churn(Plan):
    """Decodes request after request, each with other tokens, until memory stops growing."""

    request: Call
    type: Literal["churn"] = "churn"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.request):
            return
        trend, changes = attempt.lab.run(_churn, request_of(self.request), attempt.share_end, room=MOST_BYTES)
        total = trend.total
        attempt.calls += total.requests
        attempt.returned += total.requests
        attempt.other_work["step"] += total.steps
        attempt.measurements.append(
            {"name": "memory growth", "value": total.bytes, "unit": "bytes", "steps": total.steps}
        )
        summary = (
            f"After {count(total.requests, 'request')} ({count(total.steps, 'step')}) it had kept "
            f"{total.objects:,} more objects and {max(total.bytes, 0) / MIB:,.0f} MiB, and was still growing"
        )
        where = findings.lines(*(each.place for each in changes))
        if finding := leaks.finding_for(
            trend, self, summary=summary, cause=KEPT_PER_REQUEST(), cure=_CURE, changes=changes, where=where
        ):
            attempt.add(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"{names.spell(self.request)}   # again and again, with other tokens"


class _Requests(leaks.Load):
    """Decodes requests with random prompts. A window is a number of steps."""

    first_window, largest_window, room = 512, 8192, MOST_BYTES

    def __init__(self, subject: Any, request: Request, end: float) -> None:
        self._subject, self._request, self._end = subject, request, end
        self._rng, self._started = random.Random(request.seed), time.process_time()
        own = {token for prompt in request.prompts for token in prompt}
        self._ids = sorted(own | {*range(min(request.width, 200))})

    def serve_one(self) -> int:
        prompts = [self._rng.choices(self._ids, k=len(prompt)) for prompt in self._request.prompts]
        request = replace(self._request, prompts=prompts, seed=self._rng.getrandbits(31))
        return max(1, decoding.serve(self._subject, request))

    def run(self, window: int, is_out_of_room: Callable[[], bool]) -> tuple[int, int]:
        requests, steps, end = 0, 0, time.process_time() + _WINDOW_SECONDS
        while requests < _FEWEST_REQUESTS or (steps < window and time.process_time() < end):
            requests, steps = requests + 1, steps + self.serve_one()
            if requests % 8 == 0 and is_out_of_room():
                break
        return requests, steps

    def is_past_any_bound(self, total: Growth) -> bool:
        return total.steps >= ENOUGH_STEPS or total.bytes > MOST_BYTES

    def wants_more(self, total: Growth) -> bool:
        is_late = time.process_time() - self._started > _SECONDS or time.monotonic() > self._end
        return not is_late and total.steps < _MOST_STEPS and total.bytes <= MOST_BYTES / 2


def _churn(build: Build, request: Request, end: float) -> tuple[Trend, tuple[Write, ...]]:
    """Return the trend, and the containers that grew, each with the line that adds to it."""
    load = _Requests(subject := build(), request, end)
    load.serve_one()
    watch = Watch(subject)
    trend = leaks.measure_growth(load)
    if not trend.is_growing or not (changes := leaks.grown_containers(watch, "decoding")):
        return trend, ()
    with listening(log := WriteLog(subject)):
        load.serve_one()
    places = {each.state: each.place for each in reversed(log.writes)}
    return trend, tuple(replace(each, place=places.get(each.state)) for each in changes)
