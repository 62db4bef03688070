"""`fast` gives the raw tokenizer's batches, pairs and tensors, on WordPiece, Unigram and BPE."""

import math
import pickle
import random
import runpy
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
from tokenizers import AddedToken, Encoding, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe, shortcuts
from tokstress.wrappers._fast import engine, unigram, wordpiece
from tokstress.wrappers._fast.encodings import Batch, LateEncoding
from tokstress.wrappers._fast.normalizing import Normalizer

pytest.importorskip("fastokens")
pytest.importorskip("tokie")
ROOT = Path(__file__).parents[2]
parity = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/fast_parity.py")))
BITS = runpy.run_path(str(ROOT / "tests/subjects/lookalikes.py"))["BITS"]
TEXTS = [f"{n}. The harbour keeper said that the boats come back. " * n for n in range(1, 9)]
TO_ARRAYS = {"padding": True, "truncation": True, "max_length": 64, "return_tensors": "np"}
NORMALIZERS = [
    lambda: None,
    normalizers.BertNormalizer,
    lambda: normalizers.BertNormalizer(clean_text=False, handle_chinese_chars=False, lowercase=False),
    normalizers.NFKC,
    lambda: normalizers.Sequence([normalizers.NFD(), normalizers.Lowercase(), normalizers.StripAccents()]),
    lambda: normalizers.Sequence([normalizers.Strip(), normalizers.Replace("ab", "b ")]),
]
SPECIAL = [("<s>", 1), ("</s>", 2)]
POST_PROCESSORS = [
    lambda: None,
    lambda: processors.BertProcessing(*SPECIAL),
    lambda: processors.RobertaProcessing(*SPECIAL),
    lambda: processors.TemplateProcessing("$A </s> <s>:2", "$A </s> $B:1 </s>:1 <s>:2", SPECIAL),
    lambda: processors.TemplateProcessing("<s> $A:1", "$B <s> $A:1 $B", SPECIAL),
]
LETTERS = "abcd\xe9\u4e2d#"


def wrap(backend, rng):
    """Give a backend a random normalizer, post-processor and added tokens."""
    for name, makers in (("normalizer", NORMALIZERS), ("post_processor", POST_PROCESSORS)):
        if (component := rng.choice(makers)()) is not None:
            setattr(backend, name, component)
    backend.add_special_tokens(["<s>", "</s>", AddedToken("<m>", lstrip=True, normalized=False)])
    backend.add_tokens([AddedToken("Dd\xe9", normalized=True)])
    names = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="</s>", model_input_names=names)


def random_pieces(rng):
    """Some letters occur only within longer pieces, and some in none."""
    longer = ["".join(each) for size in (2, 3) for each in product(LETTERS[:-1], repeat=size)]
    return ["a", *rng.sample(LETTERS[1:], 4), *rng.sample(longer, 90)]


def random_wordpiece(rng):
    pieces = ["<unk>", "<s>", "</s>", ".", *random_pieces(rng), *(f"##{each}" for each in random_pieces(rng))]
    vocabulary = {each: n for n, each in enumerate(pieces)}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>", max_input_chars_per_word=9))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return wrap(backend, rng)


def random_unigram(rng):
    """It has few distinct scores, which use every bit, so ties are common and rounding decides them."""
    scores = [-rng.uniform(2, 9) for _ in range(3)]
    pieces = ["\u2581", *random_pieces(rng), *(f"\u2581{each}" for each in random_pieces(rng)[::3])]
    vocabulary = [("<unk>", 0.0), ("<s>", 0.0), ("</s>", 0.0), *((p, rng.choice(scores)) for p in pieces)]
    backend = Tokenizer(models.Unigram(vocabulary, 0, False))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    backend.pre_tokenizer = rng.choice([steps[1], pre_tokenizers.Sequence(steps)])
    return wrap(backend, rng)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.full)])
@pytest.mark.parametrize("make", [random_wordpiece, random_unigram])
def test_random_calls_on_awkward_vocabularies_give_what_they_do_raw(make, seeds):
    tame = [*LETTERS * 4, *"aaaa    A.\n{", "<s>", "<unk>", " <m>", "dD\xc9", "\u2581", "\r\n", "\u0301"]
    natively = 0
    for seed in seeds:
        rng = random.Random(seed)
        raw = make(rng)
        assert shortcuts(make_thread_safe(raw, "fast"))["engine"], seed

        def text(rng=rng):
            return "".join(rng.choices(rng.choice([tame, tame, "abcd ", tame + BITS]), k=rng.randrange(30)))

        wrong, counts = parity.compare_calls(raw, text, 400, rng)
        assert wrong[:1] == [], seed
        natively += counts["stretches encoded natively"]
    assert natively > 70 * len(seeds)


