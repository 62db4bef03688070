"""This benchmark holds the `fast` strategy to its targets.

python benchmarks/fast_targets.py [speed] [memory] [--tokenizers-1 PYTHON] [--model WORD]

A figure is the raw tokenizer's CPU time over another side's: the median of rounds in which the sides take
turns on the same texts. The texts are stretches of Python's own library, code and prose. No side is given a
text twice, and every side first encodes other texts for a while, as a running server has. Nothing runs in
parallel. Batches become torch tensors, or NumPy arrays where torch is missing.

The bare engine is fastokens or tokie by itself. It only makes ids, and they are not always right.
tokenizers 1.0 cannot be installed beside transformers, so `--tokenizers-1` names a Python that has it and
NumPy. It truncates and pads, and its rows are stacked into NumPy arrays.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import fastokens
import psutil
import tokie
from tokenizers import pre_tokenizers
from transformers import AutoTokenizer, logging

from tokstress.wrappers import make_thread_safe, shortcuts

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
ROBERTA, CROSS_ENCODER = "FacebookAI/roberta-base", "cross-encoder/ms-marco-MiniLM-L6-v2"
XLMR, T5 = "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
BATCH, PAIRS, ACCENTED = "32 texts to tensors", "32 pairs to tensors", "32 texts, not ASCII"
LONG, MEDIUM, SHORT, CHAT = "100,000 characters", "4,000 characters", "16 tokens", "next turn of a chat"
TARGETS = {
    MINILM: {BATCH: 8, ACCENTED: None, SHORT: 0.9},
    BERT: {BATCH: 8, MEDIUM: None, SHORT: 0.9},
    ROBERTA: {BATCH: 8, ACCENTED: None},
    XLMR: {BATCH: 4, ACCENTED: None},
    T5: {BATCH: 4, MEDIUM: None, SHORT: 0.9},
    CROSS_ENCODER: {PAIRS: 6},
    SMOL: {LONG: 35, MEDIUM: 20, CHAT: 10, SHORT: 0.9},
    GPT2: {LONG: 35, MEDIUM: 20, CHAT: 10, SHORT: 0.9},
}
COLUMNS = ("fast", "bare engine", "tokenizers 1.0")
TENSORS = "pt" if find_spec("torch") else "np"
ROUNDS, WARM_UP_ROUNDS = 31, 5
TURNS, QUESTION, ANSWER = 40, 200, 700
PIECES = 1_000_000
CACHE_BYTES = 64 << 20

TOKENIZERS_1 = """
import json, sys, time
import numpy, tokenizers

tokenizers.set_max_threads(1)
path, max_length, pad_id, *fields = sys.argv[1:]
tok = tokenizers.Tokenizer.from_file(path).compile()

def encode(given):
    if isinstance(given, str):
        encoding = tok.encode(given, padding=None, truncation=None)
        return [getattr(encoding, field) for field in fields]
    padding, truncation = tokenizers.Padding(pad_id=int(pad_id)), tokenizers.Truncation(int(max_length))
    rows = tok.encode_batch(given, padding=padding, truncation=truncation)
    return [
        numpy.array([numpy.from_dlpack(getattr(row, field + "_dlpack")) for row in rows], numpy.int64)
        for field in fields
    ]

for line in sys.stdin:
    inputs = json.loads(line)
    started = time.process_time()
    for each in inputs:
        encode(each)
    print(time.process_time() - started, flush=True)
