"""What the pickles in `wrappers/` hold. To store those of a release, with its `harness` on the path:

PYTHONPATH=RELEASE/harness:RELEASE/scenarios python -c 'import stored_subjects as s; s.store("wrappers/NAME")'
"""

import gzip
import pickle
from pathlib import Path

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tokstress import wrappers

WORDS = ["<unk>", "<s>", "the", "boats", "come", "back", "before", "rain", "<", "s", ">"]


def bare():
    backend = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.add_special_tokens(["<s>"])
    return backend


def splitting():
    backend = bare()
    backend.encode_special_tokens = True
    return backend


def fast():
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bare(), unk_token="<unk>", pad_token="<s>")


def changed(tok):
    tok.add_tokens(["<new>"])
    tok.truncation_side = "left"
    return tok


class Wrapper:
    def __init__(self):
        self.tokenizer, self.backend, self.calls = changed(fast()), splitting(), 7

    def encode(self, text, **options):
        self.calls += 1
        return self.tokenizer.encode(text, **options)


class Subclass(transformers.PreTrainedTokenizerFast):
    def shout(self, text):
        return self.encode(text.lower())


class Holder:
    def __init__(self):
        self.tokenizer = changed(fast())

    def count(self, text):
        return len(self.tokenizer.encode(text))


class CountingHolder(Holder):
    calls = 7

    def count(self, text):
        self.calls += 1
        return super().count(text)


def shapes():
    safe = wrappers.make_thread_safe
    for strategy in ("queue", "thread-local", "lock", "deepcopy-queue"):
        yield strategy, changed(safe(fast(), strategy))
    yield "size", changed(safe(fast(), size=3))
    yield "cached", changed(wrappers.with_cache(fast()))
    yield "asyncio", wrappers.AsyncTokenizer(changed(fast()), workers=2)
    yield "slow", changed(safe(transformers.ByT5Tokenizer(extra_ids=0)))
    yield "bare", safe(splitting())
    yield "wrapper", safe(Wrapper())
    yield "subclass", safe(changed(Subclass(tokenizer_object=bare(), unk_token="<unk>")))
    yield (
        "processor",
        safe(transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), changed(fast()))),
    )
    if hasattr(wrappers, "shortcuts"):
        yield "fast", changed(safe(fast(), "fast"))
        yield "fast with a cache", changed(safe(fast(), "fast", cache_bytes=1000))
        yield "holder", safe(Holder())
        yield "counting holder", safe(CountingHolder())


def store(name):
    Path(f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(dict(shapes())), mtime=0))
