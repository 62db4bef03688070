"""What an adapter's bookkeeping costs beside its processors, and what a check of an engine's processor costs.

python benchmarks/engine_targets.py
"""

import statistics
import subprocess
import sys
import time

import torch
from transformers import AutoTokenizer

from tokstress._kinds.engines import served
from tokstress._kinds.engines.history import ENGINES, Client, Event, Setup
from tokstress._kinds.engines.playing import Player
from tokstress.offload import BadWords, for_engine

ROWS, WIDTH, STEPS = 64, 128_256, 40
SCORES = torch.randn(ROWS, WIDTH).mul(3).numpy()


def bare_loop(processor, step):
    """The processors' own work, with putting their results in the batch, on logits that are as new."""
    logits, token_ids = torch.from_numpy(SCORES.copy()), list(range(step))
    started = time.perf_counter()
    for row in logits:
        row.copy_(processor(token_ids, row))
    return time.perf_counter() - started


def steps(engine, processor):
    adapter = served.Served(engine, for_engine(engine, lambda _: processor))
    player = Player(served.start(adapter, Setup(WIDTH, STEPS, ROWS)), records=False)
    clients = [Client('{"on": true}', tuple(range(n, n + 200)), n) for n in range(ROWS)]
    for _ in player.play(clients, [*(Event("arrive", n) for n in range(ROWS)), *[Event("step")] * STEPS]):
        yield player.seconds[-1]


def bookkeeping(engine, processor):
    """What a step takes with nothing to run is the scheduler's part, and not the adapter's."""
    both = enumerate(zip(steps(engine, processor), steps(engine, None), strict=True))
    return statistics.median((ours - idle) / bare_loop(processor, step) - 1 for step, (ours, idle) in both)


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
