import threading

import pytest
from tokenizers import normalizers

from tokstress.wrappers import lease, make_thread_safe, with_cache
from tokstress_scenarios.controls.raw import translator

TEXT = "the boats come back before the rain"


def subclassed(plain, **members):
    plain.__class__ = type("Mine", (type(plain),), members)
    return plain


def test_a_change_made_during_a_call_reaches_that_calls_replica_too(plain, inside, everywhere):
    safe = make_thread_safe(plain, size=2)
    gate, running = inside(safe)
    safe.add_tokens(["the rain"])
    gate.opened.set()
    assert running.result()["input_ids"] == [plain.encode("the rain")]
    assert everywhere(lambda: safe.encode("the rain")) == [[len(plain)]] * 4


def test_changes_from_many_threads_are_all_kept(plain, strategy, everywhere):
    safe = make_thread_safe(plain, strategy)

    def add_and_use():
        tokens = [f"<{threading.get_ident()}-{n}>" for n in range(10)]
        return [safe.add_tokens([token]) and safe.encode(token) for token in tokens]

    ids = [each for found in everywhere(add_and_use) for each in found]
    assert sorted(ids) == [[n] for n in range(len(plain), len(plain) + 40)]


def test_a_change_that_fails_half_way_is_made_nowhere(plain, strategy, everywhere):
    def add_then_fail(self):
        self.add_tokens(["<half>"])
        self.padding_side = "left"
        raise OSError("disk full")

    safe = make_thread_safe(subclassed(plain, add_then_fail=add_then_fail), strategy)
    with pytest.raises(OSError, match="disk full"):
        safe.add_then_fail()
    seen = everywhere(lambda: (safe.encode("<half>"), safe.padding_side))
    assert [*seen, (safe.encode("<half>"), "right")] == [(plain.encode("<half>"), "right")] * 5


def test_a_method_that_no_list_knows_is_guarded_and_its_change_is_passed_on(plain, strategy, everywhere):
    def head(self, text, keep):
        return self.encode(text, max_length=keep)

    def teach(self, token):
        return self.add_tokens([token])

    def lazily(self, texts):
        return (self.encode(text) for text in texts)

    safe = make_thread_safe(subclassed(plain, head=head, teach=teach, lazily=lazily), strategy)
    assert everywhere(lambda: safe.head(TEXT, 2)) == [plain.encode(TEXT)[:2]] * 4
    pending = safe.lazily(["<new>"])
    assert safe.teach("<new>") == 1
    assert everywhere(lambda: safe.encode("<new>")) == [[len(plain)]] * 4
    assert list(pending) == [[len(plain)]]


def test_a_new_attribute_is_found_after_it_was_missed_and_missed_after_it_is_deleted(plain):
    safe = make_thread_safe(plain)
    assert not hasattr(safe, "mine")
    safe.mine = 1
    assert safe.mine == 1
    del safe.mine
    assert not hasattr(safe, "mine")


def test_editing_a_list_or_the_backend_in_place_reaches_every_call(plain, strategy, everywhere):
    safe = make_thread_safe(plain, strategy)
    everywhere(lambda: safe(TEXT))
    safe.model_input_names = ["input_ids"]
    safe.model_input_names.append("token_type_ids")
    safe.backend_tokenizer.normalizer = normalizers.Lowercase()
    safe.backend_tokenizer.add_tokens(["<new>"])
    expected = {"input_ids": [len(plain)], "token_type_ids": [0]}
    assert everywhere(lambda: dict(safe("<NEW>"))) == [expected] * 4


def test_the_backend_that_is_handed_out_is_calm_and_keeps_up(plain, strategy):
    safe = make_thread_safe(plain, strategy)
    backend = safe.backend_tokenizer
    safe(TEXT, max_length=2)
    assert backend.truncation is None
    safe.add_tokens(["<new>"])
    assert backend.decode([len(plain), plain.eos_token_id], skip_special_tokens=True) == "<new>"


def test_nothing_done_in_a_lease_outlives_it(strategy):
    plain = translator()
    safe = make_thread_safe(plain, strategy)
    for work in (
        lambda own: setattr(own, "src_lang", "fra_Latn"),
        lambda own: own.add_tokens(["boats"]),
        lambda own: own.model_input_names.clear(),
        lambda own: setattr(own.backend_tokenizer, "normalizer", normalizers.Replace("a", "b")),
        lambda own: setattr(own.backend_tokenizer.pre_tokenizer, "prepend_scheme", "never"),
    ):
        with pytest.raises(KeyError), lease(safe) as own:  # noqa: PT012
            work(own)
            assert dict(own(TEXT)) != dict(plain(TEXT))
            assert dict(safe(TEXT)) == dict(plain(TEXT))
            raise KeyError
        assert dict(safe(TEXT)) == dict(plain(TEXT))


def test_a_lease_starts_with_no_truncation_left_over(plain, strategy):
    safe = make_thread_safe(plain, strategy)
    safe(TEXT, max_length=2)
    with lease(safe) as own:
        assert own.backend_tokenizer.encode(TEXT).ids == plain.encode(TEXT)


def test_under_a_lock_a_lease_holds_the_lock(plain, inside):
    safe = make_thread_safe(plain, "lock")
    with lease(safe):
        gate, _ = inside(safe, wait=False)
        assert not gate.reached.wait(0.2)
    assert gate.reached.wait(120)


def test_a_lease_restores_the_settings_of_a_tokenizer_that_cannot_be_copied(plain):
    plain.lock = threading.Lock()
    safe = make_thread_safe(plain, "lock")
    with lease(safe) as own:
        own.truncation_side = "left"
    assert safe.truncation_side == "right"


def test_only_a_safe_tokenizer_can_be_leased(plain):
    with pytest.raises(TypeError, match="make_thread_safe"), lease(plain):
        pass


@pytest.mark.parametrize("cache_first", [True, False])
def test_the_cache_is_used_and_stays_true_in_either_order(plain, strategy, cache_first):
    asked = []

    def get_vocab(self):
        asked.append(None)
        return self._tokenizer.get_vocab()

    tok = subclassed(plain, get_vocab=get_vocab)
    cached = (
        make_thread_safe(with_cache(tok), strategy)
        if cache_first
        else with_cache(make_thread_safe(tok, strategy))
    )
    asked.clear()
    cached.get_vocab().clear()
    assert (len(cached.get_vocab()), len(asked)) == (len(cached), 1)
    special = cached.all_special_ids
    cached.add_special_tokens({"mask_token": "<mask>"})
    assert cached.get_vocab()["<mask>"] == cached.vocab["<mask>"] == len(cached) - 1 == len(plain)
    assert sorted(cached.all_special_ids) == sorted([*special, len(plain)])


def test_a_change_through_the_pool_underneath_reaches_the_cache(plain):
    safe = make_thread_safe(plain)
    cached = with_cache(safe)
    before = len(cached)
    safe.add_tokens(["<new>"])
    assert len(cached) == before + 1
