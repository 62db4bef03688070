"""`make_thread_safe` on an object that holds tokenizers: it comes back itself, cured in place."""

import copy
import functools
import pickle
import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import transformers

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe, shortcuts, with_cache
from tokstress.wrappers._safe import is_cured

TEXT = "the boats come back before the rain"


@dataclass(frozen=True, slots=True)
class Slotted:
    held: object

    def get(self):
        return self.held


WAYS = {
    "closure": lambda tok: lambda: tok,
    "default": lambda tok: lambda own=tok: own,
    "partial": lambda tok: functools.partial(print, tok),
    "cached": lambda tok: functools.lru_cache(lambda: tok),
    "method": lambda tok: tok.encode,
    "slot": lambda tok: Slotted(tok).get,
    "containers": lambda tok: {"pair": ([{tok}], 0.5)},
    "generator": lambda tok: (each for each in [tok]),
    "thread": lambda tok: threading.Thread(target=tok.encode),
    "weak reference": weakref.ref,
    "class": lambda tok: type("Holds", (), {"tok": tok})(),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_tokenizer_is_cured_however_it_is_held(plain, way):
    holder = SimpleNamespace(way=way(plain))
    assert make_thread_safe(holder) is holder
    assert is_cured(plain)


def test_a_tokenizer_that_is_only_a_global_of_its_code_is_not_held():
    with pytest.raises(TypeError, match="an object that holds one"):
        make_thread_safe(SimpleNamespace(function=builtin_tokenizer, module=transformers))


@pytest.mark.parametrize("strategy", ["queue", "fast"])
def test_references_that_it_and_its_caller_hold_stay_true(plain, strategy):
    holder = SimpleNamespace(tok=plain, backend=plain.backend_tokenizer)
    make_thread_safe(holder, strategy).tok(TEXT)
    plain.add_tokens(["<one>"])
    holder.backend.add_tokens(["<two>"])
    assert holder.tok.tokenize("<one><two>") == ["<one>", "<two>"]
    assert holder.tok.backend_tokenizer is holder.backend


def test_two_of_its_tokenizers_that_share_a_backend_do_not_race(plain, racing):
    ids, holder = plain.encode(TEXT), make_thread_safe(SimpleNamespace(one=plain, other=copy.copy(plain)))
    calls = [lambda each: each.one.encode(TEXT), lambda each: each.other.encode(TEXT, max_length=2)]
    assert racing.wrong_answers(holder, calls, [ids, ids[:2]]) == 0


def test_the_fast_strategy_reaches_a_tokenizer_inside(plain):
    holder = make_thread_safe(SimpleNamespace(tok=plain), "fast", cache_bytes=1000)
    assert shortcuts(holder.tok)["cache"]


def test_a_processor_is_cured_in_place_and_so_are_its_copies(plain):
    ids, processor = (
        plain.encode(TEXT),
        transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), plain),
    )
    assert make_thread_safe(processor) is processor
    assert processor(text=TEXT, max_length=4)["input_ids"] == ids[:4]
    assert is_cured(pickle.loads(pickle.dumps(processor)).tokenizer)
    processor.save_pretrained("saved")
    assert transformers.Wav2Vec2Processor.from_pretrained("saved")(text=TEXT)["input_ids"] == ids


@pytest.mark.torch
@pytest.mark.parametrize("name", ["TextStreamer", "TextIteratorStreamer"])
def test_a_streamer_is_refused_since_it_serves_one_request(plain, name):
    pytest.importorskip("torch")
    for wrap in (make_thread_safe, with_cache):
        with pytest.raises(TypeError, match="serves one request"):
            wrap(getattr(transformers, name)(plain))


@pytest.mark.torch
@pytest.mark.hub
def test_a_sentence_transformer_comes_back_itself_and_no_longer_races_its_tokenizer(racing):
    library = pytest.importorskip("sentence_transformers")
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    text = TEXT * 50
    calls = [
        lambda each: len(each.tokenizer.encode(text)),
        lambda each: each.tokenize([text])["input_ids"].shape[1],
    ]
    right = [call(model) for call in calls]
    assert racing.wrong_answers(model, calls, right) > 0
    assert make_thread_safe(model) is model
    assert racing.wrong_answers(model, calls, right) == 0


def test_a_holder_of_what_is_safe_already_comes_back_as_it_is(plain):
    for held in (make_thread_safe(plain), make_thread_safe(plain.backend_tokenizer)):
        assert make_thread_safe(SimpleNamespace(held=held)).held is held
