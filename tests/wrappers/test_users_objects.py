"""A user's object does, cured, exactly what its raw twin does: to itself, and to the world outside it."""

import asyncio
import copy
import gc
import inspect
import os
import pickle
import sqlite3
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, make_thread_safe
from tokstress.wrappers._safe import is_cured

TEXT = "the boats come back before the rain"
Base = type(builtin_tokenizer())


def as_holder(cls):
    return cls


def as_wrapper(cls):
    return type(cls.__name__, (cls,), {"encode": lambda self, text: self.tok.encode(text)})


def as_subclass(cls):
    def __init__(self, tok, *args):
        Base.__init__(self, tokenizer_object=tok.backend_tokenizer)
        cls.__init__(self, tok, *args)

    return type(cls.__name__, (cls, Base), {"__init__": __init__})


@pytest.fixture(params=[as_holder, as_wrapper, as_subclass])
def kind(request):
    return request.param


@pytest.fixture(params=[lambda each: each, make_thread_safe], ids=["raw", "cured"])
def cure(request):
    return request.param


def test_writes_reach_the_callers_store_and_meter(plain, kind, cure):
    class Service:
        def __init__(self, tok, store, charge):
            self.tok, self.store, self.charge, self.calls = tok, store, charge, 0

        def index(self, text):
            self.calls += 1
            self.store[text] = self.tok.encode(text)
            self.charge(3)

    store, charges = {}, []
    service = cure(kind(Service)(plain, store, charges.append))
    for n in range(10):
        service.index(f"document {n}")
    assert (len(store), sum(charges), service.calls) == (10, 30, 10)


def test_each_request_is_billed_once_and_its_argument_edited_once(plain):
    class Metered:
        def __init__(self):
            self.tok, self.calls = plain, 0

        def encode(self, words):
            words.append("rain")
            calls = self.calls
            billed.append(words[0])
            threading.Event().wait(0.001)
            self.calls = calls + 1
            return self.tok.encode(" ".join(words))

    billed, right, safe = [], [plain.encode(f"{n} rain") for n in range(32)], make_thread_safe(Metered())
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(safe.encode, ([str(n)] for n in range(32)))) == right
    assert (len(billed), safe.calls) == (32, 32)


def test_what_a_method_did_before_it_raised_is_kept(plain, kind, cure):
    class Ingest:
        def __init__(self, tok):
            self.tok, self.done, self.failures = tok, set(), 0

        def run(self, texts):
            for text in (each for each in texts if each not in self.done):
                if not text:
                    self.failures += 1
                    raise ValueError("empty document")
                sent.append(self.tok.encode(text))
                self.done.add(text)

    sent, job = [], cure(kind(Ingest)(plain))
    for _ in range(3):
        with pytest.raises(ValueError, match="empty"):
            job.run(["a", "b", "c", ""])
    assert (len(sent), job.failures) == (3, 3)


def test_threads_that_a_method_starts_do_not_race(plain, kind, racing):
    class Service:
        def __init__(self, tok):
            self.tok = tok

        def set_name(self, name):
            self.name = name

        def fan_out(self):
            tok = self if isinstance(self, Base) else self.tok
            calls = [lambda each: each.encode(TEXT), lambda each: each.encode(TEXT, max_length=2)]
            return racing.wrong_answers(tok, calls, [ids, ids[:2]])

    ids, service = plain.encode(TEXT), kind(Service)(plain)
    assert service.fan_out() > 0
    assert make_thread_safe(service).fan_out() == 0


def test_its_finalisers_run_once_and_only_when_it_is_dropped(plain, kind, cure):
    class Spool:
        def __init__(self, tok):
            self.tok, self.rows = tok, []
            self.folder, self.database = tempfile.TemporaryDirectory(), sqlite3.connect(":memory:")

        def record(self, text):
            self.rows.append(len(self.tok.encode(text)))
            return os.listdir(self.folder.name), self.database.execute("select 1").fetchone()

        def __del__(self):
            written.extend(self.rows)
            self.database.close()
            self.folder.cleanup()

    written, spool = [], cure(kind(Spool)(plain))
    gc.collect(1)
    assert [spool.record(f"document {n}") for n in range(20)] == [([], (1,))] * 20
    assert written == []
    del spool
    assert len(written) == 20


def test_a_worker_can_be_stopped_while_it_runs(plain, cure):
    class Worker:
        def __init__(self):
            self.tok, self.stopped = plain, False

        def run(self):
            while not self.stopped:
                self.tok.encode("next job")
                started.set()

        def stop(self):
            self.stopped = True

    started, worker = threading.Event(), cure(Worker())
    (running := threading.Thread(target=worker.run, daemon=True)).start()
    assert started.wait(120)
    (stopping := threading.Thread(target=worker.stop, daemon=True)).start()
    for each in (stopping, running):
        each.join(60)
        assert not each.is_alive()


