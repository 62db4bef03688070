"""The locks and resets that only a rare moment needs."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tokstress.wrappers import _slots, lease, make_thread_safe, with_cache
from tokstress.wrappers._state import _snapshot
from tokstress_scenarios.controls.raw import translator

TEXT = "the boats come back before the rain"


def with_members(plain, **members):
    plain.__class__ = type("Mine", (type(plain),), members)
    return plain


def uncopyable(plain):
    plain.lock = threading.Lock()
    return make_thread_safe(plain, "lock")


def test_an_edit_of_a_list_alone_reaches_calls(plain):
    plain.model_input_names = ["input_ids"]
    safe = make_thread_safe(plain)
    assert "token_type_ids" not in safe(TEXT)
    safe.model_input_names.append("token_type_ids")
    assert "token_type_ids" in safe(TEXT)


def test_a_list_that_is_lent_while_an_edit_is_taken_in_is_watched_too(plain, at_each_line):
    plain.mine, held = [], []

    def edited():
        (safe := make_thread_safe(plain)).model_input_names.append("token_type_ids")
        return safe

    for safe in at_each_line(
        edited, lambda s: s._tokstress_pool.master.current(), lambda s: held.append(s.mine), "_master.py"
    ):
        held.pop().append(1)  # to read `safe.mine` again would lend it anew
        with lease(safe) as own:
            assert own.mine == [1]


def test_a_read_beside_a_change_leaves_no_old_value_behind(plain, at_each_line):
    def turn(safe):
        safe.padding_side = "left"

    def read_before():
        (safe := make_thread_safe(plain)).truncation_side  # noqa: B018
        return safe

    for safe in at_each_line(read_before, lambda safe: safe.padding_side, turn, ("_proxy.py", "_master.py")):
        assert safe.padding_side == "left"


def test_an_edit_of_its_dictionary_shows_in_later_reads(plain):
    safe = make_thread_safe(plain)
    assert safe.padding_side == "right"
    safe.__dict__["padding_side"] = "left"
    safe(TEXT)
    assert safe.padding_side == "left"


def test_what_a_change_has_replaced_is_no_longer_watched(plain):
    safe = make_thread_safe(plain)
    for _ in range(5):
        safe.model_input_names = ["input_ids"]
        assert safe.model_input_names
    assert len(safe._tokstress_pool.master._lent) == 1


@pytest.mark.parametrize("how", ["call", "lease"])
def test_a_replica_whose_clean_up_is_interrupted_is_not_used_again(monkeypatch, how):
    plain = translator()
    safe = make_thread_safe(plain, "lock")

    def interrupted(self):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:  # noqa: PT012
        if how == "call":
            patch.setattr(_snapshot.Snapshot, "restore", interrupted)
            safe(text_target=7)
        with lease(safe) as own:
            patch.setattr(_snapshot.Snapshot, "restore", interrupted)
            own.src_lang = "fra_Latn"
    assert safe.encode(TEXT) == plain.encode(TEXT)


def test_a_tokenizer_that_cannot_be_copied_is_not_called_during_a_read(plain, inside):
    def lets_a_call_in(_):
        return inside(safe, wait=False)[0].reached.wait(0.3)

    safe = uncopyable(with_members(plain, lets_a_call_in=property(lets_a_call_in)))
    assert not safe.lets_a_call_in


def test_under_a_lock_a_call_waits_for_a_change(plain, inside):
    changing, go_on = threading.Event(), threading.Event()
    safe = make_thread_safe(with_members(plain, slowly=lambda _: (changing.set(), go_on.wait(120))), "lock")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(safe.slowly)
        assert changing.wait(120)
        gate, _ = inside(safe, wait=False)
        got_in = gate.reached.wait(0.3)
        go_on.set()
    assert not got_in


def test_a_change_does_not_keep_the_last_calls_truncation(plain):
    safe = make_thread_safe(plain, "lock")
    safe(TEXT, max_length=2)
    safe.add_tokens(["<new>"])
    assert safe.backend_tokenizer.truncation is None


def test_a_failed_change_leaves_the_settings_of_a_tokenizer_that_cannot_be_copied(plain):
    def turn_then_fail(self):
        self.padding_side = "left"
        raise OSError

    safe = uncopyable(with_members(plain, turn_then_fail=turn_then_fail))
    with pytest.raises(OSError):  # noqa: PT011
        safe.turn_then_fail()
    assert safe.padding_side == "right"


def test_the_cache_holds_nothing_that_a_lease_can_edit(plain):
    plain.words = {"rain": 0}
    safe = with_cache(make_thread_safe(with_members(plain, get_vocab=lambda self: self.words), "lock"))
    safe.get_vocab()
    with lease(safe) as own:
        own.words["snow"] = 1
    assert safe.get_vocab() == {"rain": 0}


def test_a_deep_copy_of_a_guarded_original_shares_nothing_with_it(plain):
    class Closes:
        def __init__(self):
            self.encode, self.side = lambda text: plain.encode(text), "right"

    safe = make_thread_safe(Closes(), "lock")
    copy.deepcopy(safe).side = "left"
    assert safe.side == "right"


def test_a_result_holds_no_replica(plain):
    safe = make_thread_safe(with_members(plain, holder=lambda self: [self]), "lock")
    [taken] = safe.holder()
    assert taken is safe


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
