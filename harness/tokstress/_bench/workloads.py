"""What is timed. A stored figure is found by its workload, so a name keeps its meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tokstress._core.calls import Call

THREADS = 8
PROCESSES = 2


@dataclass(frozen=True)
class Work:
    name: str
    driver: Literal["threads", "asyncio", "processes"] = "threads"
    workers: int = 1
    call: Call | None = field(default=None, compare=False)
    """For a method of the subject's own, or one that the user declared."""

    def __str__(self) -> str:
        crew = {"threads": "threads", "asyncio": "asyncio tasks", "processes": "processes"}[self.driver]
        return self.name if self.workers == 1 else f"{self.name}, {self.workers} {crew}"


SHORT, LONG, BATCH = "short prompt", "long prompt", "batch"
ENCODE, DECODE, CHAT = "encode", "decode", "chat template"
VERY_LONG, GROWING = "very long prompt", "growing chat"
"""No prompt comes twice in any of these, but each of a growing chat's holds the one before."""
MIXED, REQUESTS = "mixed prompts", "requests"
"""Not timed: they are the loads under which memory is read."""
PICKLE = Work("pickle round trip")
YARDSTICKS = (Work("yardstick"), Work("yardstick", workers=THREADS))
"""They never call the subject, and so show how fast the machine was."""
FOR_TOKENIZERS = (
    *(Work(name, workers=workers) for name in (SHORT, LONG) for workers in (1, 2, THREADS)),
    Work(SHORT, "asyncio", THREADS),
    Work(LONG, "processes", PROCESSES),
    *map(Work, (VERY_LONG, BATCH, ENCODE, DECODE, CHAT, GROWING)),
    PICKLE,
)
REPEATED = {
    "16 tokens": (16, False),
    "1,000 tokens": (1000, False),
    "16 tokens, through a processor": (16, True),
}
"""One prompt of so many tokens, again and again; and whether a processor passes it on."""
FOR_STRATEGIES = (
    *(
        Work(name, workers=workers)
        for name, (_, through_processor) in REPEATED.items()
        for workers in ((1,) if through_processor else (1, 2, THREADS))
    ),
    *map(Work, (VERY_LONG, GROWING)),
)
WAYS: dict[str, Literal["direct", "offloaded", "unguided"]] = {
    "guided": "direct",
    "offloaded": "offloaded",
    "unguided": "unguided",
}
LOOPS = {f"{way}, {lengths} lengths": (way, lengths) for lengths in ("fixed", "varying") for way in WAYS}
STEADY, CHANGING = SERVED = "steady batch", "changing batch"
"""Under an engine's scheduler. In the second, an eighth of the requests is replaced at each step."""
FOR_ENGINES = tuple(map(Work, SERVED))
_GUIDED = next(iter(LOOPS))
FOR_LOGITS = (
    *map(Work, LOOPS),
    *(Work(_GUIDED, workers=workers) for workers in (2, THREADS)),
    Work(_GUIDED, "asyncio", THREADS),
    Work(_GUIDED, "processes", PROCESSES),
    PICKLE,
)


@dataclass(frozen=True)
class Turn:
    """One stretch of calls."""

    seconds: float
    """With one worker, less the time for which it was ready to run and had no core."""
    latencies: Sequence[float]
    """One for each call; or in a decoding loop, for the processor's part of each step."""
    units: int
    """What throughput counts: calls, or tokens."""
    pace: float
    """The seconds in which each worker made one call, with what was prepared for it off the clock."""
    is_helped: bool = False
    """Other threads did much of a lone worker's work, as the backend's do for a batch."""


@dataclass(frozen=True)
class Sizes:
    """Bytes, after a fixed load."""

    memory: int
    pickled: int | None


@dataclass(frozen=True)
class Refusal:
    """A workload that raises even from one thread."""

    error: str
    offered: bool
    """The subject has the method and takes the arguments, so it is broken and not just narrow."""