def test_coroutines_that_keep_a_counter_overlap_and_none_raises(plain, kind, cure):
    class Chat:
        def __init__(self, tok):
            self.tok, self.requests = tok, 0

        async def answer(self, barrier):
            self.requests += 1
            await barrier.wait()
            return self.tok.encode(TEXT)

    async def main():
        barrier = asyncio.Barrier(10)
        return await asyncio.wait_for(asyncio.gather(*(chat.answer(barrier) for _ in range(10))), 120)

    ids, chat = plain.encode(TEXT), cure(kind(Chat)(plain))
    assert (asyncio.run(main()), chat.requests) == ([ids] * 10, 10)
    assert inspect.iscoroutinefunction(chat.answer)


def test_an_edit_of_what_the_caller_gave_it_before_is_seen(plain, kind, cure):
    class Rewriter:
        def __init__(self, tok, rules):
            self.tok, self.rules = tok, rules

        def rewritten(self, word):
            return self.tok.tokenize(self.rules.get(word, word))

    rules = {}
    rewriter = cure(kind(Rewriter)(plain, rules))
    rules["rain"] = "<new>"
    plain.add_tokens(["<new>"])
    assert rewriter.rewritten("rain") == ["<new>"]


class Stepper:
    """Each step notes whether another thread could have called it just then."""

    def __init__(self):
        self.tok, self.was_open, self.proxy = builtin_tokenizer(), [], None

    def encode(self, text):
        return self.tok.encode(text)

    def step(self):
        self.was_open.append(is_open(self.proxy))

    def stream(self):
        self.step()
        yield

    async def coroutine(self, between):
        self.step()
        await between
        self.step()

    async def async_stream(self):
        self.step()
        yield

    @contextmanager
    def block(self):
        self.step()
        yield
        self.step()


def is_open(safe):
    return not safe._tokstress_link.guard.holds


def test_its_lock_is_held_for_each_step_and_never_across_a_yield_or_an_await():
    async def main():
        task = asyncio.create_task(safe.coroutine(between := asyncio.Future()))
        await asyncio.sleep(0)
        suspended.append(is_open(safe))
        between.set_result(None)
        await task
        suspended.extend([is_open(safe) async for _ in safe.async_stream()])

    safe, suspended = make_thread_safe(Stepper()), []
    safe.proxy = safe
    suspended += [is_open(safe) for _ in safe.stream()]
    with safe.block():
        suspended.append(is_open(safe))
    asyncio.run(main())
    assert (safe.was_open, suspended) == ([False] * 6, [True] * 4)


def test_a_coroutine_of_its_own_is_cancelled_as_it_would_be_raw():
    async def main():
        task = asyncio.create_task(safe.coroutine(between := asyncio.Future()))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), between.cancelled()

    safe = make_thread_safe(Stepper())
    safe.proxy = safe
    assert (asyncio.run(main()), is_open(safe)) == ((True, True), True)


class Counter:
    def __init__(self):
        self.tok, self.total = builtin_tokenizer(), 0

    def count(self, text):
        total = self.total
        threading.Event().wait(0.001)
        self.total = total + len(self.tok.encode(text))


def test_the_lock_strategy_guards_a_holders_own_state_with_one_lock_however_often_it_is_asked(everywhere):
    counter = Counter()
    everywhere(lambda: [make_thread_safe(counter, "lock").count("a") for _ in range(5)])
    assert counter.total == 20


class Shouting(Base):
    def shout(self, text):
        return self.encode(text.upper())


@pytest.mark.parametrize("travel", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_a_cured_subclass_is_cured_too(plain, travel):
    own = Shouting(tokenizer_object=plain.backend_tokenizer)
    safe = make_thread_safe(own)
    for back in (travel(safe), travel(own)):
        assert (is_cured(back), back.__class__, back.shout("rain")) == (True, Shouting, plain.encode("RAIN"))


def test_a_class_that_keeps_a_register_of_subclasses_hears_of_none(plain):
    class Registered(Shouting):
        def __init_subclass__(cls):
            register.append(cls)

    register = []
    assert make_thread_safe(Registered(tokenizer_object=plain.backend_tokenizer)).shout("a") == plain.encode(
        "A"
    )
    assert register == []


def test_the_async_face_takes_a_users_wrapper():
    tok = AsyncTokenizer(raw := Stepper())
    assert asyncio.run(tok.encode(TEXT)) == raw.encode(TEXT)
