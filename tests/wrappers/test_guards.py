"""The locks, at the moments that only chance would find."""

import gc
import itertools
import linecache
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tokstress.wrappers import _slots, make_thread_safe
from tokstress.wrappers._gate import Gate
from tokstress_scenarios.controls.raw import translator

TEXT = "the boats come back before the rain"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_gate_serves_groups_in_order_and_a_newcomer_does_not_pass_those_who_wait():
    gate, order = Gate(), []

    def visit(name):
        if gate.enter(name, name[0]):
            gate.open(name[0])
        order.append(name)
        if name[0] == "b":  # it is inside together with the other of its key
            wait_until(lambda: {"b1", "b2"} <= set(order))
        gate.leave(name)

    assert gate.enter("first", "a")
    gate.open("a")
    with ThreadPoolExecutor(4) as threads:
        for name in ("b1", "a2", "c1", "b2"):
            threads.submit(visit, name)
            wait_until(lambda name=name: name in gate._waiting)
        assert order == []
        gate.leave("first")
    assert [name[0] for name in order] == ["b", "b", "a", "c"]


def test_nobody_joins_the_first_of_a_group_until_it_has_opened_the_gate():
    gate = Gate()
    assert gate.enter("first", "a")
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(gate.enter, "second", "a")
        wait_until(lambda: "second" in gate._waiting)
        gate.open("a")
        assert second.result(120) is False


@pytest.mark.parametrize("open_to", ["a", "b"])
def test_callers_with_other_keys_never_meet_wherever_one_is_paused(at_each_line, open_to):
    def visit(state, key):
        if state.gate.enter(ticket := object(), key):
            state.gate.open(key)
        state.inside.append(key)
        time.sleep(0.002)
        state.seen.append(set(state.inside))
        state.inside.remove(key)
        state.gate.leave(ticket)

    def setup():
        visit(state := SimpleNamespace(gate=Gate(), inside=[], seen=[]), open_to)
        return state

    for state in at_each_line(setup, lambda s: visit(s, "a"), lambda s: visit(s, "b"), "_gate.py"):
        assert [len(each) for each in state.seen] == [1, 1, 1]


def interrupted_at(line, work):
    """Whether the work came to that many lines of ours."""
    left = itertools.count(line, -1)

    def interrupt(frame, event, _):
        if "tokstress/wrappers" not in frame.f_code.co_filename:
            return None
        # Python delivers no signal between the end of a `with` block and the release of its lock.
        is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
        if event == "line" and not is_with and next(left) == 1:
            raise KeyboardInterrupt
        return interrupt

    previous = sys.gettrace()
    sys.settrace(interrupt)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


CURES = {
    "replica": lambda tok: make_thread_safe(tok, size=1),
    "shared backend": lambda tok: make_thread_safe(SimpleNamespace(tok=tok)).tok,
    "lock": lambda tok: make_thread_safe(tok, "lock"),
}


@pytest.mark.parametrize("cure", CURES.values(), ids=CURES)
def test_after_an_interrupt_at_any_line_every_thread_is_served_and_gets_its_own_answer(plain, cure):
    right, safe = plain.encode(TEXT), cure(plain)

    def call_and_change():
        safe(TEXT, max_length=2)
        safe.name_or_path = str(next(numbers))

    def probe():
        safe.name_or_path = str(next(numbers))
        return safe.encode(TEXT), safe.encode(TEXT, max_length=2)

    numbers = itertools.count()
    gc.collect()  # or an earlier test's weak reference may call back, and take the interrupt
    with ThreadPoolExecutor(1) as other:
        for line in itertools.count(1):
            if not interrupted_at(line, call_and_change):
                break
            assert other.submit(probe).result(120) == probe() == (right, right[:2])
    assert line > 50


@pytest.mark.parametrize("cure", CURES.values(), ids=CURES)
def test_a_callback_may_call_and_change_the_tokenizer_in_the_midst_of_a_call(plain, cure):
    right, safe, inner = plain.encode(TEXT), cure(plain), []

    def call_in(frame, event, arg):
        if event == "c_call" and arg.__name__ == "encode_batch":  # the outer call's settings are in place
            sys.setprofile(None)
            safe.padding_side = "left"
            inner.append(safe.encode(TEXT, max_length=3))

    sys.setprofile(call_in)
    try:
        outer = safe.encode(TEXT, max_length=2)
    finally:
        sys.setprofile(None)
    assert (outer, inner, safe.encode(TEXT)) == (right[:2], [right[:3]], right)


def test_a_call_that_fails_half_way_leaves_no_language_switched_on(strategy):
    tok = translator()
    expected, safe = tok.encode(TEXT), make_thread_safe(tok, strategy)
    for each in (tok, safe):
        with pytest.raises(ValueError, match="text input"):
            each(text_target=7)
    assert tok.encode(TEXT) != expected
    assert safe.encode(TEXT) == expected


def test_two_first_callers_of_a_pool_of_one_get_the_same_slot(at_each_line):
    def use(state):
        slots, seen = state
        seen.append(slot := slots.take())
        slots.give(slot)

    for _, (one, other) in at_each_line(lambda: (_slots.Bounded(1), []), use, use, "_slots.py"):
        assert one is other


def test_two_slots_that_come_back_at_once_serve_one_waiter_once(at_each_line):
    def all_taken():
        slots = _slots.Bounded(2)
        taken = [slots.take(), slots.take()]
        slots._waiters.append(waiter := _slots._Waiter())
        return slots, taken, waiter

    def give(state):
        state[0].give(state[1].pop())

    for slots, _, waiter in at_each_line(all_taken, give, give, "_slots.py"):
        assert (waiter.slot is not None, len(slots._idle)) == (True, 1)


def test_a_waiter_may_be_interrupted_just_as_it_is_served(at_each_line):
    class Interrupted(_slots.Bounded):
        def __init__(self):
            super().__init__(1)
            self.held, self.waits, self.interrupt = self.take(), threading.Event(), threading.Event()
            self.waiting = thread.submit(self.take)
            assert self.waits.wait(120)

        def _serve(self):
            if self.waits.is_set():
                return super()._serve()
            self.waits.set()
            self.interrupt.wait(120)
            raise InterruptedError

    def interrupt(slots):
        slots.interrupt.set()
        assert isinstance(slots.waiting.exception(120), InterruptedError)

    def give(slots):
        try:
            slots.give(slots.held)
        finally:
            slots.interrupt.set()

    with ThreadPoolExecutor(1) as thread:
        for slots in at_each_line(Interrupted, give, interrupt, "_slots.py"):
            assert list(slots._idle) == [slots.held]