def test_the_last_bit_of_a_score_decides_between_pieces_as_it_does_raw():
    rng = random.Random(0)
    for score in (-rng.uniform(2, 15) for _ in range(40)):
        pieces = [("?", 0.0), ("\u2581", 0.0), ("ab", math.nextafter(score, -99)), ("a", score), ("b", 0.0)]
        backend = Tokenizer(models.Unigram(pieces, 0, False))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        assert list(engine.Engine(backend).encode(["ab"])[0]) == backend.encode("ab").ids == [1, 3, 4]


@pytest.mark.hub
@pytest.mark.full(but=2)
@pytest.mark.parametrize("name", [parity.NAMES[n] for n in (0, 4, 1, 2, 3, 5, 6, 7)])
def test_a_sample_of_the_benchmark_finds_no_difference(name, pretrained):
    raw, counts = pretrained(name), parity.Counter()
    raw.pad_token = raw.pad_token or raw.eos_token
    assert parity.compare(raw, 1500, 0, counts=counts) == []
    assert counts["shortcuts"] > 0.7 * counts["calls"]
    assert counts["stretches encoded natively"] > 0.5 * counts["texts"]


def test_the_comparison_sees_a_wrong_dtype(monkeypatch):
    field = Batch.field

    def narrow(*args):
        value = field(*args)
        return value if isinstance(value, list) else value.astype(numpy.int32)

    monkeypatch.setattr(Batch, "field", narrow)
    wrong, _ = parity.compare_calls(builtin_tokenizer("wordpiece"), lambda: TEXTS[0], 200, random.Random(0))
    assert wrong


@pytest.mark.parametrize("step", [37, pytest.param(1, marks=pytest.mark.full)])
def test_wordpiece_splits_words_at_the_same_characters_as_tokenizers(step):
    backend = Tokenizer(models.WordPiece({"?": 0, "a": 1, "##a": 2}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    characters = [chr(n) for n in (*range(256), *range(256, 0x20000, step))]
    texts = [f"a{each}a {each}" for each in characters if not wordpiece.doubtful().match(each)]
    assert list(map(list, engine.Engine(backend).encode(texts))) == [backend.encode(e).ids for e in texts]


@pytest.mark.parametrize("make", NORMALIZERS[1:])
def test_normalising_in_stretches_gives_what_normalising_the_whole_does(make):
    backend, rng = Tokenizer(models.BPE()), random.Random(0)
    backend.normalizer = make()
    ours = Normalizer(backend)
    for _ in range(300):
        text = "".join(rng.choices([*BITS, *["Plain words, " * 4] * 20], k=rng.randrange(12)))
        assert ours(text) == backend.normalizer.normalize_str(text)


@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
def test_pairs_of_all_lengths_are_truncated_as_they_are_raw(strategy):
    raw = builtin_tokenizer("wordpiece")
    with parity.at_any_length():
        fast = make_thread_safe(raw, "fast")
        for first, second, most in product(range(9), range(9), range(5, 10)):
            call = ([("a " * first, "b " * second)],), {"truncation": strategy, "max_length": most}, False
            assert parity.outcome(fast, *call)[0] == parity.outcome(raw, *call)[0], call


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "unigram"])
def test_a_long_text_is_cut_only_where_that_changes_no_id(name):
    raw, rng = builtin_tokenizer(name), random.Random(0)
    texts = ["".join(rng.choices([*TEXTS[0].split(), " ", " ", "\n", "\xe9"], k=12_000)), "a" * 16_000, ""]
    texts.append(f"{texts[0][:20_000]}\U00011f50\x1c{texts[0][20_000:]}")
    result = make_thread_safe(raw, "fast")(texts)
    assert (type(result[0]), result) == (LateEncoding, raw(texts))


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "unigram"])
def test_a_batch_of_arrays_still_has_the_encodings_of_its_own_time(name):
    raw, pairs = builtin_tokenizer(name), [["boats", each] for each in TEXTS]
    fast = make_thread_safe(raw, "fast")
    ours, right = fast(pairs, **TO_ARRAYS), raw(pairs, **TO_ARRAYS)
    assert type(ours[0]) is LateEncoding
    pairs[3][1] = "changed"
    fast.add_tokens(["harbour keeper"])
    ours["input_ids"][:] = 0
    assert (type(ours[3].ids), ours[3].ids) == (list, right[3].ids)
    assert (ours.word_ids(3), ours.sequence_ids(0)) == (right.word_ids(3), right.sequence_ids(0))
    stored = pickle.loads(pickle.dumps(ours))[0]
    assert (type(stored), stored.offsets) == (Encoding, right[0].offsets)


