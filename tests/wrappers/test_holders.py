"""`make_thread_safe` on an object that holds tokenizers."""

import functools
import threading
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe
from tokstress.wrappers._proxy import pool_of

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True, slots=True)
class Slotted:
    held: object

    def get(self):
        return self.held


def test_every_way_to_a_tokenizer_leads_to_one_safe_one_and_all_else_is_shared():
    tok, weights = builtin_tokenizer(), [0.5] * 10
    holder = SimpleNamespace(
        closure=lambda: tok,
        default=lambda own=tok: own,
        partial=functools.partial(lambda own: own, tok),
        cached=functools.lru_cache(lambda: tok),
        method=Slotted(tok).get,
        nested={"pair": Pair([tok], weights)},
    )
    holder.itself = holder
    safe = make_thread_safe(holder)
    found = [each() for each in (safe.closure, safe.default, safe.partial, safe.cached, safe.method)]
    assert pool_of(first := safe.nested["pair"].first[0])
    assert all(each is first for each in found)
    assert (safe.nested["pair"].second is weights, safe.itself is safe) == (True, True)
    assert holder.closure() is holder.nested["pair"].first[0] is tok


class Worker:
    def __init__(self):
        self._held, self.stop = builtin_tokenizer(), threading.Event()
        self.thread = threading.Thread(target=self._work)
        self.thread.start()

    def _work(self):
        self.stop.wait()


def test_what_would_go_on_using_the_original_is_refused():
    tok, worker = builtin_tokenizer(), Worker()
    try:
        for holder in (worker, SimpleNamespace(stream=(each for each in [tok]))):
            with pytest.raises(TypeError, match="would go on using the original"):
                make_thread_safe(holder)
    finally:
        worker.stop.set()
