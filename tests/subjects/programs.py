"""Programs to watch: `python programs.py NAME`. Their calls are sparse, so they seldom meet by chance."""

import asyncio
import contextlib
import copy
import gc
import multiprocessing
import os
import queue
import random
import signal
import subprocess
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

from tokstress._subjects.builtin import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, lease, make_thread_safe

TEXT = "The secret harbour keeper said that the boats come back before the rain."
ROUNDS = 25


def cut(tok):
    return tok(TEXT, truncation=True, max_length=8)  # line A


def whole(tok):
    return tok(TEXT)  # line B


def beside(*works):
    def repeat(work):
        for _ in range(ROUNDS):
            time.sleep(random.uniform(0.01, 0.05))
            work()

    with ThreadPoolExecutor(len(works)) as pool:
        list(pool.map(repeat, works))


def under(guard, work, tok):
    def guarded():
        with guard:
            work(tok)

    return guarded


# Broken.


def shared():
    tok = builtin_tokenizer()
    beside(lambda: cut(tok), lambda: whole(tok))


def shallow_copies():
    tok = builtin_tokenizer()
    beside(lambda: cut(copy.copy(tok)), lambda: whole(copy.copy(tok)))


def locks_one_call():
    tok = builtin_tokenizer()
    beside(under(threading.Lock(), cut, tok), lambda: whole(tok))


def a_lock_each():
    tok = builtin_tokenizer()
    beside(under(threading.Lock(), cut, tok), under(threading.Lock(), whole, tok))


def semaphore_of_two():
    tok, guard = builtin_tokenizer(), threading.Semaphore(2)
    beside(under(guard, cut, tok), under(guard, whole, tok))


def loop_beside_executor():
    async def serve(tok):
        async def handle(number):
            await asyncio.to_thread(cut, tok) if number % 2 else whole(tok)

        async with asyncio.TaskGroup() as tasks:
            for number in range(2 * ROUNDS):
                tasks.create_task(handle(number))
                await asyncio.sleep(0.03)

    asyncio.run(serve(builtin_tokenizer()))


def paced_pool():
    """One worker serves every request, until one takes long."""
    tok = builtin_tokenizer()
    with ThreadPoolExecutor(4) as pool:
        for number in range(2 * ROUNDS):
            pool.submit(cut if number % 2 else whole, tok)
            time.sleep(0.05)


def no_frame_of_its_own():
    tok = builtin_tokenizer()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(ROUNDS):
            pool.submit(tok, TEXT, padding="max_length", max_length=64)  # line C
            time.sleep(0.02)
            pool.submit(tok, TEXT)  # line D
            time.sleep(0.02)


def special_tokens():
    tok = builtin_tokenizer()
    beside(lambda: tok(TEXT, split_special_tokens=True), lambda: whole(tok))


def sets_an_attribute():
    tok = builtin_tokenizer()
    beside(lambda: setattr(tok, "model_max_length", random.randrange(99, 999)), lambda: whole(tok))


def adds_tokens():
    tok = builtin_tokenizer()
    beside(lambda: tok.add_tokens([f"<{random.random()}>"]), lambda: whole(tok))


def decodes_too():
    tok = builtin_tokenizer()
    beside(lambda: cut(tok), lambda: whole(tok), lambda: tok.decode([5, 6]))


def bare_backend():
    backend = builtin_tokenizer().backend_tokenizer

    def limited(length):
        backend.enable_truncation(length)
        backend.encode(TEXT)

    beside(lambda: limited(4), lambda: limited(8))


def swallows_errors(state):
    tok, end = builtin_tokenizer(), time.monotonic() + 2
    changes = {
        "truncation": lambda: tok([TEXT * 40] * 4, truncation=True, max_length=8),
        "added_tokens": lambda: (time.sleep(0.01), tok.add_tokens([f"<{random.random()}>"])),
    }

    def insist(work):
        while time.monotonic() < end:
            with contextlib.suppress(RuntimeError):
                work()

    beside(lambda: insist(lambda: tok([TEXT * 40] * 4)), lambda: insist(changes[state]))


def forks_while_busy():
    tok, stop = builtin_tokenizer(), threading.Event()
    thread = threading.Thread(target=lambda: [tok(TEXT * 2000) for _ in iter(stop.is_set, True)])
    thread.start()
    for _ in range(3):
        time.sleep(0.2)
        if (child := os.fork()) == 0:  # line E
            signal.alarm(1)
            whole(tok)
            os._exit(0)
        os.waitpid(child, 0)
    stop.set()


def in_a_child(method=None):
    if method:
        (child := multiprocessing.get_context(method).Process(target=shared)).start()
        child.join()
    else:
        subprocess.run([sys.executable, __file__, "shared"], env={}, check=True)


# Sound.


def guarded_by(make):
    tok, guard = builtin_tokenizer(), getattr(threading, make)()
    beside(under(guard, cut, tok), under(guard, whole, tok))


def hidden_lock():
    """No frame on the stack names the lock, so only the pauses can show it."""
    tok, lock = builtin_tokenizer(), threading.Lock()
    guard = contextlib.contextmanager(lambda: (lock.acquire(), (yield), lock.release()))
    beside(lambda: under(guard(), cut, tok)(), lambda: under(guard(), whole, tok)())


