"""Samples as a report stores them."""

import statistics
from collections.abc import Sequence
from typing import Any


def spread(samples: Sequence[float]) -> dict[str, Any]:
    """The median, and the quartiles between which half of the samples lie."""
    low, median, high = statistics.quantiles(samples, method="inclusive") if samples[1:] else [samples[0]] * 3
    return {"median": median, "low": low, "high": high, "samples": list(samples)}
