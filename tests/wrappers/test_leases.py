import asyncio
import threading
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, normalizers, trainers
from transformers import ByT5Tokenizer

from tokstress.wrappers import lease, make_thread_safe
from tokstress_scenarios.controls.raw import translator

TEXT = "the boats come back before the rain"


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


def test_only_a_safe_tokenizer_can_be_leased(plain):
    with pytest.raises(TypeError, match="make_thread_safe"), lease(plain):
        pass


def test_a_lease_may_be_nested_and_the_pool_changed_within_it(plain, strategy):
    safe = make_thread_safe(plain, strategy, **({"size": 1} if strategy == "queue" else {}))
    with lease(safe) as outer, lease(safe) as inner:
        assert outer is not inner
        safe.add_tokens(["rain"])
        assert inner.encode("rain") == plain.encode("rain")
    assert safe.encode("rain") == [len(plain)]


def test_an_edit_of_the_model_in_a_lease_reaches_nobody_else_not_even_the_next_lease(plain):
    safe, ids = make_thread_safe(plain), plain.encode(TEXT)
    for edit in (
        lambda backend: setattr(backend.model, "dropout", 1.0),
        lambda backend: backend.train_from_iterator(["the"], trainers.BpeTrainer(show_progress=False)),
        lambda backend: backend.enable_truncation(2),
    ):
        with lease(safe) as own:
            assert (own.backend_tokenizer.model.dropout, own.vocab_size) == (None, plain.vocab_size)
            edit(own.backend_tokenizer)
            assert own.backend_tokenizer.encode(TEXT).ids != ids
            assert safe.encode(TEXT) == plain.encode(TEXT) == ids
    assert len(safe._tokstress_pool.spare_models) == 1  # the last lease left its copy unchanged


def test_a_lease_on_an_event_loop_holds_no_lock_while_its_task_waits(plain):
    async def main():
        with lease(safe) as own:
            own.truncation_side = "left"
            return await asyncio.wait_for(asyncio.to_thread(safe.encode, TEXT, max_length=2), 120)

    safe = make_thread_safe(plain, "lock")
    assert asyncio.run(main()) == plain.encode(TEXT)[:2]


def test_a_lease_of_a_bare_tokenizer_is_a_real_one(plain):
    safe = make_thread_safe(plain.backend_tokenizer)
    with lease(safe) as own:
        own.enable_truncation(2)
        assert (type(own), len(own.encode(TEXT))) == (Tokenizer, 2)
        assert safe.encode(TEXT).ids == plain.encode(TEXT)


def test_a_token_that_is_added_to_a_slow_tokenizer_ends_with_the_lease():
    safe = make_thread_safe(raw := ByT5Tokenizer(extra_ids=0))
    with lease(safe) as own:
        own.add_tokens(["<new>"])
        assert own.tokenize("<new>") == ["<new>"]
    assert safe.tokenize("<new>") == raw.tokenize("<new>") == list("<new>")


def test_a_tokenizer_inside_a_holder_can_be_leased(plain):
    ids, holder = plain.encode(TEXT), make_thread_safe(SimpleNamespace(tok=plain))
    with lease(holder.tok) as own:
        own.truncation_side = "left"
        assert (own.encode(TEXT, max_length=2), holder.tok.encode(TEXT, max_length=2)) == (ids[-2:], ids[:2])


class Wrapper:
    def __init__(self, tok):
        self.tok, self.prefix = tok, ""

    def encode(self, text):
        return self.tok.encode(self.prefix + text, max_length=2)


def test_a_lease_of_a_users_object_holds_its_lock_and_puts_back_what_was_assigned(plain):
    ids, safe, seen = plain.encode(TEXT), make_thread_safe(Wrapper(plain)), []
    with lease(safe) as own:
        own.prefix, own.tok.truncation_side, own.note = "a ", "left", 1
        (other := threading.Thread(target=lambda: seen.append(safe.encode(TEXT)))).start()
        other.join(0.1)
        assert (own.encode(TEXT), seen) == (ids[-2:], [])
    other.join()
    assert (seen, hasattr(safe, "note")) == ([ids[:2]], False)


def test_a_lease_of_a_users_object_refuses_or_reports_what_it_could_not_put_back(plain):
    safe = make_thread_safe(Wrapper(plain))
    with pytest.raises(TypeError, match="would outlive the block"), lease(safe) as own:
        own.tok.add_tokens(["<new>"])
    with pytest.raises(RuntimeError, match="reaches every caller"), lease(safe) as own:
        own.tok.backend_tokenizer.normalizer = normalizers.Lowercase()