def single_worker():
    tok = builtin_tokenizer()
    whole(tok)
    with ThreadPoolExecutor(1) as pool:
        beside(lambda: pool.submit(cut, tok).result(), lambda: pool.submit(whole, tok).result())
    cut(tok)


def hands_over_by_queue():
    (box := queue.Queue()).put(builtin_tokenizer())

    def borrow(work):
        work(tok := box.get())
        box.put(tok)

    beside(lambda: borrow(cut), lambda: borrow(whole))


def one_for_each_thread():
    one, other = builtin_tokenizer(), builtin_tokenizer()
    beside(lambda: cut(one), lambda: whole(other))


def equal_options():
    tok = builtin_tokenizer()
    whole(tok)
    tok.add_tokens(["<new>"])
    tok.truncation_side = "left"
    cut(tok)
    beside(lambda: cut(tok), lambda: cut(tok), lambda: tok.decode([5, 6]))
    whole(tok)


def pooled(strategy):
    tok = make_thread_safe(builtin_tokenizer(), strategy)

    def leased():
        with lease(tok) as own:
            own.truncation_side = "left"
            cut(own)

    beside(lambda: cut(tok), lambda: whole(tok), leased, lambda: tok.add_tokens([f"<{random.randrange(3)}>"]))


def cured_subclass():
    """A class of the user's is never copied, so a lease holds its lock instead."""

    class Shouting(type(builtin_tokenizer())):
        def shout(self, text):
            return self(text.upper())

    tok = make_thread_safe(Shouting(tokenizer_object=builtin_tokenizer().backend_tokenizer))

    def leased(side):
        with lease(tok) as own:
            own.truncation_side = side
            cut(own)

    beside(lambda: cut(tok), lambda: tok.shout(TEXT), lambda: leased("left"), lambda: leased("right"))


def cured_holder():
    service = types.SimpleNamespace(tok=(tok := builtin_tokenizer()))
    make_thread_safe(service)
    beside(lambda: cut(service.tok), lambda: whole(tok))


def awaited():
    async def serve(tok):
        for _ in range(ROUNDS):
            await asyncio.gather(cut(tok), whole(tok))

    asyncio.run(serve(AsyncTokenizer(builtin_tokenizer())))


# Neither.


def never_meet():
    tok = builtin_tokenizer()
    for delay, work in ((0.1, cut), (0.5, whole)):
        threading.Timer(delay, work, [tok]).start()


def wasteful():
    async def handle():
        builtin_tokenizer()(TEXT * 5000)

    for _ in range(8):
        asyncio.run(handle())
        gc.collect()


def sets_and_calls(how):
    """Only under `one_lock`, in a `lease` and with `a_pool_each` is a setting sure to reach its call."""
    tok, lock = builtin_tokenizer(), threading.Lock()
    tok = make_thread_safe(tok) if how in ("pool", "lease") else tok
    own = {side: make_thread_safe(tok) if how == "a_pool_each" else tok for side in ("left", "right")}
    whole_request, each_step = (
        lock if how == e else contextlib.nullcontext() for e in ("one_lock", "two_locks")
    )

    def request(side):
        with whole_request, lease(tok) if how == "lease" else contextlib.nullcontext(own[side]) as mine:
            with each_step:
                mine.truncation_side = side  # line F
            time.sleep(0.02)
            with each_step:
                cut(own["left"] if how == "a_pool_each" else mine)

    beside(lambda: request("left"), lambda: request("right"))


def sets_and_calls_at_once(how):
    """Nothing lies between the two steps. With `in_turn`, each request waits for the last."""
    tok = builtin_tokenizer()

    def request(side):
        tok.truncation_side = side
        cut(tok)

    async def in_turn():
        for side in ("left", "right") * 3:
            await asyncio.to_thread(request, side)

    asyncio.run(in_turn()) if how == "in_turn" else beside(lambda: request("left"), lambda: request("right"))


def sets_and_awaits():
    tok = builtin_tokenizer()

    async def request(side):
        tok.truncation_side = side  # line G
        await asyncio.sleep(0)
        cut(tok)

    async def main():
        await asyncio.gather(request("left"), request("right"))

    asyncio.run(main())


def sets_and_pads(how):
    """Only a side that is given to `pad` itself is sure to be used."""
    tok = builtin_tokenizer()
    features = [{"input_ids": tok.encode("rain " * n)} for n in (1, 2)]

    async def request(side):
        tok.padding_side = side  # line H
        await asyncio.sleep(0)
        tok.pad(features, **{"padding_side": side} if how == "by_option" else {})

    async def main():
        await asyncio.gather(request("left"), request("right"))

    asyncio.run(main())


def sets_in_phases():
    tok = builtin_tokenizer()

    def phase(side):
        tok.truncation_side = side
        cut(tok)

    async def in_a_task():
        phase("right")

    tok.truncation_side = "left"
    (thread := threading.Thread(target=phase, args=["right"])).start()
    thread.join()
    cut(tok)
    tok.truncation_side = "left"
    asyncio.run(in_a_task())
    cut(tok)


def lets_go():
    tok = builtin_tokenizer()
    cut(tok), whole(tok), cut(tok)
    gone = weakref.ref(tok)
    del tok
    gc.collect()
    assert gone() is None
    assert not [each for each in gc.get_objects() if type(each).__name__ == "Shared"]


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
