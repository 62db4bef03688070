import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, trainers

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import lease, make_thread_safe, with_cache

TEXT = "the boats come back before the rain"


def test_changes_from_many_threads_are_all_kept(plain, strategy, everywhere):
    safe = make_thread_safe(plain, strategy)

    def add_and_use():
        tokens = [f"<{threading.get_ident()}-{n}>" for n in range(10)]
        return [safe.add_tokens([token]) and safe.encode(token) for token in tokens]

    ids = [each for found in everywhere(add_and_use) for each in found]
    assert sorted(ids) == [[n] for n in range(len(plain), len(plain) + 40)]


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


def test_a_change_through_the_pool_underneath_reaches_the_cache(plain):
    safe = make_thread_safe(plain)
    cached = with_cache(safe)
    before = len(cached)
    safe.add_tokens(["<new>"])
    assert len(cached) == before + 1


@pytest.mark.hub
def test_a_token_of_the_vocabulary_can_be_made_special_on_the_backend(pretrained):
    safe = make_thread_safe(pretrained("google-bert/bert-base-uncased"))
    safe("a")
    safe.backend_tokenizer.add_special_tokens(["[unused0]"])
    assert safe("a [unused0]")["input_ids"] == [101, 1037, 1, 102]


@pytest.mark.hub
def test_a_large_normalizer_can_be_replaced_by_another_of_its_type(pretrained):
    safe = make_thread_safe(pretrained("google-t5/t5-small"))
    backend = safe.backend_tokenizer
    old = backend.normalizer
    backend.normalizer = normalizers.Sequence([old, normalizers.Strip()])
    assert safe.tokenize("HELLO") != ["▁hello"]
    backend.normalizer = normalizers.Sequence([old, normalizers.Lowercase()])
    assert safe.tokenize("HELLO") == ["▁hello"]


def test_an_edit_of_the_model_stays_on_its_own_side(plain, strategy, everywhere):
    ids, safe, other = plain.encode(TEXT), make_thread_safe(plain, strategy), make_thread_safe(plain)
    safe.backend_tokenizer.model.dropout = 1.0
    assert everywhere(lambda: len(safe.encode(TEXT))) == [len(TEXT)] * 4
    assert plain.encode(TEXT) == ids
    plain.backend_tokenizer.model.dropout = 1.0
    assert other.encode(TEXT) == ids != plain.encode(TEXT)


def test_a_model_that_is_replaced_or_trained_is_seen(strategy):
    raw = Tokenizer(models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    safe = make_thread_safe(raw, strategy)
    safe.model = models.WordLevel({"b": 0, "a": 1}, unk_token="a")
    assert safe.encode("b").ids == [0]
    safe.train_from_iterator(iter(["c", "c", "b"]), trainers.WordLevelTrainer(show_progress=False))
    assert (safe.encode("b").ids, safe.encode("c").ids, raw.get_vocab()) == ([1], [0], {"a": 0, "b": 1})


def test_all_threads_agree_on_added_tokens_that_are_normalised_alike(everywhere):
    safe = make_thread_safe(builtin_tokenizer("wordpiece"), "thread-local")
    safe.add_tokens([each for n in range(20) for each in (f"<a{n}>", f"<A{n}>")])
    first, *others = everywhere(lambda: safe.encode(" ".join(f"<a{n}>" for n in range(20))))
    assert others == [first] * 3


def test_a_change_waits_for_the_calls_under_way_and_reaches_all_later_ones(plain, inside, everywhere):
    safe = make_thread_safe(plain, size=2)
    gate, running = inside(safe)
    with ThreadPoolExecutor(1) as thread:
        change = thread.submit(safe.add_tokens, ["the rain"])
        with pytest.raises(TimeoutError):
            change.result(0.1)
        gate.opened.set()
    assert running.result()["input_ids"] == [plain.encode("the rain")]
    assert everywhere(lambda: safe.encode("the rain")) == [[len(plain)]] * 4


def test_a_token_that_is_added_again_in_another_form_still_has_replicas(plain):
    safe, text = make_thread_safe(plain), "the <new> rain<new>"
    for tok in (plain, safe):
        tok.add_tokens(["<new>"])
        tok(text)
        tok.add_special_tokens({"mask_token": AddedToken("<new>", lstrip=True, special=True)})
    assert safe(text) == plain(text)
    assert safe._tokstress_pool.blueprint().is_exact


def test_an_added_token_is_matched_as_on_the_raw_tokenizer_after_its_normalizer_is_edited():
    raw, safe = builtin_tokenizer("wordpiece"), make_thread_safe(builtin_tokenizer("wordpiece"))
    for each in (raw, safe):
        each.add_tokens(["<New>"])
        each.backend_tokenizer.normalizer.lowercase = False
    with lease(safe) as own:
        assert own.encode("<New> <new>") == raw.encode("<New> <new>")
    assert safe.encode("<New> <new>") == raw.encode("<New> <new>")


def test_a_call_on_the_backend_itself_never_gets_another_calls_truncation(plain, racing):
    safe = make_thread_safe(plain)
    backend, ids = safe.backend_tokenizer, plain.encode(TEXT)
    calls = [lambda _: backend.encode_batch([TEXT])[0].ids, lambda tok: tok.encode(TEXT, max_length=2)]
    assert racing.wrong_answers(safe, calls, [ids, ids[:2]]) == 0


def test_truncation_that_is_enabled_on_the_backend_outlasts_calls(plain):
    safe = make_thread_safe(plain)
    safe.backend_tokenizer.enable_truncation(3)
    assert safe.encode(TEXT) == plain.encode(TEXT)
    assert len(safe.backend_tokenizer.encode(TEXT)) == 3


def test_a_backend_that_is_assigned_is_used(plain):
    safe, other = make_thread_safe(plain), builtin_tokenizer("wordpiece")
    safe(TEXT)
    safe._tokenizer = other.backend_tokenizer
    assert safe.encode(TEXT) == other.encode(TEXT)


@pytest.mark.parametrize("cache_first", [True, False])
def test_the_cache_is_used_and_stays_true_in_either_order(plain, cache_first):
    cached = make_thread_safe(with_cache(plain)) if cache_first else with_cache(make_thread_safe(plain))
    with mock.patch.object(
        type(plain), "get_vocab", autospec=True, side_effect=type(plain).get_vocab
    ) as asked:
        cached.get_vocab().clear()
        assert (len(cached.get_vocab()), asked.call_count) == (len(plain), 1)
    special = cached.all_special_ids
    cached.add_special_tokens({"mask_token": "<mask>"})
    assert cached.get_vocab()["<mask>"] == cached.vocab["<mask>"] == len(cached) - 1 == len(plain)
    assert sorted(cached.all_special_ids) == sorted([*special, len(plain)])
    cached.backend_tokenizer.add_tokens(["<new>"])
    assert len(cached) == len(plain) + 2
