import copy
import functools
import inspect
import os
import pickle
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import cloudpickle
import pytest
import tokenizers
from tokenizers import Tokenizer, models
from transformers import (
    AutoTokenizer,
    ByT5Tokenizer,
    DataCollatorWithPadding,
)

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, _guard, lease, make_thread_safe, with_cache
from tokstress_scenarios.controls.raw import python_pre_tokenizer

TEXT = "the boats come back before the rain <|endoftext|> and the wind"


def test_it_passes_for_the_tokenizer_and_leaves_the_argument_alone(plain, strategy):
    before = plain.backend_tokenizer.to_str()
    safe = make_thread_safe(plain, strategy)
    assert safe is not plain
    assert isinstance(safe, type(plain))
    assert set(dir(safe)) == set(dir(plain))
    assert (repr(safe), len(safe), bool(safe)) == (repr(plain), len(plain), True)
    assert inspect.signature(safe.encode) == inspect.signature(plain.encode)
    assert safe(TEXT, max_length=3).word_ids() == [0, 0, 0]
    assert not hasattr(safe, "nothing")
    safe.add_tokens(["new"])
    safe.padding_side = "left"
    assert (plain.backend_tokenizer.to_str(), plain.padding_side) == (before, "right")


def test_wrapping_twice_is_harmless(plain, strategy):
    once = make_thread_safe(plain)
    once.add_tokens(["<new>"])
    assert make_thread_safe(once, strategy).encode("<new>") == [len(plain)]


def test_what_it_saves_loads_as_the_original_class(plain, strategy, tmp_path):
    safe = make_thread_safe(plain, strategy)
    safe(TEXT, max_length=3)
    safe.save_pretrained("safe")
    plain.save_pretrained("plain")
    for path in (tmp_path / "plain").iterdir():
        assert (tmp_path / "safe" / path.name).read_bytes() == path.read_bytes()
    assert AutoTokenizer.from_pretrained("safe").encode(TEXT) == plain.encode(TEXT)


def test_a_data_collator_takes_it(plain, strategy):
    features = [plain("the rain"), plain(TEXT)]
    ours, theirs = (
        DataCollatorWithPadding(tok, return_tensors="np")(features)
        for tok in (make_thread_safe(plain, strategy), plain)
    )
    assert ours["input_ids"].tolist() == theirs["input_ids"].tolist()


def test_a_warning_does_not_change_its_pickled_bytes(plain):
    safe = make_thread_safe(plain)
    before = pickle.dumps(safe)
    safe(TEXT * 100)
    assert safe.deprecation_warnings
    assert pickle.dumps(safe) == before


@pytest.mark.torch
def test_a_pipeline_takes_it(strategy):
    torch = pytest.importorskip("torch")
    from transformers import BertConfig, BertForSequenceClassification, pipeline

    torch.manual_seed(0)
    tok = builtin_tokenizer("wordpiece")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = BertForSequenceClassification(BertConfig(vocab_size=len(tok), **sizes)).eval()
    ours, theirs = (
        pipeline("text-classification", model=model, tokenizer=each)([TEXT, "rain"], batch_size=2)
        for each in (make_thread_safe(tok, strategy), tok)
    )
    assert ours == theirs


def test_slow_and_bare_tokenizers_work(strategy, everywhere):
    slow, bare = ByT5Tokenizer(extra_ids=2), builtin_tokenizer().backend_tokenizer
    safe_slow, safe_bare = make_thread_safe(slow, strategy), make_thread_safe(bare, strategy)
    assert safe_slow.add_tokens(["<new>"]) == 1
    safe_bare.enable_truncation(3)
    assert (
        everywhere(lambda: (safe_slow.encode("<new>")[0], len(safe_bare.encode(TEXT))))
        == [(len(slow), 3)] * 4
    )


@pytest.mark.hub
@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "openai/whisper-tiny", "google-bert/bert-base-uncased"]
)
def test_a_real_tokenizers_replica_is_cheap_and_identical(pretrained, name):
    tok = pretrained(name)
    safe = make_thread_safe(tok)
    assert safe._tokstress_pool.blueprint().is_exact
    with lease(safe) as own:
        assert own.backend_tokenizer.to_str() == tok.backend_tokenizer.to_str()


def test_a_backend_that_no_copy_would_match_gets_a_lock():
    # Its added token was numbered for a smaller model, so adding it again would give another id.
    backend = Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))
    backend.add_tokens(["<x>"])
    backend.model = models.WordLevel({"a": 0, "b": 2, "c": 3}, unk_token="a")
    with pytest.warns(RuntimeWarning, match="match added tokens differently"):
        assert make_thread_safe(backend).encode("<x>").ids == backend.encode("<x>").ids == [1]


