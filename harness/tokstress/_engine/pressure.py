"""Jobs that press a logits processor: on its memory, on the work of a step, and on its hashes."""

import builtins
import gc
import random
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import Any

from tokstress._data.calls import Call, Place
from tokstress._data.history import Write
from tokstress._data.requests import Effort, Growth, Hashed, Request
from tokstress._engine import decoding, footprint, supply
from tokstress._engine.crossing import ask
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.frames import subject_file
from tokstress._engine.state import Watch
from tokstress._engine.tracing import Scribe, listening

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


def _serve(subject: Any, request: Request) -> int:
    """How many steps it took. An error ends a request, as it does once a grammar has ended."""
    steps = 0
    with suppress(Exception):
        apply = decoding.applying(decoding.processors_for(subject, request), request.convention)
        for _ in decoding.loop(request, apply):
            steps += 1
    return steps


def time_request(build: Build, emit: Emit, request: Request) -> None:
    """Emit the CPU seconds of a request, once whatever is done only once has been."""
    _serve(subject := build(), request)
    started = time.process_time()
    _serve(subject, replace(request, seed=request.seed + 1))
    emit(time.process_time() - started)


def churn(build: Build, emit: Emit, request: Request, end: float) -> None:
    """Emit the `Growth`: after the first stretch of requests with none, or when no bound is in sight."""
    subject, rng = build(), random.Random(request.seed)
    ids = sorted(
        {token for prompt in request.prompts for token in prompt} | {*range(min(request.width, 200))}
    )
    steps = requests = 0

    def another() -> int:
        prompts = [rng.choices(ids, k=len(prompt)) for prompt in request.prompts]
        return max(1, _serve(subject, replace(request, prompts=prompts, seed=rng.getrandbits(31))))

    def reading() -> tuple[int, int]:
        gc.collect()
        return sys.getallocatedblocks(), footprint.held()

    another()
    watch, first, started = Watch(subject), reading(), time.process_time()
    last, window = first, _FIRST_WINDOW
    while True:
        made = taken = 0
        opened = time.process_time()
        while made < _FEWEST_REQUESTS or (taken < window and time.process_time() - opened < _WINDOW_SECONDS):
            made, taken = made + 1, taken + another()
            if made % 8 == 0 and footprint.held() - first[1] > MOST_BYTES:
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
        with listening(scribe := Scribe(subject)):
            another()
        place = next((each.place for each in scribe.writes if each.state == changes[0].state), None)
    emit(Growth(steps, requests, grown, now[0] - first[0], growing, changes, place))


def effort(build: Build, emit: Emit, request: Request, counting: bool) -> None:
    """Emit the `Effort` of each step. Counting lines spoils the times, so it takes a run of its own."""
    lengths: list[int] = []
    lines: list[int] = []
    seconds: list[float] = []

    def count(*_: Any) -> Any:
        lines[-1] += 1
        return count

    def measured(rows: Sequence[decoding.Row], scores: Any) -> Any:
        lengths.append(len(rows[0][1]) + len(rows[0][0]) * (request.convention != "row"))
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
    emit(Effort(tuple(lengths[:done]), tuple(lines[:done]), tuple(seconds[:done])))


def with_other_hashes(build: Build, emit: Emit, calls: Sequence[Call], collide: bool) -> None:
    """Emit the `Hashed` outcomes when the subject's own calls of `hash` give other values, or all the same.

    Any values are within what `hash` promises. Dictionaries and `__hash__` methods are left alone.
    """
    subject, real = build(), builtins.hash
    places: dict[Place, None] = {}

    def other(value: Any) -> int:
        frame: FrameType = sys._getframe(1)
        file, name = subject_file(frame.f_code.co_filename), frame.f_code.co_name
        if (
            not file
            or name == "__hash__"
            or not isinstance(value, tuple | str | bytes | frozenset)
            or not value
        ):
            return real(value)
        places[Place(file, frame.f_lineno, name)] = None
        return 1 if collide else real((real(value), 1))

    supply.spares.clear()  # it was made with the real ones
    builtins.hash = other
    outcomes = ask(calls, subject)
    builtins.hash = real
    emit(Hashed(outcomes, tuple(places)))
