"""`Churn`: a logits processor's memory must stop growing as requests come and go."""

import gc
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.calls import Call, Place
from tokstress._core.errors import Inconclusive
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, count
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import Request, request_of
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._tracing import memory_use
from tokstress._tracing.hooks import WriteLog, listening
from tokstress._tracing.state import Watch

_MIB = 1 << 20
_FIRST_WINDOW = 512
_LARGEST_WINDOW = 8192
_WINDOW_SECONDS = 2.0
_FEWEST_REQUESTS = 3
ENOUGH_STEPS = 10_000
"""More than a bounded cache of masks is likely to have entries."""
MOST_BYTES = 1536 * _MIB
_MOST_STEPS = 200_000
_SECONDS = 12.0
_MOST_SECONDS = 45.0


@dataclass(frozen=True)
class Churn(Plan):
    """Decode ever more requests like this one, each with other tokens, until memory stops growing."""

    request: Call
    type: Literal["churn"] = "churn"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.request):
            return
        seen = attempt.lab.run(_grow, request_of(self.request), attempt.share_end, room=MOST_BYTES)
        attempt.calls += seen.requests
        attempt.returned += seen.requests
        attempt.other_work["step"] += seen.steps
        attempt.measurements.append(
            {"name": "memory growth", "value": seen.grown, "unit": "bytes", "steps": seen.steps}
        )
        if not seen.still_growing:
            return
        summary = (
            f"After {count(seen.requests, 'request')} ({count(seen.steps, 'step')}) it had kept "
            f"{seen.objects:,} more objects and {max(seen.grown, 0) / _MIB:,.0f} MiB, "
            "and was still growing"
        )
        if seen.steps < ENOUGH_STEPS and seen.grown < MOST_BYTES:
            raise Inconclusive(f"{summary}; it is too slow for us to see whether there is a bound")
        finding = findings.make(
            "unbounded-growth",
            [each.state for each in seen.changes] or ["memory kept for each request"],
            summary=summary,
            where=findings.lines(seen.place),
            changes=tuple(replace(each, place=seen.place) for each in seen.changes[:1]),
            cure="bound the cache in bytes, and drop the entry that was used longest ago",
            plan=self,
        )
        attempt.add(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"{names.spell(self.request)}   # again and again, with other tokens"


@dataclass(frozen=True)
class Growth:
    steps: int
    requests: int
    grown: int
    """Bytes."""
    objects: int
    still_growing: bool
    changes: tuple[Write, ...] = ()
    place: Place | None = None


def _grow(build: Build, request: Request, end: float) -> Growth:
    """Ends after the first stretch of requests with none, or when no bound is in sight."""
    subject, rng = build(), random.Random(request.seed)
    ids = sorted(
        {token for prompt in request.prompts for token in prompt} | {*range(min(request.width, 200))}
    )
    steps = requests = 0

    def another() -> int:
        prompts = [rng.choices(ids, k=len(prompt)) for prompt in request.prompts]
        return max(1, decoding.serve(subject, replace(request, prompts=prompts, seed=rng.getrandbits(31))))

    def reading() -> tuple[int, int]:
        gc.collect()
        return sys.getallocatedblocks(), memory_use.held()

    another()
    watch, first, started = Watch(subject), reading(), time.process_time()
    last, window = first, _FIRST_WINDOW
    while True:
        made = taken = 0
        opened = time.process_time()
        while made < _FEWEST_REQUESTS or (taken < window and time.process_time() - opened < _WINDOW_SECONDS):
            made, taken = made + 1, taken + another()
            if made % 8 == 0 and memory_use.held() - first[1] > MOST_BYTES:
                break
        steps, requests, now = steps + taken, requests + made, reading()
        # Every entry of a cache is at least one object. Native memory shows only in the bytes.
        growing = now[0] - last[0] >= max(made / 2, 8) or now[1] - last[1] >= max(_MIB, 64 * taken)
        used, grown = time.process_time() - started, now[1] - first[1]
        is_late = used > _SECONDS or time.monotonic() > end
        is_enough = steps >= ENOUGH_STEPS and (is_late or steps >= _MOST_STEPS or grown > MOST_BYTES / 2)
        if (not growing and last is not first) or is_enough or grown > MOST_BYTES or used > _MOST_SECONDS:
            break
        last, window = now, min(2 * window, _LARGEST_WINDOW)
    changes = tuple(Write(*each, None, "decoding") for each in watch.changes() if each[2].endswith(" items"))
    place = None
    if growing and changes:
        with listening(log := WriteLog(subject)):
            another()
        place = next((each.place for each in log.writes if each.state == changes[0].state), None)
    return Growth(steps, requests, grown, now[0] - first[0], growing, changes, place)
