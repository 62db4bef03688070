"""The locks, copies and fork hooks that only a rare moment needs."""

import os

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

from tokstress.offload import Guided, _crossing, _grammar
from tokstress.offload._cache import Cache
from tokstress.offload._ids import packed
from tokstress.offload._request import Request

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


@pytest.mark.parametrize("work", [lambda c: c.get("old"), lambda c: c.put("new", 3, 3)], ids=["get", "put"])
def test_a_full_cache_keeps_its_bound_and_its_count_beside_an_eviction(at_each_line, work):
    def full():
        (cache := Cache(most_entries=1, most_bytes=100)).put("old", 1, 1)
        return cache

    for cache in at_each_line(full, work, lambda cache: cache.put("other", 2, 2), "_cache.py"):
        assert [size for _, size in cache._entries.values()] == [cache.size]


def test_a_row_may_go_back_while_another_thread_adds_rows(at_each_line):
    def under_way():
        request = Request()
        for ids in ([1], [1, 2], [1, 2, 3], [1, 2, 3, 4], [1, 5], [1, 6]):
            request.split([packed(ids)], advice="")
        return request

    def step(*ids):
        return lambda request: request.split([packed(ids)], advice="")

    for request in at_each_line(under_way, step(1, 2, 7), step(1, 8), "_request.py"):
        assert {packed([1, 2, 7]), packed([1, 8])} <= request._seen.keys()


def in_a_child(is_right):
    if not (pid := os.fork()):
        try:
            os._exit(not is_right())
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0


def test_a_child_drops_the_engines_objects_only_if_a_thread_may_have_held_their_locks(tok):
    compiled = _grammar.compiled(Guided.regex(tok, "[ab]+")._sequences.grammar)
    assert in_a_child(lambda: compiled.is_usable and len(_grammar._compiled) > 0)
    with _grammar.in_engine():
        assert in_a_child(lambda: not any([compiled.is_usable, _grammar._compiled, _grammar._tokenizers]))


def test_a_child_neither_uses_nor_frees_its_parents_pinned_buffers(monkeypatch):
    monkeypatch.setitem(_crossing._idle, True, parents := ["stands in for a pinned buffer"])
    assert in_a_child(lambda: not _crossing._idle[True] and _crossing._inherited[-1] is parents)


def test_a_factory_that_edits_its_parameters_gets_them_whole_when_an_engine_goes_back():
    import torch

    from tokstress.offload._runner import Runner

    given = []
    runner = Runner(
        lambda params: given.append(params["ban"].pop()) or (lambda _, scores: scores), {"ban": [1, 2]}
    )
    for output in ([5, 6], [5]):
        runner([0], output, torch.zeros(8))
    assert given == [2, 2]
