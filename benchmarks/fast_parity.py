"""This benchmark looks for any difference between `fast` and the raw tokenizer.

python benchmarks/fast_parity.py [--texts 1000000] [--histories 2000] [--seed 0] [--model WORD]

The texts are those that the `parity.*` scenarios generate, shared out among eight real tokenizers. They are
sent alone, in batches and in pairs, with random options. Results must agree in every field, type, dtype and
shape, and so must errors. Histories add chats, long texts and changes to the tokenizer.

The shortcuts are taken at every length, so that short texts try them too. It exits 1 at a difference.
"""

import argparse
import copy
import os
import random
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch

from transformers import AutoTokenizer, logging

from tokstress._core.calls import Call
from tokstress._kinds.tokenizers import catalog, tokenizer
from tokstress._kinds.tokenizers.parity import texts
from tokstress._kinds.tokenizers.parity.calls import is_change, texts_in
from tokstress._kinds.tokenizers.parity.histories import Histories
from tokstress._kinds.tokenizers.parity.parity import results
from tokstress._subjects.kind import Samples
from tokstress.wrappers import make_thread_safe, shortcuts
from tokstress.wrappers._fast import bpe, encoder, engine, threads, unigram, wordpiece
from tokstress.wrappers._fast.encodings import LateEncoding

NAMES = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-mpnet-base-v2",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
TENSORS = [None, "np", "pt"] if find_spec("torch") else [None, "np"]
SAMPLES = Samples(catalog.TEXT, catalog.OTHER_TEXT, catalog.TEXT, [1], ["a"])
METHODS = ("__call__", "encode", "apply_chat_template")
CHANGED_ONE_IN = 300
"""A history with a change needs a new pair of tokenizers, which takes as long as hundreds of the others."""


