"""Holds the `queue` strategy to its targets. Every figure is a ratio taken within this one run.

python benchmarks/pool_targets.py
"""

import argparse
import copy
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing

import psutil

from tokstress._bench.comparison import measure
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run.targets import recipe_for
from tokstress.wrappers import lease, make_thread_safe
from tokstress.wrappers._guard import backend_of

REPLICAS = 16


def copies_cost(name: str, deep: bool) -> tuple[float, int]:
    """Seconds and resident bytes for 16 copies that have each encoded once. Ours include wrapping."""
    from transformers import AutoTokenizer

    tokenizer, process = AutoTokenizer.from_pretrained(name), psutil.Process()
    tokenizer("warm")
    # Loading leaves freed memory behind, in which small copies would hide; fill it first.
    ballast, resident = [], process.memory_info().rss
    while process.memory_info().rss < resident + 2**25:
        ballast.append([bytes([1]) * size for size in (24, 200, 1000, 50_000) for _ in range(16)])
    resident, started = process.memory_info().rss, time.perf_counter()
    with ExitStack() as stack:
        if deep:
            copies = [copy.deepcopy(tokenizer) for _ in range(REPLICAS)]
        else:
            safe = make_thread_safe(tokenizer, size=REPLICAS)
            copies = [stack.enter_context(lease(safe)) for _ in range(REPLICAS)]
        for each in copies:
            each("warm")
        cost = time.perf_counter() - started, process.memory_info().rss - resident
        # A lease that hands out its backend first copies the vocabulary, so this asks the pool instead.
        assert len({id(backend_of(each)) for each in copies}) == REPLICAS
        return cost


def report(what: str, ratios: list[float], target: float | None) -> None:
    low, median, high = statistics.quantiles(ratios)
    # With no target, "not slower beyond the noise" is judged by the upper quartile.
    met = high >= 1 if target is None else median >= target
    goal = "not slower" if target is None else f"at least {target:.2f}"
    print(f"{what:<54}{median:5.2f}x ({low:.2f} to {high:.2f})  {goal}: {'met' if met else 'MISSED'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="openai-community/gpt2")
    parser.add_argument("--large", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()
    recipes = [recipe_for(options.target, name) for name in ("none", "queue", "lock", "deepcopy-queue")]
    with Server() as server, closing(Lab(server, recipes[0])) as lab:
        figures = measure(lab, recipes, turns=options.rounds)

    def against(other: str, tokens: int, threads: int, processor: bool = False) -> list[float]:
        ours, theirs = (
            next(
                each["calls_per_second"]["samples"]
                for each in figures[name]["workloads"]
                if (each["tokens"], each["threads"], each["through_processor"])
                == (tokens, threads, processor)
            )
            for name in ("queue", other)
        )
        return [one / another for one, another in zip(ours, theirs, strict=True)]

    for other, targets in (("none", {1000: 0.95, 16: 0.90}), ("deepcopy-queue", {1000: None, 16: None})):
        for tokens, target in targets.items():
            for threads in (1, 2, 8):
                what = f"against {other}, {tokens} tokens, threads: {threads}"
                report(what, against(other, tokens, threads), target)
    report("against lock, 1000 tokens, threads: 2", against("lock", 1000, 2), 1.7)
    through_processor = statistics.median(against("none", 16, 1, processor=True))
    print(f"through a processor, against none: {through_processor:.2f}x")

    costs = []
    for deep in (False, True):  # each in a new process, so that neither reuses the other's memory
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs.append(pool.submit(copies_cost, options.large, deep).result())
    for what, scale, ours, theirs in zip(("s", "MiB"), (1, 2**20), *costs, strict=True):
        verdict = "met" if ours * 100 <= theirs else "MISSED"
        cost = f"{ours / scale:.3f} against {theirs / scale:,.0f} {what}, 1/{theirs / max(ours, 1e-9):,.0f}"
        print(f"{REPLICAS} replicas of {options.large}: {cost}  at most 1/100: {verdict}")


if __name__ == "__main__":
    main()
