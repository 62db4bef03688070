"""Times strategies against each other, in one process."""

import random
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psutil

from tokstress._data.history import Timing, Workload
from tokstress._data.subject import STRATEGIES, Recipe
from tokstress._data.workloads import THREADS
from tokstress._engine import operations, pulse
from tokstress._engine.build import load_target, strategy_of
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.timing import Callers, blocking, encoding, ids_in

_WARM_UP_CALLS = 20

_Encode = Callable[[str], Any]


def _encoder(subject: Any) -> _Encode:
    return blocking(*encoding(subject))


def _through_processor(subject: Any, prompt: str) -> _Encode | None:
    try:
        processor = operations.processor_class()(subject)
        processor(text=prompt)
    except Exception:  # processors do not take it; `api.processor` says whether that is a fault
        return None
    return lambda text: processor(text=text)


def _prompt(encode: _Encode, words: Sequence[str], tokens: int) -> str:
    """The shortest run of the words that makes at least this many tokens."""

    def length(text: str) -> int:
        return len(ids_in(encode(text)))

    text = random.Random(0).choices(words, k=tokens)
    low, high = 1, tokens
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if length(" ".join(text[:middle])) >= tokens else (middle + 1, high)
    return " ".join(text[:low])


def _repeat(encode: _Encode, prompt: str, times: int) -> None:
    for _ in range(times):
        encode(prompt)
        pulse.beat()


def _for_a_while(encode: _Encode, prompt: str, seconds: float) -> tuple[float, float, "array[float]"]:
    clock, latencies = time.perf_counter, array("d")
    start = before = clock()
    while before < start + seconds:
        encode(prompt)
        now = clock()
        latencies.append(now - before)
        before = now
    pulse.beat()
    return start, before, latencies


def time_strategies(
    build: Build,
    emit: Emit,
    recipes: Sequence[Recipe],
    workloads: Sequence[Workload],
    words: Sequence[str],
    rounds: int,
    seconds: float,
    end: float,
) -> None:
    """Emit the timings of each round. Within a round the strategies take turns at every workload."""
    target = build()
    prompts = {tokens: _prompt(_encoder(target), words, tokens) for tokens in {w.tokens for w in workloads}}
    encoders: dict[tuple[str, bool], _Encode | None] = {}
    callers = Callers()
    for recipe in recipes:
        # A user's strategy may change its argument, so it gets a target of its own.
        own = target if recipe.strategy in STRATEGIES else load_target(recipe, again=True)
        subject = strategy_of(recipe.strategy, recipe.roots)(own)
        encoders[recipe.strategy, False] = encode = _encoder(subject)
        encoders[recipe.strategy, True] = _through_processor(subject, prompts[min(prompts)])
        for tokens in (*sorted(prompts), max(prompts)):
            callers.run(THREADS, partial(_repeat, encode, prompts[tokens], _WARM_UP_CALLS))
    order, rng = [recipe.strategy for recipe in recipes], random.Random(0)
    took = 0.0
    for number in range(rounds):
        started = time.monotonic()
        if number and started + took > end:
            return
        timings = []
        for workload in workloads:
            for strategy in rng.sample(order, len(order)):
                if timed := encoders[strategy, workload.through_processor]:
                    spans = callers.run(
                        workload.threads, partial(_for_a_while, timed, prompts[workload.tokens], seconds)
                    )
                    latencies = array("d", (each for *_, span in spans for each in span))
                    elapsed = max(span[1] for span in spans) - min(span[0] for span in spans)
                    timings.append(Timing(strategy, workload, len(latencies) / elapsed, latencies))
        emit(timings)
        took = time.monotonic() - started


def start_up(build: Build, emit: Emit, recipe: Recipe, words: Sequence[str]) -> None:
    """Emit the seconds and resident bytes that it takes to wrap the target and serve a first burst."""
    target, callers, process = build(), Callers(), psutil.Process()
    prompt = " ".join(random.Random(0).choices(words, k=500))
    # What the threads and the library's first call cost is not the strategy's doing.
    lock = threading.Lock()

    def one_at_a_time() -> None:
        with lock:
            _encoder(target)(prompt)

    callers.run(THREADS, one_at_a_time)
    memory, started = process.memory_info().rss, time.perf_counter()
    subject = strategy_of(recipe.strategy, recipe.roots)(target)
    callers.run(THREADS, partial(_repeat, _encoder(subject), prompt, 2))
    emit((time.perf_counter() - started, max(0, process.memory_info().rss - memory)))
