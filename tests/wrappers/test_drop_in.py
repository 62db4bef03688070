import copy
import inspect
import os
import pickle
import signal
import subprocess
import sys
import threading

import cloudpickle
import pytest
from tokenizers import Tokenizer, models
from transformers import (
    AutoTokenizer,
    ByT5Tokenizer,
    DataCollatorWithPadding,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2Processor,
)

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import AsyncTokenizer, lease, make_thread_safe, with_cache
from tokstress.wrappers._state import _edits, _versions
from tokstress_scenarios.controls.raw import python_pre_tokenizer, translator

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


def test_a_collators_note_of_warnings_does_not_remake_the_replicas(plain):
    safe = make_thread_safe(plain)
    with lease(safe) as before:
        safe.deprecation_warnings["Asking-to-pad-a-fast-tokenizer"] = False
    safe.deprecation_warnings["Asking-to-pad-a-fast-tokenizer"] = True
    with lease(safe) as after:
        assert after is before
        assert after.deprecation_warnings["Asking-to-pad-a-fast-tokenizer"]
    assert plain.deprecation_warnings == {}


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


def test_a_processor_comes_back_as_a_copy_with_no_way_to_the_original(plain):
    processor = Wav2Vec2Processor(Wav2Vec2FeatureExtractor(), plain)
    processor.helpers = {"encode": plain.encode}
    safe = make_thread_safe(processor)
    assert processor.tokenizer is plain
    assert safe.feature_extractor is processor.feature_extractor
    assert safe(text=TEXT, max_length=4)["input_ids"] == safe.helpers["encode"](TEXT, max_length=4)
    assert plain.backend_tokenizer.truncation is None
    del safe.helpers
    safe.save_pretrained("saved")
    assert Wav2Vec2Processor.from_pretrained("saved")(text=TEXT)["input_ids"] == plain.encode(TEXT)


def test_slow_and_bare_tokenizers_work(strategy, everywhere):
    slow, bare = ByT5Tokenizer(extra_ids=2), builtin_tokenizer().backend_tokenizer
    safe_slow, safe_bare = make_thread_safe(slow, strategy), make_thread_safe(bare, strategy)
    assert safe_slow.add_tokens(["<new>"]) == 1
    safe_bare.enable_truncation(3)
    assert (
        everywhere(lambda: (safe_slow.encode("<new>")[0], len(safe_bare.encode(TEXT))))
        == [(len(slow), 3)] * 4
    )


def test_replicas_share_the_vocabulary(plain):
    with lease(make_thread_safe(plain)) as own:
        _edits.model_of(plain.backend_tokenizer).dropout = 0.5  # past the hook that would copy it first
        assert own.backend_tokenizer.model.dropout == 0.5


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "openai/whisper-tiny", "google-bert/bert-base-uncased"]
)
def test_a_real_tokenizers_replica_is_cheap_and_identical(pretrained, name):
    tok = pretrained(name)
    safe = make_thread_safe(tok)
    assert safe._tokstress_pool.master.blueprint.shares_vocabulary
    with lease(safe) as own:
        assert own.backend_tokenizer.to_str() == tok.backend_tokenizer.to_str()


def test_a_backend_that_no_copy_would_match_gets_a_lock():
    # Its added token was numbered for a smaller model, so adding it again would give another id.
    backend = Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))
    backend.add_tokens(["<x>"])
    backend.model = models.WordLevel({"a": 0, "b": 2, "c": 3}, unk_token="a")
    with pytest.warns(RuntimeWarning, match="differ from it in the backend's added"):
        assert make_thread_safe(backend).encode("<x>").ids == backend.encode("<x>").ids == [1]


def test_a_replica_keeps_each_added_tokens_id_and_flag(plain, strategy):
    for n in range(3):
        plain.add_tokens([f"<plain-{n}>"])
        plain.add_tokens([f"<special-{n}>"], special_tokens=True)
    text = "<plain-0><special-1> rain<plain-2><|endoftext|>"
    safe = make_thread_safe(plain, strategy)
    assert safe._tokstress_pool.master.blueprint.shares_vocabulary
    assert safe.decode(safe.encode(text), skip_special_tokens=True) == plain.decode(
        plain.encode(text), skip_special_tokens=True
    )
    assert safe.encode(text, split_special_tokens=True) == plain.encode(text, split_special_tokens=True)
    with lease(safe) as own:
        assert own.backend_tokenizer.to_str() == plain.backend_tokenizer.to_str()


def test_where_cheap_replicas_would_lose_the_special_flag_the_pool_makes_deep_copies(plain, monkeypatch):
    def as_plain_tokens(backend, tokens):
        backend.add_tokens([token.content for token in tokens])

    monkeypatch.setattr(_versions, "add_as_they_are", as_plain_tokens)
    safe = make_thread_safe(plain)
    assert not safe._tokstress_pool.master.blueprint.shares_vocabulary
    assert not safe._tokstress_pool.master.obstacle
    assert safe.decode(safe.encode("rain<|endoftext|>"), skip_special_tokens=True) == "rain"


def test_a_python_pre_tokenizer_falls_back_to_a_lock_and_says_so(inside):
    tok = python_pre_tokenizer()
    with pytest.warns(RuntimeWarning, match="Custom PreTokenizer.*one lock"):
        safe = make_thread_safe(tok)
    first, _ = inside(safe)
    second, running = inside(safe, wait=False)
    assert not second.reached.wait(0.2)
    first.opened.set()
    second.opened.set()
    assert running.result()["input_ids"] == [tok.encode("the rain")]


def test_a_wrapper_whose_copies_would_share_its_tokenizer_gets_a_lock(plain):
    class Closes:
        def __init__(self):
            self.encode = lambda text, **options: plain.encode(text, **options)

    with pytest.warns(RuntimeWarning, match="still use the original"):
        assert make_thread_safe(Closes()).encode(TEXT) == plain.encode(TEXT)


def test_a_call_that_fails_half_way_leaves_no_language_switched_on(strategy):
    tok = translator()
    expected, safe = tok.encode(TEXT), make_thread_safe(tok, strategy)
    for each in (tok, safe):
        with pytest.raises(ValueError, match="text input"):
            each(text_target=7)
    assert tok.encode(TEXT) != expected
    assert safe.encode(TEXT) == expected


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
def test_a_copy_is_changed_like_the_original_and_safe(plain, strategy, transport, dress, inside):
    safe = make_thread_safe(plain, strategy)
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


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_threads_are_inside_leaves_a_working_child(plain, strategy, inside, monkeypatch):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    changing, go_on = threading.Event(), threading.Event()

    class Slow(list):
        def __len__(self):
            changing.set()
            go_on.wait(120)
            return 0

    safe = make_thread_safe(plain, strategy)
    expected = plain.encode(TEXT)
    changer = threading.Thread(target=safe.add_tokens, args=(Slow(),))
    changer.start()
    assert changing.wait(120)
    inside(safe, wait=strategy != "lock")
    pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if safe.encode(TEXT) == expected and safe.add_tokens(["<new>"]) == 1 else 1)
        finally:
            os._exit(2)
    go_on.set()
    changer.join()
    assert os.waitpid(pid, 0)[1] == 0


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
