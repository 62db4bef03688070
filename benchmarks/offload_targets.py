"""Holds `tokstress.offload` to its targets. Every figure is a ratio taken within this one run.

pip install '.[guided]' xgrammar
python benchmarks/offload_targets.py
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor as XgrammarProcessor

from tokstress.offload import CpuOffload, Guided, _masks

BATCH, WIDTH = 32, 128_256
SHARES = {"few": 0.0005, "half": 0.5, "most": 0.99}
NEW_TOKENS = 48
_PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 24}, "age": {"type": "integer", "maximum": 120}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
# Too long to finish, so that every row is constrained at every step and all runs make as many tokens.
SCHEMA = {"type": "array", "items": _PERSON, "minItems": 12}
NAMES = ["sailors", "bakers", "painters", "doctors", "poets", "farmers", "pilots", "teachers"]

Prepare = Callable[[], Callable[[], object]]
"""Does what is not timed, and returns what is."""


def interleaved(cases: dict[str, Prepare], rounds: int, clock: Callable[[], float]) -> dict[str, list[float]]:
    """Seconds for each case in each round. The order rotates, and a first round warms up."""
    names, seconds = list(cases), {name: [] for name in cases}
    for number in range(rounds + 1):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            work = cases[name]()
            started = clock()
            work()
            seconds[name].append(clock() - started)
    return {name: each[1:] for name, each in seconds.items()}


def report(what: str, one: list[float], other: list[float], at_most=None, at_least=None) -> None:
    low, median, high = statistics.quantiles([a / b for a, b in zip(one, other, strict=True)])
    line = f"  {what:<52}{median:5.2f}x ({low:.2f} to {high:.2f})"
    if at_most or at_least:
        goal = f"at most {at_most:.2f}" if at_most else f"at least {at_least:.2f}"
        line += f"  {goal}: {'met' if (at_least or 0) <= median <= (at_most or median) else 'MISSED'}"
    print(line, flush=True)


def masks(name: str, rounds: int, threads: int, clock: Callable[[], float]) -> None:
    """Every row has a mask of its own, the worst case for the cache. Both kernels use one thread."""
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    scores = torch.from_numpy(rng.standard_normal((BATCH, WIDTH), dtype=np.float32))
    bits = np.packbits(rng.random((BATCH, WIDTH)) < SHARES[name], axis=1, bitorder="little")
    words, scratch = torch.from_numpy(bits.view(np.int32)), scores.clone()

    def copy(threads: int):
        torch.set_num_threads(threads)
        scratch.copy_(scores)
        return lambda: scratch.copy_(scores)

    def ours(cached: bool):
        _masks.masked(scores, [row.tobytes() for row in bits])
        if not cached:
            _masks.cache.clear()
        rows = [row.tobytes() for row in bits]  # new objects, as the engine gives: the lookup is timed too
        return lambda: _masks.masked(scores, rows)

    def theirs():
        scratch.copy_(scores)
        return lambda: xgrammar.apply_token_bitmask_inplace(scratch, words, backend="cpu")

    theirs()()
    assert torch.equal(ours(True)(), scratch)
    assert torch.equal(ours(False)(), scratch)
    cases = {"cached": lambda: ours(True), "uncached": lambda: ours(False), "xgrammar": theirs}
    cases |= {"copy": lambda: copy(1)}
    seconds = interleaved(cases, rounds, clock)
    # Apart, because torch's idle threads spin for a while and would slow whatever came next.
    parallel = interleaved({"copy": lambda: copy(threads)}, rounds, clock)["copy"]
    times = ", ".join(f"{case} {statistics.median(each) * 1e3:.2f} ms" for case, each in seconds.items())
    print(f"{name} allowed ({SHARES[name]:.2%}): {times}")
    report("time of cached masks / one copy into a buffer", seconds["cached"], seconds["copy"], at_most=2)
    if threads > 1:
        report(f"time of cached masks / that copy on {threads} threads", seconds["cached"], parallel)
    target = None if name == "most" else 1
    report("time of uncached masks / xgrammar's kernel", seconds["uncached"], seconds["xgrammar"], target)


def generation(name: str, rounds: int, clock: Callable[[], float]) -> None:
    tok = AutoTokenizer.from_pretrained(name, padding_side="left")
    tok.pad_token = tok.eos_token
    model = AutoModelForCausalLM.from_pretrained(name)
    inputs = tok([f"A list of {each}, in JSON:" for each in NAMES], padding=True, return_tensors="pt")
    info = xgrammar.TokenizerInfo.from_huggingface(tok, vocab_size=model.config.vocab_size)
    compiler = xgrammar.GrammarCompiler(info)

    def run(processors: Callable[[], list]) -> Prepare:
        def work() -> None:
            output = model.generate(
                **inputs,
                logits_processor=processors(),  # made for each request, and timed
                max_new_tokens=NEW_TOKENS,
                eos_token_id=[],
                pad_token_id=tok.pad_token_id,
            )
            new = output[:, inputs.input_ids.shape[1] :]
            assert new.shape == (len(NAMES), NEW_TOKENS)
            outputs[processors] = new

        return lambda: work

    def their_processor() -> list:
        return [XgrammarProcessor(compiler.compile_json_schema(json.dumps(SCHEMA), any_whitespace=False))]

    outputs, makers = {}, {"unguided": list, "xgrammar": their_processor}
    makers["ours"] = lambda: [CpuOffload(Guided.json_schema(tok, SCHEMA))]
    seconds = interleaved({case: run(maker) for case, maker in makers.items()}, rounds, clock)
    for case in ("ours", "xgrammar"):
        assert all(text.startswith('[{"name":') for text in tok.batch_decode(outputs[makers[case]]))
        assert tok.eos_token_id not in outputs[makers[case]]
    tokens = len(NAMES) * NEW_TOKENS
    rates = ", ".join(f"{case} {tokens / statistics.median(each):.0f}" for case, each in seconds.items())
    print(f"{name}, batch {len(NAMES)}, tokens/s: {rates}")
    report("tokens/s of CpuOffload(Guided) / unguided", seconds["unguided"], seconds["ours"], at_least=0.9)
    report("tokens/s of xgrammar's processor / unguided", seconds["unguided"], seconds["xgrammar"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--mask-rounds", type=int, default=101, help="0 leaves that part out")
    parser.add_argument("--generation-rounds", type=int, default=12, help="0 leaves that part out")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="torch's")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; implies one thread")
    options = parser.parse_args()
    threads = 1 if options.cpu_time else options.threads
    clock = time.thread_time if options.cpu_time else time.perf_counter
    print(f"torch threads: {threads}; medians, with quartiles")
    for name in SHARES if options.mask_rounds else ():
        masks(name, options.mask_rounds, threads, clock)
    if options.generation_rounds:
        torch.set_num_threads(threads)
        generation(options.model, options.generation_rounds, clock)


if __name__ == "__main__":
    main()
