"""What a mutant is checked as: our wrappers and offload, in the ways in which servers use them."""

import asyncio
import functools
import threading

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, make_thread_safe, with_cache
from tokstress_scenarios.controls.pools import safe_processor as processor  # noqa: F401
from tokstress_scenarios.controls.raw import translator


def pool():
    """Small, so that callers wait; of a translator, whose calls change the most."""
    return with_cache(make_thread_safe(translator(), size=2))


def uncopyable():
    (tokenizer := builtin_tokenizer()).lock = threading.Lock()
    return make_thread_safe(tokenizer, "lock")


def deep_copies():
    return make_thread_safe(builtin_tokenizer(), "deepcopy-queue")


class _Awaited:
    def __init__(self):
        self._tokenizer = builtin_tokenizer()

    async def encode(self, text, **options):
        return await asyncio.to_thread(self._tokenizer.encode, text, **options)


def coroutines():
    return make_thread_safe(_Awaited())


class Leases:
    def __init__(self):
        self._tokenizer = AsyncTokenizer(builtin_tokenizer())

    async def encode(self, text, **options):
        return await self._tokenizer.leased(lambda own: own.encode(text, **options))


@functools.cache
def _tokenizer():
    return make_thread_safe(builtin_tokenizer())


def guided():
    from tokstress.offload import CpuOffload, Guided

    return CpuOffload(Guided.regex(_tokenizer(), "([a-z]{2,5} )+"))


def shared_by_row():
    from tokstress.offload import Guided

    one = Guided.regex(_tokenizer(), "([a-z]{2,5} )+")
    return lambda token_ids, logits: one(list(map(int, token_ids)), logits.view(len(logits)))


def bad_words():
    from tokstress.offload import BadWords

    return BadWords(_tokenizer(), ["the rain", "harbour"])
