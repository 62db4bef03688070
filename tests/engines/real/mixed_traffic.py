"""Good and bad requests, and the factory of their processors."""

import functools
import json

from transformers import AutoTokenizer

from tokstress.offload import BadWords, Guided

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 12
_AGE = {
    "type": "object",
    "properties": {"age": {"enum": [31, 42]}},
    "required": ["age"],
    "additionalProperties": False,
}
# Each is a little shorter than a block of vLLM's cache. They repeat themselves, so that drafts are made.
_COUNTING = "one two three four five six, " * 3 + "one two three four five"
_PRESIDENTS = "The President of the United States lives here. " * 2 + "We met the President of the"
_PEOPLE = 'Ann: {"age": 31} Bob: {"age": 42} Cy: {"age": 31} Di:'

GOOD = {
    "guided": (_PEOPLE, {"json": json.dumps(_AGE)}),
    "bad words": (_PRESIDENTS, {"words": ["United States"]}),
    "stateful": (_COUNTING, {"every": 4}),
    "plain": (_COUNTING, {}),
}
FAILS_HALF_WAY = {
    "raises": (_COUNTING, {"every": 4, "raise_at": 2}),
    "cannot be spelt": ("Say a:", {"pattern": r"a\x04"}),
}
MALFORMED = {"malformed": (_PEOPLE, {"json": "{nope"})}


@functools.cache
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


class BansTheLeader:
    """At every so many calls. It counts them, so it goes wrong if a step is repeated or left out."""

    def __init__(self, every, raise_at):
        self.every, self.raise_at, self.calls = every, raise_at, 0

    def __call__(self, token_ids, logits):
        if self.calls == self.raise_at:
            raise RuntimeError("this request was told to fail")
        self.calls += 1
        if self.calls % self.every == 0:
            logits[logits.argmax()] = -float("inf")
        return logits


def processors(params):
    if "json" in params:
        return Guided.json_schema(tokenizer(), params["json"])
    if "pattern" in params:
        return Guided.regex(tokenizer(), params["pattern"])
    if "words" in params:
        return BadWords(tokenizer(), params["words"])
    return BansTheLeader(params["every"], params.get("raise_at")) if "every" in params else None