@contextmanager
def at_any_length():
    """Make the tokenizers that are wrapped and used in this block take shortcuts on short texts too."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(encoder, "SHORTEST", 0))
        stack.enter_context(patch.object(threads, "_WORTH_HANDING_OVER", 0))
        for adapter in (bpe.Bpe, unigram.Unigram, wordpiece.WordPiece):
            stack.enter_context(patch.object(adapter, "fewest_characters", 0))
        yield


def random_arguments(rng, make_text):
    """Return the arguments of a call, and the number of texts in them."""
    shape = rng.choice(["text", "pair", "batch", "batch", "batch", "two batches", "pairs", "mixed"])
    size = 1 if shape in ("text", "pair") else rng.choice([1, 2, 5, 16, 32])
    first = [make_text() for _ in range(size)]
    if shape in ("text", "batch"):
        return (first[0] if shape == "text" else first,), size
    second = [make_text() for _ in range(size)]
    if shape == "pair":
        return (first[0], second[0]), 2
    if shape == "two batches":
        return (first, second), 2 * size
    pairs = [rng.choice([tuple, list])(each) for each in zip(first, second, strict=True)]
    if shape == "mixed":
        return ([*pairs, make_text()],), 2 * size + 1
    return (pairs,), 2 * size


def random_options(rng):
    options = {
        "padding": rng.choice([True, True, True, True, "max_length", False]),
        "truncation": rng.choice([True] * 12 + [False] * 6 + ["only_first", "only_second"]),
        "return_tensors": rng.choice(TENSORS),
    }
    # Most lengths cut nothing, since an id that is cut off is not compared.
    if options["truncation"] or options["padding"] == "max_length":
        options["max_length"] = rng.choice([512, 512, 256, rng.randint(5, 80)])
    rare = {
        "add_special_tokens": False,
        "pad_to_multiple_of": 8,
        "padding_side": rng.choice(["left", "right"]),
        "return_token_type_ids": rng.random() < 0.8,
        "return_attention_mask": rng.random() < 0.5,
        "return_length": True,
    }
    return options | {name: value for name, value in rare.items() if rng.random() < 0.12}


def described(value):
    """Return plain data that is equal only for values of the same type, dtype, shape and content."""
    if not hasattr(value, "dtype"):
        return type(value), repr(value)
    content = list(map(described, value)) if str(value.dtype) == "object" else value.tolist()
    return type(value), value.dtype, tuple(value.shape), content


def outcome(tok, args, options, with_offsets):
    """Return all that a call gives, and whether it took a shortcut."""
    try:
        result = tok(*args, **options)
    except Exception as error:
        return repr(error), False
    seen = [type(result), result.n_sequences, [(name, described(each)) for name, each in result.items()]]
    for each in result.encodings:
        seen += len(each), each.n_sequences, each.ids, each.type_ids, each.attention_mask
        if with_offsets:
            seen += each.tokens, each.offsets, each.word_ids, each.sequence_ids, each.special_tokens_mask
            seen.append([window.ids for window in each.overflowing])
    return seen, type(result.encodings[0]) is LateEncoding


def compare_calls(raw, make_text, text_count, rng):
    """Return the calls that differ, and counts of what was compared."""
    wrong, counts = [], Counter()
    encode_group = engine.Engine._encode_group

    def counting(self, group):
        counts["stretches encoded natively"] += len(group)
        return encode_group(self, group)

    with at_any_length(), patch.object(engine.Engine, "_encode_group", counting), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fast = make_thread_safe(raw, "fast")
        counts.clear()  # of the texts on which the engine was tried out
        while counts["texts"] < text_count:
            if counts["calls"] % 50 == 49:
                raw.truncation_side = fast.truncation_side = rng.choice(["left", "right"])
            (args, size), options = random_arguments(rng, make_text), random_options(rng)
            with_offsets = rng.random() < 0.03
            right, _ = outcome(raw, args, options, with_offsets)
            ours, took_a_shortcut = outcome(fast, args, options, with_offsets)
            counts["calls"] += 1
            if isinstance(right, str):  # its texts were not compared, so they do not count
                counts["calls that raise"] += 1
            else:
                counts["texts"] += size
                counts["shortcuts"] += took_a_shortcut
            if ours != right:
                wrong.append((args, options))
    return wrong, counts


def differing(raw, fast, calls):
    theirs, ours = (results(lambda each=each: each, calls) for each in (raw, fast))
    return [
        call
        for call, one, other in zip(calls, theirs, ours, strict=True)
        if one != other and not is_change(call)
    ]


def compare(raw, text_count, history_count, seed=0, counts=None):
    """Return the calls that differ. What was compared is added to `counts`."""
    rng = random.Random(seed)
    varied = [e for e in tokenizer.Tokenizer().calls(SAMPLES) if e.method in METHODS and texts_in(e)]
    chat = Call("apply_chat_template", (SAMPLES.messages,)) if raw.chat_template else None
    plain = [Call(each, (catalog.TEXT,)) for each in METHODS[:2]]
    histories = Histories(texts.material_of(raw, rng), rng, plain, varied, chat)
    makers = list(histories.kinds.values())
    wrong, counted = compare_calls(raw, lambda: rng.choice(makers)(), text_count, rng)
    if counts is not None:
        counts.update(counted)

    with at_any_length():
        fast = make_thread_safe(raw, "fast")
        wrong += differing(raw, fast, histories.sweep() + histories.long())
        for number in range(history_count):
            if number % CHANGED_ONE_IN == 0:
                calls = rng.choice(list(histories.changed()))
                wrong += differing(copy.deepcopy(raw), make_thread_safe(raw, "fast"), calls)
            else:
                calls = histories.growing() if number % 10 else histories.with_options()
                wrong += differing(raw, fast, calls)
    return wrong


def summary(counts):
    answered = counts["calls"] - counts["calls that raise"]
    return (
        f"{counts['texts']:,} texts in {answered:,} calls, "
        f"of which {counts['shortcuts'] / answered:.1%} took a shortcut; "
        f"{counts['stretches encoded natively']:,} stretches of text went through the engine; "
        f"{counts['calls that raise']:,} more calls raised; {counts['histories']:,} histories; "
        f"{counts['differences']} differences"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--texts", type=int, default=1_000_000)
    parser.add_argument("--histories", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="", metavar="WORD", help="try only models with this in the name")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    logging.set_verbosity_error()
    names, total = [each for each in NAMES if options.model in each], Counter()
    text_count, history_count = (-(-each // len(names)) for each in (options.texts, options.histories))
    for name in names:
        raw, counts = AutoTokenizer.from_pretrained(name), Counter(histories=history_count)
        if raw.pad_token is None:
            raw.pad_token = raw.eos_token
        used = shortcuts(make_thread_safe(raw, "fast"))["engine"]
        if not used:
            sys.exit(f"{name}: the engine is {used}")
        wrong = compare(raw, text_count, history_count, options.seed, counts)
        counts["differences"] = len(wrong)
        print(f"{name}, on {used.detail}: {summary(counts)}", flush=True)
        for call in sorted(map(ascii, wrong), key=len)[:3]:
            print(f"  {call}")
        total.update(counts)
    print(f"In all: {summary(total)}")
    sys.exit(1 if total["differences"] else 0)


if __name__ == "__main__":
    main()
