"""The locks and resets around the master copy, each at the moment that needs it."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import AddedToken

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import lease, make_thread_safe, with_cache

TEXT = "the boats come back before the rain"


class Holder:
    def __init__(self):
        self.tokenizer, self.names, self.other, self.side = builtin_tokenizer(), [], [], "right"

    def encode(self, text):
        return [self.side, *self.names, *self.other]

    def on_the_master(self, work, *_):
        """An iterator among the arguments sends it there."""
        return work(self)

    def turned(self):
        try:
            self.side = "left"
            yield
        finally:
            self.side = "right"


def uncopyable():
    (holder := Holder()).lock = threading.Lock()
    return make_thread_safe(holder, "lock")


def add_twice(tok):
    for strips in (False, True):
        tok.add_tokens([AddedToken("<new>", lstrip=strips)])


@pytest.mark.parametrize("strategy", ["queue", "deepcopy-queue"])
def test_a_token_that_is_added_again_in_another_form_still_has_replicas(plain, strategy):
    safe, state = make_thread_safe(plain, strategy), plain.backend_tokenizer.__getstate__()
    add_twice(safe.backend_tokenizer)
    with lease(safe) as one, lease(safe) as other:
        assert one is not other
        assert one.encode("a <new>") == [*plain.encode("a"), len(plain)]
    safe.backend_tokenizer.__setstate__(state)
    safe.backend_tokenizer.add_tokens(["<other>"])
    assert safe.encode("<new><other>") == [*plain.encode("<new>"), len(plain)]
    assert not safe._tokstress_pool.master.turns


def test_a_lease_on_the_master_takes_back_a_token_that_it_added_again(plain):
    plain.add_tokens(["<new>"])
    plain.lock, ids = threading.Lock(), plain.encode("a <new>")
    with lease(safe := make_thread_safe(plain, "lock")) as own:
        add_twice(own)
    assert safe.encode("a <new>") == ids


def test_a_method_that_fails_on_the_master_changes_nothing():
    def fail(holder):
        holder.side = "left"
        holder.tokenizer.add_tokens(["the rain"])
        raise KeyError

    safe = make_thread_safe(raw := Holder())
    with pytest.raises(KeyError):
        safe.on_the_master(fail, iter(()))
    assert (safe.side, safe.tokenizer.encode(TEXT)) == ("right", raw.tokenizer.encode(TEXT))


def test_a_call_on_the_master_leaves_no_truncation_on_the_backend():
    safe = make_thread_safe(Holder())
    safe.on_the_master(lambda holder: holder.tokenizer.encode(TEXT, truncation=True, max_length=2), iter(()))
    assert safe.tokenizer.backend_tokenizer.truncation is None


def test_a_generator_that_is_dropped_cleans_up_for_everybody():
    safe = make_thread_safe(Holder())
    next(running := safe.turned())
    assert safe.encode(TEXT) == ["left"]
    del running
    assert safe.encode(TEXT) == ["right"]


@pytest.mark.parametrize("how", ["lease", "method", "coroutine"])
def test_a_read_waits_while_the_master_is_in_use(how):
    def turn_for_a_while(holder):
        holder.side = "left"
        reads.append(thread.submit(lambda: safe.side))
        threading.Event().wait(0.2)
        holder.side = "right"

    async def later(holder):
        turn_for_a_while(holder)

    safe, reads = uncopyable(), []
    with ThreadPoolExecutor(1) as thread:
        if how == "lease":
            with lease(safe) as own:
                turn_for_a_while(own)
        else:
            result = safe.on_the_master(later if how == "coroutine" else turn_for_a_while)
            assert result is None or asyncio.run(result) is None
    assert reads[0].result() == "right"


def test_two_edits_that_are_published_at_once_are_both_kept(at_each_line):
    def edited():
        safe = make_thread_safe(Holder())
        names, other = safe.names, safe.other
        names.append(1)
        return safe, other

    def edit_and_call(state):
        state[1].append(2)
        state[0].side = "left"

    for safe, _ in at_each_line(edited, lambda state: state[0].side, edit_and_call, "_master.py"):
        assert safe.encode(TEXT) == ["left", 1, 2]


@pytest.mark.parametrize("more", [(), (iter(()),)], ids=["from a replica", "from the master"])
def test_two_parts_that_are_lent_at_once_are_both_watched(at_each_line, more):
    def new():
        return make_thread_safe(Holder()), {}

    def borrow(name):
        return lambda state: state[1].update(
            {name: state[0].on_the_master(lambda h: getattr(h, name), *more)}
        )

    def read(state):
        state[1]["other"] = state[0].other

    for safe, held in at_each_line(new, borrow("names"), read, "_master.py"):
        for count, each in enumerate(held.values(), 1):
            each.append(1)
            assert safe.encode(TEXT) == ["right", *[1] * count]


def test_a_proxy_may_be_made_while_another_is_looked_for(at_each_line):
    def new():
        return [make_thread_safe(Holder())]

    def cache(held):
        held.append(with_cache(held[0]))

    for safe, cached in at_each_line(new, lambda held: held[0].tokenizer, cache, "weakref.py"):
        assert cached.tokenizer is safe.tokenizer


def test_calls_go_on_taking_turns_if_that_began_during_a_comparison(plain, at_each_line):
    def new():
        return make_thread_safe(plain)._tokstress_pool.master

    for master in at_each_line(new, lambda m: m.refresh(), lambda m: m.take_turns("a test"), "_master.py"):
        assert master.current_by_value() is None


def test_a_call_beside_a_native_edit_does_not_hide_it(plain, at_each_line):
    def new():
        return (safe := make_thread_safe(plain)), safe.backend_tokenizer

    def add(state):
        state[1].add_tokens(["<new>"])

    for safe, _ in at_each_line(new, add, lambda state: state[0].encode(TEXT), "_edits.py"):
        assert safe.encode("<new>") == [len(plain)]


def test_a_part_that_a_change_has_replaced_is_let_go():
    safe = make_thread_safe(Holder())
    old = id(safe.names)
    safe.names = [1]
    assert old not in safe._tokstress_pool.master.handed


def test_an_edit_is_seen_in_a_lent_list_that_is_too_long_to_compare(plain):
    plain.model_input_names = ["input_ids"] * 5000
    safe = make_thread_safe(plain)
    names = safe.model_input_names
    assert safe._tokstress_pool.master.turns
    names[0] = "token_type_ids"
    with lease(safe) as own:
        assert own.model_input_names[0] == "token_type_ids"


def test_a_replica_is_not_called_with_what_a_failed_method_left_on_it():
    def fail(holder):
        holder.tokenizer.truncation_side = "left"
        raise KeyError

    safe = make_thread_safe(raw := Holder(), "lock")
    with pytest.raises(KeyError):
        safe.on_the_master(fail)
    assert safe.tokenizer.encode(TEXT, max_length=2) == raw.tokenizer.encode(TEXT, max_length=2)


def test_coroutines_on_the_master_take_turns():
    async def turn(holder, side):
        holder.side = side
        await asyncio.sleep(0.01)
        return holder.side

    async def main():
        return await asyncio.gather(*(safe.on_the_master(lambda h, s=s: turn(h, s)) for s in "ab"))

    safe = uncopyable()
    assert asyncio.run(main()) == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_takes_back_the_half_of_a_change_that_another_thread_was_making():
    half_way, go_on = threading.Event(), threading.Event()

    def slowly(holder):
        holder.side = "left"
        holder.tokenizer.add_tokens(["the rain"])
        half_way.set()
        go_on.wait(120)

    safe = make_thread_safe(Holder())
    expected = ["right"], safe.tokenizer.encode(TEXT)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(safe.on_the_master, slowly, iter(()))
        assert half_way.wait(120)
        if (pid := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                safe.on_the_master(lambda h: h.tokenizer.encode(TEXT, max_length=2), iter(()))
                is_calm = safe.tokenizer.backend_tokenizer.truncation is None
                os._exit((safe.encode(TEXT), safe.tokenizer.encode(TEXT)) != expected or not is_calm)
            finally:
                os._exit(2)
        go_on.set()
    assert os.waitpid(pid, 0)[1] == 0
