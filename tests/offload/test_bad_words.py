import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch
from offload_loops import WIDTH, allowed
from transformers import NoBadWordsLogitsProcessor

from tokstress.offload import BadWords
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

pytestmark = pytest.mark.torch


def banned(processor, ids):
    return set(range(WIDTH)) - set(allowed(processor(ids, torch.zeros(WIDTH))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_both_conventions_ban_what_transformers_does(tok, dtype):
    words = ["the", "old bridge", "x"]
    theirs = NoBadWordsLogitsProcessor([tok.encode(space + word) for word in words for space in ("", " ")])
    ids = tok.encode("over an old bridge, the other old bridge and x", return_tensors="pt")
    ours, scores = BadWords(tok, words), torch.randn(WIDTH, 2, dtype=dtype).T
    for length in range(5, ids.shape[1]):
        rows = torch.cat([ids[:, :length], ids[:, -length:]])
        assert torch.equal(ours(rows, scores), theirs(rows, scores))
        assert torch.equal(ours(rows[0].tolist(), scores[0]), theirs(rows, scores)[0])
    assert scores.isfinite().all()


def test_sentencepiece_words_are_banned_with_and_without_their_space():
    tok = builtin_tokenizer("unigram")
    words, (spaced, *letters) = BadWords(tok, ["the"]), tok.convert_tokens_to_ids(["▁the", *"the"])
    assert banned(words, []) == {spaced}
    assert banned(words, letters[:2]) == {spaced, letters[2]}


def test_a_word_that_the_tokenizer_cannot_spell_bans_nothing():
    tok = builtin_tokenizer("unigram")
    assert banned(BadWords(tok, ["猫"]), tok.convert_tokens_to_ids(["▁"])) == set()
    assert banned(BadWords(tok, []), [1]) == set()


@pytest.mark.parametrize("wrap", [lambda tok: tok, make_thread_safe])
def test_words_are_whole_while_other_threads_truncate(wrap):
    tok, done = wrap(builtin_tokenizer("bpe")), threading.Event()
    *start, last = tok.encode("xylophone")

    def truncate():
        while not done.is_set():
            tok("a long text", truncation=True, max_length=2)

    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(truncate)
        try:
            found = [banned(BadWords(tok, ["xylophone"]), start) for _ in range(30)]
        finally:
            done.set()
    other.result()
    assert found == [{last}] * 30


def test_the_callers_tokenizer_is_never_called():
    tok = builtin_tokenizer("bpe")
    tok("a long text", truncation=True, max_length=2)
    BadWords(tok, ["xylophone"])
    assert tok.backend_tokenizer.truncation["max_length"] == 2


@pytest.mark.parametrize(("words", "error"), [("word", TypeError), ([1], TypeError), ([" "], ValueError)])
def test_bad_words_are_named(tok, words, error):
    with pytest.raises(error, match="word"):
        BadWords(tok, words)
