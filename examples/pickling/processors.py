"""Two ways in which a guided-decoding processor fails to reach a worker, each with its cure."""

from functools import lru_cache

import torch

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import with_cache


class OnlyDigits:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def allowed(self):
        return [index for token, index in self.tokenizer.get_vocab().items() if token.isdigit()]

    def __call__(self, token_ids, logits):
        banned = torch.ones(len(logits), dtype=torch.bool)
        banned[self.allowed()] = False
        return logits.masked_fill(banned.to(logits.device), -torch.inf)


def local_class():
    """To cache the vocabulary, it gives the tokenizer a class that is defined right here."""
    tokenizer = builtin_tokenizer()
    vocab = tokenizer.get_vocab()

    class CachedTokenizer(type(tokenizer)):
        def get_vocab(self):
            return vocab

    tokenizer.__class__ = CachedTokenizer
    return OnlyDigits(tokenizer)


def local_class_cured():
    return OnlyDigits(with_cache(builtin_tokenizer()))


def cached_method():
    """cloudpickle sends this class by value, but the cache in it only by name."""

    class Cached(OnlyDigits):
        @lru_cache(maxsize=8)  # noqa: B019
        def allowed(self):
            return super().allowed()

    return Cached(builtin_tokenizer())


def cached_method_cured():
    class Cached(OnlyDigits):
        ids = None

        def allowed(self):
            if self.ids is None:
                self.ids = super().allowed()
            return self.ids

    return Cached(builtin_tokenizer())
