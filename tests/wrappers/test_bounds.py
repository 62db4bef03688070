import asyncio
import gc
import itertools
import sys
import threading
import weakref

import pytest

from tokstress.wrappers import AsyncTokenizer, lease, make_thread_safe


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


def test_a_nested_call_does_not_wait_for_its_own_caller(plain, strategy):
    safe = make_thread_safe(plain, strategy, **({"size": 1} if strategy == "queue" else {}))
    with lease(safe) as outer, lease(safe) as inner:
        assert outer is not inner
        assert safe.encode("rain") == plain.encode("rain")
        safe.add_tokens(["rain"])
    assert safe.encode("rain") == [len(plain)]


def test_an_interrupt_at_any_line_of_the_pool_loses_no_replica(plain, everywhere):
    safe = make_thread_safe(plain, size=1)
    for line in itertools.count(1):
        left = itertools.count(line, -1)

        def interrupt(frame, event, arg, left=left):
            if "wrappers" not in frame.f_code.co_filename or "tests" in frame.f_code.co_filename:
                return None
            if event == "line" and next(left) == 1:
                raise KeyboardInterrupt
            return interrupt

        previous = sys.gettrace()
        sys.settrace(interrupt)
        try:
            safe.encode("rain")
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous)
        gc.collect()
        assert everywhere(lambda: safe.encode("rain")) == [plain.encode("rain")] * 4
    assert line > 10


def test_a_threads_replica_goes_when_it_does(plain):
    safe, seen = make_thread_safe(plain, "thread-local"), []

    def work():
        with lease(safe) as own:
            seen.append(weakref.ref(own))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    gc.collect()
    assert seen[0]() is None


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
