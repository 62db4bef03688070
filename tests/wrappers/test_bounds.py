import asyncio
import gc
import threading
import weakref

import pytest

from tokstress.wrappers import AsyncTokenizer, make_thread_safe


def test_the_queue_is_bounded_and_serves_waiters_in_order(plain, inside):
    safe = make_thread_safe(plain, size=2)
    (first, _), _ = inside(safe), inside(safe)
    third, _ = inside(safe, wait=False)
    waiters = safe._tokstress_pool.slots._waiters
    while not waiters:
        assert not third.reached.wait(0.01)
    fourth, _ = inside(safe, wait=False)
    first.opened.set()
    assert third.reached.wait(120)
    assert not fourth.reached.wait(0.2)


def test_the_async_face_answers_like_the_tokenizer_and_passes_changes_on(plain):
    async def main():
        tok = AsyncTokenizer(plain, workers=2)
        tok.truncation_side = "left"
        await tok.add_tokens(["<new>"])
        ids = (await tok("the <new>", max_length=1))["input_ids"]
        return ids, await tok.decode(ids), await tok.leased(lambda own: own.truncation_side), len(tok)

    assert asyncio.run(main()) == ([len(plain)], "<new>", "left", len(plain) + 1)


def test_the_async_face_refuses_a_bad_number_of_workers(plain):
    with pytest.raises(ValueError, match="at least 1"):
        AsyncTokenizer(plain, workers=0)


def test_a_threads_replica_goes_when_it_does(plain):
    safe, seen = make_thread_safe(plain, "thread-local"), []

    def work():
        safe("rain")
        seen.append(weakref.ref(safe._tokstress_pool.slots.at_hand()))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    gc.collect()
    assert seen[0]() is None


def test_once_the_backend_is_handed_out_calls_with_equal_options_still_overlap(plain, inside):
    safe = make_thread_safe(plain)
    assert safe.backend_tokenizer is safe.backend_tokenizer
    calls = [inside(safe) for _ in range(3)]
    for gate, _ in calls:
        gate.opened.set()
    assert [running.result()["input_ids"] for _, running in calls] == [[plain.encode("the rain")]] * 3


def test_a_tokenizer_whose_backend_was_handed_out_is_freed(plain):
    safe = make_thread_safe(plain)
    guard = weakref.ref(safe.backend_tokenizer._tokstress_guard)
    del safe
    gc.collect()
    gc.collect()
    assert guard() is None
