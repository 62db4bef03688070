"""What a worker process answers: a turn's timings, a subject's sizes, or the error that it raised."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokstress._kinds.workloads import THREADS, Work

YARDSTICKS = (Work("yardstick", calls_subject=False), Work("yardstick", workers=THREADS, calls_subject=False))
"""A fixed piece of work, on one thread and on many. It shows how fast the machine was."""


@dataclass(frozen=True)
class Turn:
    """The timings of one unbroken stretch of calls."""

    seconds: float
    """With one worker, this leaves out the time for which it was ready to run and had no core."""
    latencies: Sequence[float]
    """The seconds of each call. In a decoding loop, those of the processor's part of each step."""
    units: int
    """What throughput counts: calls, or tokens."""
    pace: float
    """The seconds that each worker needed for one call, with the making of its input."""
    started: float = 0.0
    """By `time.perf_counter`, which all processes of a machine share."""
    cores: float = 1.0
    """The process's CPU time, divided by the turn's length."""
    uses_other_threads: bool = False
    """There was one worker, but other threads did much of the work, as the backend's do for a batch."""
    resident: int = 0
    """The process's resident bytes after the turn."""


@dataclass(frozen=True)
class Sizes:
    """The subject's memory and the size of its pickle, in bytes, after a fixed load."""

    memory: int
    pickled: int | None


@dataclass(frozen=True)
class Refusal:
    """The error that a workload raised."""

    error: str
    offered: bool
    """The subject has the method and takes the arguments. So the method is broken, and not just absent."""
