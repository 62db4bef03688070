"""Compares the grammar engines that `Guided` could stand on, in CPU time on one thread.

pip install llguidance outlines-core xgrammar
python benchmarks/grammar_engines.py
"""

import argparse
import json
import re
import statistics
import time

import llguidance
import llguidance.hf
import llguidance.numpy
import numpy as np
import outlines_core
import xgrammar
from outlines_core.json_schema import build_regex_from_schema
from transformers import AutoTokenizer

PERSON = {"name": "Ada King", "age": 36, "tags": ["engines", "notes"]}
NESTED = {"a": {"b": {"c": {"d": {"e": [1, {"f": None}]}}}}}


def person(**limits: int) -> dict:
    text = {"type": "string", **limits}
    fields = {"name": text, "age": {"type": "integer"}, "tags": {"type": "array", "items": text}}
    return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}


CASES = {
    "three fields": (person(), PERSON),
    "with maxLength 40": (person(maxLength=40), PERSON),
    "any object, 6 deep": ({"type": "object"}, NESTED),
}


# Each engine gives a compiler. A compiled schema gives (fill the mask, take a token) for a new sequence.
def with_llguidance(tokenizer, mask):
    table = llguidance.hf.from_tokenizer(tokenizer)

    def compiled(schema):
        first = llguidance.LLMatcher(table, llguidance.LLMatcher.grammar_from_json_schema(schema))

        def start():
            matcher = first.deep_copy()
            return lambda: llguidance.numpy.fill_next_token_bitmask(matcher, mask), matcher.consume_token

        return start

    return compiled


def with_xgrammar(tokenizer, mask):
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer), max_threads=1)

    def compiled(schema):
        grammar = compiler.compile_json_schema(schema, strict_mode=False)

        def start():
            matcher = xgrammar.GrammarMatcher(grammar)
            return lambda: matcher.fill_next_token_bitmask(mask), matcher.accept_token

        return start

    return compiled


def with_outlines(tokenizer, mask):
    table, spellings = llguidance.hf.from_tokenizer(tokenizer), {}
    for token in set(range(len(tokenizer))) - set(tokenizer.all_special_ids):
        spellings.setdefault(table.decode_bytes([token]), []).append(token)
    vocabulary = outlines_core.Vocabulary(tokenizer.eos_token_id, spellings)

    def compiled(schema):
        index = outlines_core.Index(build_regex_from_schema(schema), vocabulary)

        def start():
            guide = outlines_core.Guide(index)
            return (
                lambda: guide.write_mask_into(mask.ctypes.data, mask.size, 4),
                lambda token: guide.advance(token, return_tokens=False),
            )

        return start

    return compiled


def microseconds_per_step(start, tokens, mask) -> float | None:
    """None if the engine bans a token of this valid document."""
    fill, take = start()
    started = time.process_time()
    for token in tokens:
        fill()
        if not int(mask[0, token // 32]) >> token % 32 & 1:
            return None
        take(token)
    return (time.process_time() - started) / len(tokens) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", nargs="?", default="openai-community/gpt2")
    parser.add_argument("--engines", default="", help="a regex that picks some of them")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    mask = np.zeros((1, (len(tokenizer) + 31) // 32), np.int32)
    engines = {"llguidance": with_llguidance, "xgrammar": with_xgrammar, "outlines-core": with_outlines}
    print(f"{'engine':<15}{'schema':<21}{'compile, ms':>12}{'first use, us/step':>20}{'later, us/step':>16}")
    for name, engine in engines.items():
        if not re.search(options.engines, name):
            continue
        compiled = engine(tokenizer, mask)
        for case, (schema, document) in CASES.items():
            tokens = tokenizer.encode(json.dumps(document), add_special_tokens=False)
            started = time.process_time()
            start = compiled(json.dumps(schema))
            line = f"{name:<15}{case:<21}{(time.process_time() - started) * 1e3:12.1f}"
            first, *later = (microseconds_per_step(start, tokens, mask) for _ in range(21))
            steps = (
                "   bans a valid document"
                if first is None
                else f"{first:20.0f}{statistics.median(later):16.0f}"
            )
            print(line + steps, flush=True)


if __name__ == "__main__":
    main()