def test_a_replica_keeps_each_added_tokens_id_and_flag(plain, strategy):
    for n in range(3):
        plain.add_tokens([f"<plain-{n}>"])
        plain.add_tokens([f"<special-{n}>"], special_tokens=True)
    text = "<plain-0><special-1> rain<plain-2><|endoftext|>"
    safe = make_thread_safe(plain, strategy)
    assert safe._tokstress_pool.blueprint().is_exact
    assert safe.decode(safe.encode(text), skip_special_tokens=True) == plain.decode(
        plain.encode(text), skip_special_tokens=True
    )
    assert safe.encode(text, split_special_tokens=True) == plain.encode(text, split_special_tokens=True)
    with lease(safe) as own:
        assert own.backend_tokenizer.to_str() == plain.backend_tokenizer.to_str()


def test_a_python_pre_tokenizer_falls_back_to_a_lock_and_says_so(inside):
    tok = python_pre_tokenizer()
    with pytest.warns(RuntimeWarning, match="written in Python.*one lock"):
        safe = make_thread_safe(tok)
    first, _ = inside(safe)
    second, running = inside(safe, wait=False)
    assert not second.reached.wait(0.2)
    first.opened.set()
    second.opened.set()
    assert running.result()["input_ids"] == [tok.encode("the rain")]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"strategy": "pool"}, ValueError, "unknown strategy 'pool'"),
        ({"size": 0}, ValueError, "at least 1"),
        ({"strategy": "lock", "size": 2}, ValueError, "size is for the queue"),
        ({"tokenizer": "gpt2"}, TypeError, "expected a tokenizer"),
    ],
)
def test_bad_arguments_are_refused_at_once(plain, arguments, error, words):
    with pytest.raises(error, match=words):
        make_thread_safe(**{"tokenizer": plain, **arguments})


TRANSPORTS = {
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "cloudpickle": lambda x: cloudpickle.loads(cloudpickle.dumps(x)),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
}


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("dress", [lambda x: x, with_cache, AsyncTokenizer], ids=["pool", "cache", "async"])
def test_a_copy_that_is_made_during_a_call_is_changed_like_the_original_and_safe(
    plain, transport, dress, inside
):
    safe = make_thread_safe(plain, "thread-local")
    safe.add_tokens(["<new>"])
    inside(safe)
    back = TRANSPORTS[transport](dress(safe))
    assert type(back) is type(dress(safe))
    if transport != "copy" or dress is not AsyncTokenizer:
        with lease(getattr(back, "sync", back)) as own:
            assert own.encode("<new>") == [len(plain)]


def test_a_bare_backends_special_token_flag_survives_pickling(plain):
    backend = plain.backend_tokenizer
    backend.encode_special_tokens = True
    assert TRANSPORTS["pickle"](make_thread_safe(backend)).encode(TEXT).ids == backend.encode(TEXT).ids


