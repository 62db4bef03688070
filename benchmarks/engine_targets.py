"""What an adapter's bookkeeping costs beside its processors, and what a check of an engine's processor costs.

python benchmarks/engine_targets.py
"""

import statistics
import subprocess
import sys
import time

import torch
from transformers import AutoTokenizer

from tokstress._core.traffic import ENGINES, Client, Event, Setup
from tokstress._subjects.engines import served
from tokstress._subjects.engines.playing import Player
from tokstress.offload import BadWords, for_engine

ROWS, WIDTH, STEPS = 64, 128_256, 40
spent = []


def timing(processor):
    """The processor's own work, with putting its result in the batch, which any adapter must."""

    def timed(token_ids, logits):
        started = time.perf_counter()
        logits.copy_(processor(token_ids, logits))
        spent.append(time.perf_counter() - started)
        return logits

    return timed


def bookkeeping(engine, processor):
    scheduler = served.start(
        served.Served(engine, for_engine(engine, lambda _: timing(processor))), Setup(WIDTH, STEPS, ROWS)
    )
    idle = served.start(served.Served(engine, for_engine(engine, lambda _: None)), Setup(WIDTH, STEPS, ROWS))
    clients = [Client('{"on": true}', tuple(range(n, n + 200)), n) for n in range(ROWS)]
    events = [*(Event("arrive", n) for n in range(ROWS)), *[Event("step")] * STEPS]
    ours, shares = Player(scheduler, records=False), []
    engines = Player(idle, records=False)
    for _ in zip(ours.play(clients, events), engines.play(clients, events), strict=True):
        # What the scheduler takes with nothing to run is the engine's part, and not the adapter's.
        shares.append((ours.seconds[-1] - engines.seconds[-1]) / sum(spent) - 1)
        spent.clear()
    return statistics.median(shares)


def seconds_of(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return time.perf_counter() - started


def min_p(token_ids, logits):
    return logits.masked_fill(logits.softmax(-1) < 1e-6, -torch.inf)


if __name__ == "__main__":
    torch.set_num_threads(1)
    words = BadWords(AutoTokenizer.from_pretrained("openai-community/gpt2"), ["the rain", "harbour"])
    for engine in ENGINES:
        shares = (
            f"{name} {bookkeeping(engine, each):.1%}"
            for name, each in (("BadWords", words), ("min-p", min_p))
        )
        print(f"{engine}: bookkeeping adds to {', '.join(shares)} (at most 10%)")
    for name in ("Vllm", "VllmV1", "Sglang", "Trtllm"):
        line = [
            "-m",
            "tokstress",
            "check",
            f"tokstress_scenarios.controls.engines:{name}",
            "--params",
            '{"ban": [5]}',
        ]
        ratios = [
            seconds_of(*line, "--params", '{"ban": [9]}') / seconds_of("-c", "import torch") for _ in range(3)
        ]
        print(f"a check of {name}: {statistics.median(ratios):.1f}x an import of torch (at most 6x)")
