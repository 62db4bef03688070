"""Holds `protect` to its targets. Every figure is a ratio to the unsafe tokenizer, within this one run.

python benchmarks/protect_targets.py

One tokenizer is timed in short turns, with the hooks on and off by turns, so both sides meet the same noise.
"""

import argparse
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from protection_switch import Switch
from transformers import AutoTokenizer, logging

from tokstress._bench.comparison import WORDS

PLAIN, CUT = {}, {"truncation": True, "max_length": 512}
WORKLOADS = [
    # What it is, tokens, threads, calls by each in a turn, the options that they alternate, the target.
    ("16 tokens, 1 thread", 16, 1, 600, [PLAIN], 0.90),
    ("1,000 tokens, 8 threads, equal options", 1000, 8, 16, [PLAIN], 0.95),
    ("1,000 tokens, 8 threads, half truncated", 1000, 8, 16, [PLAIN, CUT], 0.85),
]


def text_of(tok, tokens):
    words = random.Random(0).choices(WORDS, k=tokens)
    return tok.decode(tok(" ".join(words), add_special_tokens=False)["input_ids"][:tokens])


def seconds_of(threads, tok, text, count, calls, options):
    barrier = threading.Barrier(count)

    def work(number):
        barrier.wait()
        started = time.perf_counter()
        for call in range(calls):
            try:
                tok(text, **options[(number + call) % len(options)])
            except RuntimeError as error:  # the unsafe side, before tokenizers 0.23; that only flatters it
                if "borrowed" not in str(error):
                    raise
        return started, time.perf_counter()

    starts, ends = zip(*threads.map(work, range(count)), strict=True)
    return max(ends) - min(starts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="openai-community/gpt2")
    parser.add_argument("--rounds", type=int, default=41)
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    tok, switch = AutoTokenizer.from_pretrained(arguments.target), Switch()
    for what, tokens, count, calls, options, target in WORKLOADS:
        text, ratios = text_of(tok, tokens), []
        with ThreadPoolExecutor(count) as threads:
            for number in range(arguments.rounds):
                seconds = {}
                for on in (False, True) if number % 2 else (True, False):
                    switch.turn(on=on)
                    seconds_of(threads, tok, text, count, max(2, calls // 8), options)  # to warm up
                    seconds[on] = seconds_of(threads, tok, text, count, calls, options)
                ratios.append(seconds[False] / seconds[True])
        low, median, high = statistics.quantiles(ratios)
        verdict = "met" if median >= target else "MISSED"
        print(f"{what:<42}{median:5.2f}x ({low:.2f} to {high:.2f})  at least {target:.2f}: {verdict}")


if __name__ == "__main__":
    main()
