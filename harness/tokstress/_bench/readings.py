"""What a worker process answers: a turn's timings, a subject's sizes, or the error that it raised."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokstress._kinds.workloads import THREADS, Work

YARDSTICKS = (Work("yardstick", calls_subject=False), Work("yardstick", workers=THREADS, calls_subject=False))
"""A fixed piece of work, which shows how fast the machine was."""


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
