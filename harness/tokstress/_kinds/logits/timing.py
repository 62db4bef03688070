"""What is timed for a logits processor: decoding loops with no model in them."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.call_style import request_for
from tokstress._kinds.logits.loops import CallStyle, Request
from tokstress._kinds.workloads import (
    PICKLE,
    PROCESSES,
    SLOW_SECONDS,
    THREADS,
    MemoryLoad,
    TimedCall,
    Work,
    Workloads,
)
from tokstress._processes.lab import Lab
from tokstress._subjects import devices

_WAYS: dict[str, Literal["direct", "offloaded", "unguided"]] = {
    "guided": "direct",
    "offloaded": "offloaded",
    "unguided": "unguided",
}
LOOPS = {f"{way}, {lengths} lengths": (way, lengths) for lengths in ("fixed", "varying") for way in _WAYS}
_GUIDED = next(iter(LOOPS))
WORKS = (
    *(Work(name, is_loop=True, calls_subject=way != "unguided") for name, (way, _) in LOOPS.items()),
    *(Work(_GUIDED, workers=workers, is_loop=True) for workers in (2, THREADS)),
    Work(_GUIDED, "asyncio", THREADS, is_loop=True),
    Work(_GUIDED, "processes", PROCESSES, is_loop=True),
    PICKLE,
)
_MEMORY_LOAD = MemoryLoad(Work("requests", is_loop=True))
_ROWS, _WIDTH = 8, 32_000
_SHORTEST_PROMPT, _FIXED_PROMPT, _LONGEST_PROMPT = 5, 32, 128
_STEPS = 12


def workloads_for(style: CallStyle, lab: Lab, text: str) -> "LogitsWorkloads":
    """The batch and the width are like a server's, if the processor takes them."""
    recipe = lab.recipe
    # A processor is slow to make if, say, its factory loads a tokenizer.
    is_costly = style.seconds > SLOW_SECONDS and recipe.sharing != "shared"
    rows = style.rows if style.rows > 1 or (is_costly and style.convention != "batch") else _ROWS
    width = style.width if recipe.vocab_size or recipe.logits_width else max(style.width, _WIDTH)
    shapes = dict.fromkeys([(rows, width), (rows, style.width), (style.rows, style.width)])
    requests = [
        request_for(replace(style, width=w), recipe, 0, n, prompt_length=_LONGEST_PROMPT, steps=2)
        for n, w in shapes
    ]
    smallest = request_for(style, recipe, 0)
    request = next((each for each in requests if not lab.run(decoding.in_full, each).error), smallest)
    left_out = {}
    for work in WORKS:
        if work.driver == "processes" and lab.device != "cpu":
            left_out[work] = "a started device does not survive a fork"
        elif is_costly and work.workers > 1:
            left_out[work] = "it takes too long to make a processor for each worker"
    return LogitsWorkloads(request, left_out)


@dataclass(frozen=True)
class LogitsWorkloads(Workloads):
    model: Request
    """The request that the timed ones follow. It has the longest prompts, if their length may vary."""
    omitted: Mapping[Work, str]

    @property
    def works(self) -> Sequence[Work]:
        return [work for work in WORKS if work not in self.omitted]

    @property
    def memory_load(self) -> MemoryLoad:
        return _MEMORY_LOAD

    def timed_call(self, work: Work, subject: Any) -> TimedCall:
        way, lengths = LOOPS.get(work.name, ("guided", "varying"))
        return TimedCall(_decode, partial(_request, subject, self.model, way, lengths == "varying"))

    def before_building(self) -> None:
        devices.open_device(self.model.device)  # the factory may put tensors there

    def environment(self) -> Mapping[str, str]:
        return {"logits": f"{len(self.model.prompts)} x {self.model.width}"}

    def left_out(self) -> Mapping[str, str]:
        return {str(work): reason for work, reason in self.omitted.items()}

    def matched_with(self, other: Workloads) -> Workloads | None:
        """Each processor is called in its own way, but both get batches of one size."""
        if not isinstance(other, LogitsWorkloads):
            return None
        prompts = self.model.prompts[: len(other.model.prompts)]
        return replace(self, model=replace(self.model, prompts=prompts))


def _request(
    subject: Any, model: Request, way: str, varying: bool, number: int
) -> tuple[Request, decoding.Apply]:
    """The processors are made here, off the clock."""
    rng, length = random.Random(number), len(model.prompts[0])
    lengths = [_FIXED_PROMPT if length == _LONGEST_PROMPT else length] * len(model.prompts)
    if varying and length == _LONGEST_PROMPT:
        lengths = [rng.randint(_SHORTEST_PROMPT, length) for _ in lengths]
        lengths = lengths[:1] * len(lengths) if model.convention == "batch" else lengths
    prompts = [rng.sample(list(prompt), k) for prompt, k in zip(model.prompts, lengths, strict=True)]
    steps = rng.randint(_STEPS // 4, _STEPS * 7 // 4) if varying else _STEPS
    request = replace(model, prompts=prompts, steps=steps, seed=number)
    return request, decoding.by_way(subject, request, _WAYS[way])


def _decode(prepared: tuple[Request, decoding.Apply]) -> tuple[int, list[float]]:
    request, apply = prepared
    device, latencies = devices.open_device(request.device), list[float]()

    def timed(rows: Sequence[decoding.Row], scores: Any) -> Any:
        # The loop reads every step's scores back, so these waits add none of their own.
        device.synchronise()
        started = time.perf_counter()
        result = apply(rows, scores)
        device.mark_step()
        device.synchronise()
        latencies.append(time.perf_counter() - started)
        return result

    try:
        for _ in decoding.loop(request, timed):
            pass
    except Exception as error:
        if not latencies or isinstance(error, MemoryError):  # later, it may be that its grammar has ended
            raise
    return len(latencies) * len(request.prompts), latencies
