"""Looks for any difference between `fast` and the raw tokenizer, on what the `parity.*` scenarios generate.

python benchmarks/fast_parity.py [--texts 1000000] [--histories 10000]

Both numbers are shared out among the tokenizers. The shortcuts are taken at every length, so that a short
text tries them too. It exits 1 at a difference.
"""

import argparse
import copy
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle

from transformers import AutoTokenizer, logging

from tokstress._core.calls import Call
from tokstress._kinds.tokenizers import catalog, tokenizer
from tokstress._kinds.tokenizers.parity import texts
from tokstress._kinds.tokenizers.parity.calls import is_change, texts_in
from tokstress._kinds.tokenizers.parity.histories import Histories
from tokstress._kinds.tokenizers.parity.parity import results
from tokstress._subjects.kind import Samples
from tokstress.wrappers import make_thread_safe, shortcuts
from tokstress.wrappers._fast import encoder

NAMES = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "openai/whisper-tiny",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
)
SAMPLES = Samples(catalog.TEXT, catalog.OTHER_TEXT, catalog.TEXT, [1], ["a"])
METHODS = ("__call__", "encode", "apply_chat_template")
CHANGED_ONE_IN = 300
"""A history with a change needs a new pair of tokenizers, which takes as long as hundreds of the others."""


def differing(raw, fast, calls):
    theirs, ours = (results(lambda each=each: each, calls) for each in (raw, fast))
    return [
        call
        for call, one, other in zip(calls, theirs, ours, strict=True)
        if one != other and not is_change(call)
    ]


def compare(raw, text_count, history_count, seed=0):
    """The calls that differ."""
    rng, fast = random.Random(seed), make_thread_safe(raw, "fast")
    varied = [e for e in tokenizer.Tokenizer().calls(SAMPLES) if e.method in METHODS and texts_in(e)]
    chat = Call("apply_chat_template", (SAMPLES.messages,)) if raw.chat_template else None
    plain = [Call(each, (catalog.TEXT,)) for each in METHODS[:2]]
    histories = Histories(texts.material_of(raw, rng), rng, plain, varied, chat)
    made = (make() for make, _ in zip(cycle(histories.kinds.values()), range(text_count)))
    wrong = [Call("encode", (each,)) for each in made if fast.encode(each) != raw.encode(each)]
    wrong += differing(raw, fast, histories.sweep() + histories.long())
    for number in range(history_count):
        if number % CHANGED_ONE_IN == 0:
            calls = rng.choice(list(histories.changed()))
            wrong += differing(copy.deepcopy(raw), make_thread_safe(raw, "fast"), calls)
        else:
            wrong += differing(raw, fast, histories.growing() if number % 10 else histories.with_options())
    return wrong


def of_one(name, text_count, history_count):
    logging.set_verbosity_error()
    encoder.SHORTEST, raw = 0, AutoTokenizer.from_pretrained(name)
    wrong = compare(raw, text_count, history_count)
    on = [key for key, each in shortcuts(make_thread_safe(raw, "fast")).items() if each]
    done = f"{text_count:,} texts, {history_count:,} histories"
    print(f"{name} ({', '.join(on)}): {done}, {len(wrong)} differences {wrong[:3] or ''}", flush=True)
    return len(wrong)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=1_000_000)
    parser.add_argument("--histories", type=int, default=10_000)
    options = parser.parse_args()
    shares = [[-(-each // len(NAMES))] * len(NAMES) for each in (options.texts, options.histories)]
    with ProcessPoolExecutor(2) as pool:
        sys.exit(any([*pool.map(of_one, NAMES, *shares)]))


if __name__ == "__main__":
    main()
