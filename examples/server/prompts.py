"""The server's tokenizing, apart from its sockets, so that tokstress can build it."""

import asyncio

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Prompts:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    async def encode(self, text, max_length=None):
        """The ids of a text, cut to `max_length` if there is one. A thread keeps the event loop free."""
        cut = max_length is not None
        return await asyncio.to_thread(self.tokenizer.encode, text, truncation=cut, max_length=max_length)


def load():
    return builtin_tokenizer("bpe")  # yours would be AutoTokenizer.from_pretrained(...)


def shared():
    """The bug: every request's thread uses the one tokenizer."""
    return Prompts(load())


def pooled():
    """The cure."""
    return Prompts(make_thread_safe(load()))