"""


class Texts:
    """Each method returns the inputs of one round."""

    def __init__(self):
        library = Path(sysconfig.get_path("stdlib"))
        files = [*sorted(library.glob("*.py")), *sorted(library.glob("[a-r]*/*.py"))]
        self._all, self._at = "".join(each.read_text(errors="ignore") for each in files), 0
        self._rng = random.Random(0)

    def take(self, characters):
        self._at += characters
        assert self._at < len(self._all)
        return self._all[self._at - characters : self._at]

    def passages(self):
        return [self.take(self._rng.randint(200, 1500)) for _ in range(32)]

    def round_of(self, workload):
        if workload == BATCH:
            return [self.passages()]
        if workload == ACCENTED:  # typeset quotes, and an accent in about one word of ten
            return [[each.replace("'", "\u2019").replace("re", "r\xe9") for each in self.passages()]]
        if workload == PAIRS:
            query = self.take(60)
            return [[(query, each) for each in self.passages()]]
        if workload == SHORT:
            return [" ".join(self.take(200).split())[:60] for _ in range(100)]
        return [self.take(100_000)] if workload == LONG else [self.take(4000) for _ in range(5)]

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


def timed(call):
    """Make a side: a function from a round's inputs to the CPU time that they take."""

    def side(inputs):
        started = time.process_time()
        for each in inputs:
            call(each)
        return time.process_time() - started

    return side


def as_a_server_calls(tok):
    def call(given):
        if isinstance(given, str):
            return tok(given)
        return tok(given, padding=True, truncation=True, return_tensors=TENSORS)

    return timed(call)


def bare_engine(path):
    described = json.loads(path.read_text())
    if described["model"]["type"] == "BPE":
        vocabulary = described["model"]["vocab"]
        for byte in pre_tokenizers.ByteLevel.alphabet():  # fastokens refuses a vocabulary that lacks one
            vocabulary.setdefault(byte, len(vocabulary))
        engine = fastokens.Tokenizer.from_json_str(json.dumps(described | {"post_processor": None}))
    else:
        engine = tokie.Tokenizer.from_json(str(path))

    def call(given):
        if isinstance(given, str):
            return engine.encode(given, False).ids
        texts = [text for item in given for text in ([item] if isinstance(item, str) else item)]
        return [engine.encode_batch_flat([text], False) for text in texts]

    return timed(call)


def tokenizers_1(python, path, raw, stack):
    fields = ["ids", "attention_mask"]
    if "token_type_ids" in raw.model_input_names:
        fields.append("type_ids")
    command = [python, "-c", TOKENIZERS_1, path, str(raw.model_max_length), str(raw.pad_token_id), *fields]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(child)

    def side(inputs):
        print(json.dumps(inputs), file=child.stdin, flush=True)
        return float(child.stdout.readline())

    return side


def measure(sides, next_round):
    """Return the raw seconds for one call, and each other side's ratio.

    `next_round` returns what each side is first shown off the clock, and then what it is timed on.
    """
    seconds = {name: [] for name in sides}
    for number in range(WARM_UP_ROUNDS + ROUNDS):
        before, inputs = next_round()
        for name, side in list(sides.items())[:: -1 if number % 2 else 1]:
            side(before)
            seconds[name].append(side(inputs) / len(inputs))
    seconds = {name: each[WARM_UP_ROUNDS:] for name, each in seconds.items()}
    raw = seconds.pop("raw")
    ratios = {
        name: statistics.median(theirs / ours for theirs, ours in zip(raw, each, strict=True))
        for name, each in seconds.items()
    }
    return statistics.median(raw), ratios


def print_row(name, workload, raw_seconds, ratios):
    target = TARGETS[name][workload]
    verdict = "" if target is None else f"{target}x: {'met' if ratios['fast'] >= target else 'MISSED'}"
    cells = [f"{ratios[each]:.2f}x" if each in ratios else "" for each in COLUMNS]
    others = ", ".join(f"{side} {ratio:.2f}x" for side, ratio in ratios.items() if side not in COLUMNS)
    row = [name.partition("/")[2], workload, f"{raw_seconds * 1e3:.3f}", *cells, verdict, others]
    print(f"| {' | '.join(row)} |", flush=True)


def measure_chat(raw, fast, texts):
    def next_round():
        chat = [{"role": "user", "content": texts.take(QUESTION)}]
        chat += [message for _ in range(TURNS - 1) for message in texts.turn()]
        return [chat], [chat + texts.turn()]

    caching = make_thread_safe(raw, "fast", cache_bytes=CACHE_BYTES)
    sides = {
        "raw": timed(raw.apply_chat_template),
        "fast": timed(fast.apply_chat_template),
        "with cache_bytes": timed(caching.apply_chat_template),
        "the template alone": timed(lambda chat: raw.apply_chat_template(chat, tokenize=False)),
    }
    return measure(sides, next_round)


