"""`Pace`: the work of a step must not grow with the sequence."""

import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from tokstress._core.calls import Call
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import Request, request_of
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan

_SAMPLED_STEPS = 8
_GROWING_WORK = CauseType("growing-work", "work that grows with the sequence")
_LENGTH_RATIO = 8
_WORK_RATIO = 4
_NEGLIGIBLE_LINES = 200


@dataclass(frozen=True)
class Pace(Plan):
    """Compares the work of an early step of the `short` request with a late step of the `long` request."""

    short: Call
    long: Call
    type: Literal["pace"] = "pace"

    def run(self, attempt: Attempt) -> None:
        def sampled(call: Call, counting: bool, part: slice) -> tuple[int, float] | None:
            seen = attempt.lab.run(effort, request_of(call), counting)
            attempt.calls += len(seen.lengths)
            attempt.returned += len(seen.lengths)
            # The first step may read the whole prompt.
            lengths, costs = seen.lengths[1:][part], (seen.lines if counting else seen.seconds)[1:][part]
            return (lengths[-1], statistics.median(costs)) if lengths else None

        ends = ((self.short, slice(_SAMPLED_STEPS)), (self.long, slice(-_SAMPLED_STEPS, None)))
        short, long = (sampled(call, True, part) for call, part in ends)
        if not short or not long or long[0] < _LENGTH_RATIO * short[0]:
            attempt.calls = attempt.returned = 0
            attempt.skip(Absent("its sequences end before they are long"))
            return
        for (call, part), (length, lines) in zip(ends, (short, long), strict=True):
            seconds = (sampled(call, False, part) or (0, 0.0))[1]
            entry = {
                "name": "cost of a step",
                "value": round(seconds, 7),
                "unit": "s",
                "length": length,
                "lines": lines,
            }
            attempt.measurements.append(entry)
        attempt.other_work["length"] += 2
        if long[1] > _WORK_RATIO * short[1] + _NEGLIGIBLE_LINES:
            summary = (
                f"A step runs {short[1]:,.0f} lines of Python at {short[0]} tokens, and {long[1]:,.0f} at "
                f"{long[0]:,}, so a request's cost grows with the square of its length"
            )
            fields: dict[str, Any] = {
                "summary": summary,
                "where": attempt.references.where(self.short, None),
                "plan": self,
            }
            cure = "keep each sequence's state, and move it on by the newest token alone"
            attempt.advise(findings.make("slowdown", [_GROWING_WORK()], remedy=Cure(cure), **fields))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some((self.short, self.long))


@dataclass(frozen=True)
class Effort:
    """The sequence length, the lines of Python run and the CPU time of each step of a loop."""

    lengths: tuple[int, ...]
    lines: tuple[int, ...]
    seconds: tuple[float, ...]


def effort(build: Build, request: Request, counting: bool) -> Effort:
    """Measure each step of a request. Counting lines distorts the times, so it needs a separate run."""
    lengths: list[int] = []
    lines: list[int] = []
    seconds: list[float] = []

    def count(*_: Any) -> Any:
        lines[-1] += 1
        return count

    def measured(rows: Sequence[decoding.Row], scores: Any) -> Any:
        prompt, generated = rows[0]
        lengths.append(len(generated) if request.convention == "row" else len(prompt) + len(generated))
        lines.append(0)
        started = time.thread_time()
        sys.settrace(count if counting else None)
        try:
            return apply(rows, scores)
        finally:
            sys.settrace(None)
            seconds.append(time.thread_time() - started)

    done = 0
    with suppress(Exception):
        apply = decoding.applying(decoding.processors_for(build(), request), request.convention)
        for _ in decoding.loop(request, measured):
            done += 1
    return Effort(tuple(lengths[:done]), tuple(lines[:done]), tuple(seconds[:done]))