def test_an_option_that_takes_back_return_tensors_gives_lists():
    raw = builtin_tokenizer("wordpiece")
    fast = make_thread_safe(raw, "fast")
    options = TO_ARRAYS | {"tokenizer_kwargs": {"return_tensors": None}}
    assert (
        parity.outcome(fast, (TEXTS,), options, False)[0] == parity.outcome(raw, (TEXTS,), options, False)[0]
    )


@pytest.mark.torch
@pytest.mark.hub
@pytest.mark.full
def test_sentence_transformers_takes_the_shortcut_and_gets_the_same_scores(monkeypatch):
    library, taken, encodings = pytest.importorskip("sentence_transformers"), [], Batch.encodings
    monkeypatch.setattr(Batch, "encodings", lambda self: taken.append(self.matrices) or encodings(self))
    embedder = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    reranker = library.CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    pairs = [("boats?", each) for each in TEXTS]
    right = embedder.encode(TEXTS).tolist(), reranker.predict(pairs).tolist()
    embedder, reranker = make_thread_safe(embedder, "fast"), make_thread_safe(reranker, "fast")
    assert (embedder.encode(TEXTS).tolist(), reranker.predict(pairs).tolist()) == right
    assert [sorted(each) for each in taken] == [["attention_mask", "ids", "type_ids"]] * 2


@pytest.mark.torch
def test_tensors_are_made_on_the_default_device():
    torch = pytest.importorskip("torch")
    raw, options = builtin_tokenizer("wordpiece"), TO_ARRAYS | {"return_tensors": "pt"}
    fast = make_thread_safe(raw, "fast")
    assert parity.outcome(fast, (TEXTS,), options, False) == (
        parity.outcome(raw, (TEXTS,), options, False)[0],
        True,
    )
    with torch.device("meta"):
        assert fast(TEXTS, **options)["input_ids"].device == raw(TEXTS, **options)["input_ids"].device


def test_threads_with_different_options_and_models_each_get_their_own_batch():
    raws = [builtin_tokenizer("unigram"), builtin_tokenizer("wordpiece"), random_unigram(random.Random(0))]
    fasts = [make_thread_safe(each, "fast") for each in raws]
    calls = [(n % 3, TO_ARRAYS | {"max_length": 20 + n % 7}) for n in range(120)]

    def run(tokenizers, which, options):
        return tokenizers[which](TEXTS, **options)["input_ids"].tolist()

    with ThreadPoolExecutor(8) as threads:
        ours = list(threads.map(lambda call: run(fasts, *call), calls))
    assert ours == [run(raws, *call) for call in calls]


def test_the_table_of_unigram_words_is_emptied_now_and_then(monkeypatch):
    raw = builtin_tokenizer("unigram")
    fast, emptied = make_thread_safe(raw, "fast"), []
    adapter = fast._tokstress_pool.shortcuts._latest[1].engine.adapter
    tiny = adapter._tiny
    adapter._tiny = SimpleNamespace(encode=lambda text: emptied.append(tiny.encode(text)))
    monkeypatch.setattr(unigram, "_CHARACTERS_PER_TABLE", 5_000)
    assert [fast(TEXTS) for _ in range(10)] == [raw(TEXTS)] * 10
    assert 3 <= len(emptied) <= 6


@pytest.mark.parametrize("lacks", ["tokie", "temporary file"])
def test_without_what_tokie_needs_it_says_so_and_still_answers(lacks, monkeypatch):
    raw = builtin_tokenizer("wordpiece")
    if lacks == "tokie":
        monkeypatch.setitem(sys.modules, "tokie", None)
    else:
        monkeypatch.setattr(tempfile, "tempdir", "missing")
    fast = make_thread_safe(raw, "fast")
    assert not shortcuts(fast)["engine"]
    assert lacks in shortcuts(fast)["engine"].detail
    assert fast(TEXTS, padding=True) == raw(TEXTS, padding=True)