def speed_of(name, python, stack):
    # A wrapper shares its argument's model, whose table of words would help whichever side goes second.
    raw, argument, texts = load(name), load(name), Texts()
    started = time.process_time()
    fast = make_thread_safe(argument, "fast")
    note = f"{name}: wrapped in {time.process_time() - started:.2f} s; engine {shortcuts(fast)['engine']}"
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tokenizer.json")
    unset = {"truncation": None, "padding": None}
    path.write_text(json.dumps(json.loads(raw.backend_tokenizer.to_str()) | unset))

    # tokie keeps one table of words for each thread, so the bare engine would empty that of `fast`.
    engine, thread = bare_engine(path), stack.enter_context(ThreadPoolExecutor(1))
    sides = {
        "raw": as_a_server_calls(raw),
        "fast": as_a_server_calls(fast),
        "bare engine": lambda inputs: thread.submit(engine, inputs).result(),
    }
    if python:
        sides["tokenizers 1.0"] = tokenizers_1(python, path, raw, stack)
    for workload in TARGETS[name]:
        if workload == CHAT:
            print_row(name, workload, *measure_chat(raw, fast, texts))
            continue
        # This shows what a short call costs when it takes no shortcut.
        extra = {"queue": as_a_server_calls(make_thread_safe(load(name)))} if workload == SHORT else {}
        print_row(name, workload, *measure(sides | extra, lambda each=workload: ([], texts.round_of(each))))
    return note


def speed(options):
    print(f"| tokenizer | workload | raw, ms | {' | '.join(COLUMNS)} | target | also |\n{'|---' * 8}|")
    notes = []
    for name in TARGETS:
        if options.model in name:
            with ExitStack() as stack:
                notes.append(speed_of(name, options.tokenizers_1, stack))
    print(f"\nBatches were made with return_tensors={TENSORS!r}.", *notes, sep="\n")


def growth(name, cache_bytes):
    """Return by how many MiB a process grows over many distinct pieces of text."""
    fast = make_thread_safe(load(name), "fast", cache_bytes=cache_bytes)
    source, process = Texts().take(2_000_000), psutil.Process()
    # Loading leaves freed memory behind, in which a cache would hide; fill it first.
    ballast, resident = [], process.memory_info().rss
    while process.memory_info().rss < resident + 2**25:
        ballast.append([bytes([1]) * size for size in (24, 200, 1000, 50_000) for _ in range(16)])
    resident = process.memory_info().rss
    for start in range(0, PIECES, 50):
        fast("".join(f"{fast.eos_token or ''}{n} {stretch(source, n)}" for n in range(start, start + 50)))
    gc.collect()
    return (process.memory_info().rss - resident) / 2**20


def stretch(source, number):
    start = number * 97 % (len(source) - 300)
    return source[start : start + 20 + number % 280]


def in_a_new_process(function, *args):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, logging.set_verbosity_error) as pool:
        return pool.submit(function, *args).result()


def memory(options):
    engines = {name: in_a_new_process(growth, name, 0) for name in (SMOL, BERT, T5)}
    for name, grown in engines.items():
        print(f"{name}, {PIECES:,} pieces: the engine grew by {grown:.0f} MiB")
    cache = in_a_new_process(growth, SMOL, CACHE_BYTES) - engines[SMOL]
    print(f"{SMOL}: the cache took {cache:.0f} MiB; at most 64: {'met' if cache <= 64 else 'MISSED'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["speed", "memory"])
    parser.add_argument("--tokenizers-1", metavar="PYTHON", help="a Python that has tokenizers 1.0 and NumPy")
    parser.add_argument("--model", default="", metavar="WORD", help="time only models with this in the name")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    logging.set_verbosity_error()
    for name in options.parts:
        {"speed": speed, "memory": memory}[name](options)


if __name__ == "__main__":
    main()