@pytest.mark.full
def test_a_type_checker_sees_the_type_that_went_in(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text(
        "from tokstress.wrappers import lease, make_thread_safe, with_cache\n"
        "class Mine: ...\n"
        "with lease(with_cache(make_thread_safe(Mine()))) as own:\n"
        "    reveal_type(own)\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "use.py"], capture_output=True, text=True, check=False
    )
    assert 'Revealed type is "use.Mine"' in checked.stdout


def in_a_child(work):
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("how", ["queue", "thread-local", "lock", "fast", "in place"])
def test_a_fork_while_a_call_stays_inside_leaves_a_working_child(plain, how, inside, monkeypatch):
    monkeypatch.setattr(_guard, "_FORK_PATIENCE", 0.01)
    ids = plain.encode(TEXT)
    safe = (
        make_thread_safe(SimpleNamespace(tok=plain)).tok
        if how == "in place"
        else make_thread_safe(plain, how)
    )
    inside(safe)
    assert in_a_child(lambda: safe.encode(TEXT, max_length=2) == ids[:2] and safe.add_tokens(["<new>"]) == 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_a_change_so_that_the_child_has_all_of_it(plain, monkeypatch):
    monkeypatch.setattr(_guard, "_FORK_PATIENCE", 120)
    safe, half_way = make_thread_safe(plain), threading.Event()

    def slowly(*args, **options):
        half_way.set()
        threading.Event().wait(0.1)
        return add_tokens(*args, **options)

    add_tokens, safe.add_tokens = safe.add_tokens, slowly
    (changer := threading.Thread(target=safe.add_special_tokens, args=({"mask_token": "<mask>"},))).start()
    assert half_way.wait(120)
    assert in_a_child(lambda: safe.encode(safe.mask_token) == [len(plain)])
    changer.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_lets_a_users_method_finish_so_that_its_own_lock_is_free_in_the_child(plain, monkeypatch):
    class Locking:
        tok, lock = plain, threading.Lock()

        def encode(self, text):
            with self.lock:
                has_lock.set()
                threading.Event().wait(0.1)
                return self.tok.encode(text)

    monkeypatch.setattr(_guard, "_FORK_PATIENCE", 20)
    ids, safe, has_lock = plain.encode(TEXT), make_thread_safe(Locking()), threading.Event()
    (caller := threading.Thread(target=safe.encode, args=(TEXT,))).start()
    assert has_lock.wait(120)
    assert in_a_child(lambda: safe.encode(TEXT) == ids)
    caller.join()


def subclassed(tok):
    tok.__class__ = type("Mine", (type(tok),), {"shout": lambda self, text: self.encode(text.upper())})
    return tok


def with_wrapt(method):
    wrapt = pytest.importorskip("wrapt")
    return wrapt.FunctionWrapper(method, lambda wrapped, _, args, options: wrapped(*args, **options))


@pytest.mark.parametrize("kind", [lambda tok: tok, subclassed], ids=["a library's", "a subclass"])
class TestPatching:
    def test_a_mock_sees_each_call_and_is_taken_off_again(self, plain, kind):
        ids, safe = plain.encode(TEXT), make_thread_safe(kind(plain))
        with mock.patch.object(safe, "encode", wraps=safe.encode) as spy:
            assert safe.encode(TEXT) == ids
        assert (safe.encode(TEXT), spy.call_count, "encode" in vars(safe)) == (ids, 1, False)

    @pytest.mark.parametrize("decorate", [functools.lru_cache, with_wrapt])
    def test_a_method_may_be_replaced_by_one_that_calls_it(self, plain, kind, decorate, everywhere):
        ids, safe = plain.encode(TEXT), make_thread_safe(kind(plain))
        safe.encode = decorate(safe.encode)
        assert everywhere(lambda: safe.encode(TEXT)) == [ids] * 4

    def test_its_type_has_the_attributes_of_the_class(self, plain, kind):
        names, safe = type(plain).vocab_files_names, make_thread_safe(kind(plain))
        assert type(safe).vocab_files_names == names


def test_a_patch_that_was_made_before_is_kept_and_guarded(plain, racing):
    ids, encode = plain.encode(TEXT), plain.encode
    plain.encode = lambda text, **options: [-1, *encode(text, **options)]
    with pytest.warns(RuntimeWarning, match="the argument itself is guarded"):
        safe = make_thread_safe(plain)
    calls = [lambda tok: tok.encode(TEXT), lambda tok: tok.encode(TEXT, max_length=2)]
    assert racing.wrong_answers(safe, calls, [[-1, *ids], [-1, *ids[:2]]]) == 0


def test_no_class_of_tokenizers_or_transformers_is_touched(plain):
    classes = [
        Tokenizer,
        models.Model,
        tokenizers.AddedToken,
        tokenizers.normalizers.Normalizer,
        *type(plain).__mro__,
    ]
    before = [dict(vars(each)) for each in classes]
    safe = make_thread_safe(plain)
    safe.backend_tokenizer.add_tokens(["<new>"])
    assert [dict(vars(each)) for each in classes] == before
    assert not any(inspect.isfunction(each) or type(each) is property for each in vars(Tokenizer).values())


def test_its_class_methods_and_its_class_make_plain_tokenizers(plain):
    (safe := make_thread_safe(plain)).save_pretrained("saved")
    made = [safe.from_pretrained("saved"), type(safe)(tokenizer_object=plain.backend_tokenizer)]
    assert [type(each) for each in made] == [type(plain)] * 2


@pytest.mark.torch
def test_its_fingerprint_in_datasets_follows_its_changes_and_not_its_calls(plain):
    fingerprint = pytest.importorskip("datasets.fingerprint").Hasher.hash
    safe = make_thread_safe(plain)
    first = fingerprint(safe)
    safe(TEXT, max_length=2)
    assert fingerprint(safe) == first == fingerprint(make_thread_safe(plain))
    safe.add_tokens(["<new>"])
    assert fingerprint(safe) != first


def test_a_tokenizer_whose_backend_is_another_engine_is_guarded_in_place(plain, racing):
    class Engine:
        def __init__(self, backend):
            vars(self)["backend"] = backend

        def __getattr__(self, name):
            return getattr(self.backend, name)

        def __setattr__(self, name, value):
            setattr(self.backend, name, value)

    ids, plain._tokenizer = plain.encode(TEXT), Engine(builtin_tokenizer().backend_tokenizer)
    with pytest.warns(RuntimeWarning, match="no tokenizers.Tokenizer"):
        safe = make_thread_safe(plain)
    calls = [lambda tok: tok.encode(TEXT), lambda tok: tok.encode(TEXT, max_length=2)]
    assert racing.wrong_answers(safe, calls, [ids, ids[:2]]) == 0
