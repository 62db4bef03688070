"""Holds the `fast` strategy to its targets. Every time is a ratio to the raw tokenizer in this one run.

python benchmarks/fast_targets.py [speed] [memory]

Texts are stretches of Python's own library, prose and code, and no side is given one twice.
"""

import argparse
import gc
import multiprocessing
import statistics
import sysconfig
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from transformers import AutoTokenizer, logging

from tokstress.wrappers import make_thread_safe, shortcuts

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
OTHERS = ("google-bert/bert-base-uncased", "google-t5/t5-small")
ROUNDS = 31
TURNS, QUESTION, ANSWER = 40, 200, 700
PIECES = 1_000_000
CACHE_BYTES = 64 << 20


class Texts:
    def __init__(self):
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        files += sorted(Path(sysconfig.get_path("stdlib")).glob("[a-r]*/*.py"))
        self._all, self._at = "".join(each.read_text(errors="ignore") for each in files), 0

    def take(self, characters):
        self._at += characters
        assert self._at < len(self._all)
        return self._all[self._at - characters : self._at]

    def turn(self):
        return [
            {"role": "assistant", "content": self.take(ANSWER)},
            {"role": "user", "content": self.take(QUESTION)},
        ]


def load(name):
    tok = AutoTokenizer.from_pretrained(name)
    if name == GPT2:  # it has no template of its own
        tok.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
        tok.chat_template = AutoTokenizer.from_pretrained(SMOL).chat_template
    return tok


def compare(what, target, sides, make, rounds=ROUNDS):
    """`make` gives what each side is first shown off the clock, and then what it is timed on."""
    seconds = {name: [] for name in sides}
    for number in range(rounds):
        before, timed = make()
        for name, call in list(sides.items())[:: -1 if number % 2 else 1]:
            list(map(call, before))
            started = time.perf_counter()
            for each in timed:
                call(each)
            seconds[name].append((time.perf_counter() - started) / len(timed))
    raw = seconds.pop("raw")
    ratios = {
        name: statistics.median(a / b for a, b in zip(raw, each, strict=True))
        for name, each in seconds.items()
    }
    figures = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
    verdict = "met" if ratios["fast"] >= target else "MISSED"
    print(
        f"  {what:<22} raw {statistics.median(raw) * 1e3:6.2f} ms; {figures}; at least {target}x: {verdict}"
    )


def speed():
    for name in (SMOL, GPT2, *OTHERS):
        speed_of(name)


def speed_of(name):
    raw, texts = load(name), Texts()
    started = time.perf_counter()
    fast = make_thread_safe(raw, "fast")
    print(f"{name}: wrapped in {time.perf_counter() - started:.2f} s; {shortcuts(fast)}")
    sides = {"raw": raw, "fast": fast}
    compare(
        "16 tokens",
        0.9,
        sides,
        lambda: ([], [" ".join(texts.take(200).split())[:60] for _ in range(100)]),
        101,
    )
    if name in OTHERS:
        compare("4,000 characters", 0.9, sides, lambda: ([], [texts.take(4000) for _ in range(5)]))
        return
    # An engine of its own, or it would find each word in the table that `fast` has just filled.
    native = make_thread_safe(raw, "fast")._tokstress_pool.shortcuts._latest[1].engine._native
    sides["bare engine"] = lambda text: native.encode(text).ids
    compare("100,000 characters", 10, sides, lambda: ([], [texts.take(100_000)]), 21)
    compare("4,000 characters", 5, sides, lambda: ([], [texts.take(4000) for _ in range(5)]))

    def next_turn():
        chat = [{"role": "user", "content": texts.take(QUESTION)}]
        chat += [message for _ in range(TURNS - 1) for message in texts.turn()]
        return [chat], [chat + texts.turn()]

    wrapped = {
        "raw": raw,
        "fast": make_thread_safe(raw, "fast", cache_bytes=CACHE_BYTES),
        "with no cache": fast,
    }
    chats = {name: each.apply_chat_template for name, each in wrapped.items()}
    chats["template alone"] = lambda chat: raw.apply_chat_template(chat, tokenize=False)
    compare("next turn of a chat", 10, chats, next_turn)


def growth(cache_bytes):
    fast, texts, process = (
        make_thread_safe(load(SMOL), "fast", cache_bytes=cache_bytes),
        Texts(),
        psutil.Process(),
    )
    # Loading leaves freed memory behind, in which a cache would hide; fill it first.
    ballast, resident = [], process.memory_info().rss
    while process.memory_info().rss < resident + 2**25:
        ballast.append([bytes([1]) * size for size in (24, 200, 1000, 50_000) for _ in range(16)])
    pool, resident = texts.take(2_000_000), process.memory_info().rss
    for start in range(0, PIECES, 50):
        fast("".join(f"<|im_start|>{n} {cut(pool, n)}" for n in range(start, start + 50)))
    gc.collect()
    return (process.memory_info().rss - resident) / 2**20


def cut(pool, number):
    start = number * 97 % (len(pool) - 300)
    return pool[start : start + 20 + number % 280]


def memory():
    grown = []
    for cache_bytes in (0, CACHE_BYTES):  # each in a new process, so that neither reuses the other's memory
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), logging.set_verbosity_error
        ) as pool:
            grown.append(pool.submit(growth, cache_bytes).result())
    engine, cache = grown[0], grown[1] - grown[0]
    verdict = "met" if cache <= 64 else "MISSED"
    print(f"{PIECES:,} pieces: engine {engine:.0f} MiB, cache {cache:.0f} MiB; at most 64: {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "memory"])
    logging.set_verbosity_error()
    for name in parser.parse_args().parts:
        {"speed": speed, "memory": memory}[name]()


if __name__ == "__main__":
    main()
